"""The estimators on a team whose last rank answers no round."""

import numpy as np
import pytest
from mpi4py import MPI

import codedla
from codedla.models import ConvexReLURegressor, LinearRegression, LogisticRegression

random = np.random.default_rng(0)
X = random.standard_normal((90, 3))
y = X[:, 0] + random.standard_normal(90)
classes = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
weights = random.random(90)


def load(part):
    return X[part::5], classes[part::5], weights[part::5]


def fits(pool):
    network = ConvexReLURegressor(pool, patterns=3, random_state=0)
    return [
        LogisticRegression(pool).fit(X, classes, weights).predict_proba(X),
        LogisticRegression(pool).fit_parts(range(5), load).predict_proba(X),
        LinearRegression(pool, code="mds").fit(X, y, weights).predict(X),
        network.fit(X, y).predict(X),
    ]


with codedla.Team(emulate=[0, 0, np.inf], timeout=60) as team:
    with pytest.raises(ValueError, match=r"part 1 \(nan\): X contains NaN"):
        LinearRegression(team).fit_parts([1, np.nan], lambda part: (X * part, y))
    found = fits(team)
    assert team.report().to_dict()["rounds"] > 20

for ours, alone in zip(found, fits(None), strict=True):
    np.testing.assert_allclose(ours, alone, atol=1e-5)
assert len(set(MPI.COMM_WORLD.allgather(b"".join(each.tobytes() for each in found)))) == 1
print("agreed")
