"""Estimators on data with rounding noise, outliers and labels. Any other warning is a failure."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.exceptions import ConvergenceWarning
from support import normal

from codedla.models import (
    ConvexReLURegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)

RANDOM = np.random.default_rng(0)
X = normal((200, 3))
ETA = X @ [1, -0.5, 0.25]
Y = ETA + 0.3 * normal(200, seed=1)
CLASSES = RANDOM.random(200) < scipy.special.expit(ETA)
COUNTS = RANDOM.poisson(np.exp(ETA))
SHARES = RANDOM.dirichlet(np.ones(5), 200)
FRAME = pd.DataFrame(X, columns=list("abc"))


def network():
    return ConvexReLURegressor(patterns=1)  # the pattern that is always on needs no luck


every_model = pytest.mark.parametrize(
    ("make", "y"),
    [
        (LinearRegression, Y),
        (LogisticRegression, CLASSES),
        (PoissonRegression, COUNTS),
        (network, Y),
    ],
)


@every_model
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_total_of_shares_is_a_constant(make, y, dtype, form):
    total = SHARES.astype(dtype).sum(axis=1)
    assert np.ptp(total) > 0
    model = make().fit(form(np.column_stack([X, total])), y)
    expected = make().fit(np.column_stack([X, np.ones(200)]), y)
    new = np.column_stack([X, np.full(200, 0.999999)])
    np.testing.assert_allclose(1.0 * model.predict(new), 1.0 * expected.predict(new), atol=1e-4)


@pytest.mark.parametrize(
    "noise", [SHARES.sum(axis=1) - 1, X[:, 0] + X[:, 1] - X[:, 1] - X[:, 0], 1 + 4e-15 * X[::-1, 0]]
)
def test_doubtful_noise_is_left_out_aloud(noise):
    with pytest.warns(UserWarning, match=r"features \[3\].*rounding") as caught:
        model = LinearRegression().fit(np.column_stack([X, noise]), Y)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(model.coef_, [*LinearRegression().fit(X, Y).coef_, 0])


@pytest.mark.parametrize(("offset", "unit"), [(1e15, 1), (1.7e9, 0.5), (0, 1e-30)])
def test_small_steps_are_data(offset, unit):
    steps = np.arange(200) % 5
    model = LinearRegression().fit(np.column_stack([X, offset + unit * steps]), ETA + steps)
    assert model.coef_[-1] * unit == pytest.approx(1, rel=1e-2)


@pytest.mark.parametrize("columns", [SHARES.astype(np.float32), X[:, 0] + 1e9])
def test_coefficients_that_amplify_rounding_are_named(columns):
    with pytest.warns(UserWarning, match="nearly collinear.*amplify rounding"):
        LinearRegression().fit(np.column_stack([X, columns]), Y)


def first(values, replacement):
    return np.concatenate([[replacement], values[1:]])


@pytest.mark.parametrize(
    ("model", "features", "y"),
    [
        (LinearRegression(), first(X, 1e9 * X[0]), first(Y, 1e9 * ETA[0])),
        (LinearRegression(solver="proximal"), first(X, 1e6 * X[0]), first(Y, 1e6 * ETA[0])),
        (LogisticRegression(), first(X, [1e13, 0, 0]), first(CLASSES, True)),
        (PoissonRegression(), first(X, [30, 0, 0]), first(COUNTS, 1e13)),
        (LogisticRegression(), X[:, [1]] + 1e-9 * X, CLASSES),
        (LogisticRegression(), X[:, [1]] + 1e-9 * X, np.digitize(Y, [-0.5, 0.5])),
    ],
)
def test_a_small_gradient_is_not_taken_for_a_fit(model, features, y):
    with pytest.warns(ConvergenceWarning, match="a clearly better fit exists") as caught:
        model.fit(features, y)
    assert caught[0].filename == __file__


def test_a_target_that_drowns_the_others_is_named():
    with pytest.warns(UserWarning, match=r"y\[0\] is 1e\+30"):
        LinearRegression().fit(X, first(Y, 1e30))


@every_model
def test_rows_in_another_order(make, y):
    y = pd.Series(y)
    with pytest.warns(UserWarning, match=r"pass y.loc\[X.index\]") as caught:
        make().fit(FRAME, y[::-1])
    assert caught[0].filename == __file__
    model = make().fit(FRAME, y.set_axis(range(1, 201)))  # other labels leave no doubt
    assert model.score(FRAME, y) > 0.4
    with pytest.warns(UserWarning, match="X and y have the same labels"):
        model.score(FRAME, y[::-1])
    with pytest.warns(UserWarning, match="X and sample_weight have the same labels"):
        model.score(FRAME, y, sample_weight=pd.Series(np.ones(200))[::-1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[["c", "b", "a"]])


@every_model
def test_masked_entries_are_refused(make, y):
    masked = np.ma.masked_greater(X, 2)
    with pytest.raises(ValueError, match="X has masked entries"):
        make().fit(masked, y)
    with pytest.raises(ValueError, match="y has masked entries"):
        make().fit(X, np.ma.masked_equal(y, y[0]))
    with pytest.raises(ValueError, match="X has masked entries"):
        make().fit(X, y).predict(masked)


def test_bounds_go_by_name():
    lower = pd.Series({"b": 0, "c": 2, "a": -9})
    assert LinearRegression(bounds=(lower, None)).fit(FRAME, Y).coef_[1:] == pytest.approx([0, 2])
    with pytest.raises(ValueError, match="label each feature once"):
        LinearRegression(bounds=(lower.rename({"a": "d"}), None)).fit(FRAME, Y)


@pytest.mark.parametrize("dtype", [np.int8, bool])
@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("model", [LinearRegression, network])
def test_repeated_sparse_entries_add_up_as_in_a_product(model, layout, dtype):
    counts = np.array([200, 100, 300, 50])
    entries = np.ones(650, dtype), np.zeros(650, int), np.r_[0, counts.cumsum()]
    repeats = scipy.sparse.csr_array(entries, (4, 1)).asformat(layout)
    plain = model().fit(counts[:, None], 2.0 * counts)
    expected = plain.predict(counts[:, None])
    np.testing.assert_allclose(plain.predict(repeats), expected)
    np.testing.assert_allclose(model().fit(repeats, 2.0 * counts).predict(repeats), expected)
    assert repeats.nnz == 650
