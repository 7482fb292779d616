import copy
import pickle

import numpy as np
import pytest
import references
import scipy.optimize
import scipy.sparse
from launching import program, unlaunched
from references import objective
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator
from support import normal, silent

from codedla.models import (
    ConvexReLURegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)

X = normal((240, 6)) * [1, 100, 0.01, 1, 3, 1] + [0, 500, 0, 7, 0, 0]
X[normal(X.shape, seed=1) * [1, 0, 1, 0, 1, 1] > 0.1] = 0
SIGNAL = (X - X.mean(axis=0)) @ [0.5, -0.005, 40, 0.3, 0, 0] + 0.5 * normal(240, seed=2)
COUNTS = np.random.default_rng(0).poisson(np.exp(SIGNAL))
CLASSES = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-0.5, 0.5])]
ALPHA = 0.01


def problem(name, intercept=True):
    """Return our class, the targets, and scikit-learn's fit."""
    if name == "linear":
        peer = linear_model.Ridge(ALPHA * len(X), fit_intercept=intercept)
        return LinearRegression, SIGNAL, peer.fit(X, SIGNAL)
    if name == "poisson":
        peer = linear_model.PoissonRegressor(
            alpha=ALPHA, solver="newton-cholesky", tol=1e-10, fit_intercept=intercept
        )
        return PoissonRegression, COUNTS, peer.fit(X, COUNTS)
    y = CLASSES if name == "multinomial" else SIGNAL > 0
    peer = linear_model.LogisticRegression(
        C=1 / (ALPHA * len(y)), solver="newton-cholesky", tol=1e-10, fit_intercept=intercept
    )
    return LogisticRegression, y, peer.fit(X, y)


NAMES = ["linear", "poisson", "binary", "multinomial"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton-cg", "proximal", "nesterov", "gd"])
def test_solvers_agree_with_scikit_learn(name, solver):
    kind, y, peer = problem(name)
    model = kind(alpha=ALPHA, solver=solver).fit(X, y)
    assert model.objective_ == pytest.approx(objective(peer, X, y, ALPHA), rel=1e-10)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-3)
    assert model.score(X, y) == pytest.approx(peer.score(X, y), abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("route", ["sums", "products"])
def test_routes(pool, name, intercept, form, route):
    kind, y, peer = problem(name, intercept)
    solver = "newton-cg" if intercept else "auto"
    model = kind(pool, alpha=ALPHA, fit_intercept=intercept, route=route, solver=solver)
    with silent(pool, [3]):
        model.fit(form(X), y)
    assert objective(model, X, y, ALPHA) == pytest.approx(objective(peer, X, y, ALPHA), rel=1e-9)


@pytest.mark.parametrize("code", ["cyclic", "partial", "polar", "rs"])
def test_a_code_picks_its_route(pool, code):
    with silent(pool, [0, 1]):
        model = LinearRegression(pool, alpha=ALPHA, code=code, stragglers=2).fit(X, SIGNAL)
    np.testing.assert_allclose(model.coef_, problem("linear")[2].coef_, rtol=1e-7)


def test_approximate_codes_descend(pool):
    model = LinearRegression(pool, alpha=ALPHA, code="ignore", max_iter=200, tol=1e-4)
    with silent(pool, [0]):
        model.fit(X, SIGNAL)
    best = objective(problem("linear")[2], X, SIGNAL, ALPHA)
    assert best * 1.0001 < objective(model, X, SIGNAL, ALPHA) < best * 1.1


@pytest.mark.parametrize("ratio", [1.0, 0.5])
@pytest.mark.parametrize("solver", ["auto", "nesterov"])
def test_l1(ratio, solver):
    peer = linear_model.ElasticNet(0.05, l1_ratio=ratio, tol=1e-12).fit(X, SIGNAL)
    model = LinearRegression(alpha=0.05, l1_ratio=ratio, solver=solver).fit(X, SIGNAL)
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-3)  # so zeros are exact
    assert not model.coef_.all()


@pytest.mark.parametrize("name", ["poisson", "binary", "multinomial"])
def test_l1_meets_the_optimality_conditions(name):
    kind, y, _ = problem(name)
    model = kind(alpha=0.03, l1_ratio=1.0, tol=1e-10).fit(X, y)
    if name == "poisson":
        slope = (model.predict(X) - y)[:, None]
    else:
        slope = (model.predict_proba(X) - (y[:, None] == model.classes_))[:, -len(model.coef_) :]
    gradient, w = slope.T @ X / len(y), np.atleast_2d(model.coef_)
    assert 0 < np.count_nonzero(w) < w.size
    assert np.abs(gradient[w == 0]).max() <= 0.03
    np.testing.assert_allclose(gradient[w != 0], -0.03 * np.sign(w[w != 0]), atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "proximal", "nesterov"])
def test_bounds(solver):
    lower, upper = np.array([0, 0, 0, 0, 0.1, -1]), np.array([0.2, 1, np.inf, 1, 1, 1])
    centred = X - X.mean(axis=0)
    best = scipy.optimize.lsq_linear(centred, SIGNAL - SIGNAL.mean(), (lower, upper), "bvls").x
    for bounds in ((lower, [0.2, 1, None, 1, 1, 1]), scipy.optimize.Bounds(lower, upper)):
        coef = LinearRegression(bounds=bounds, solver=solver).fit(X, SIGNAL).coef_
        np.testing.assert_allclose(coef, best, rtol=1e-4, atol=1e-7)
        assert ((lower <= coef) & (coef <= upper)).all()
    assert (LinearRegression(bounds=(2, 2), solver=solver).fit(X, SIGNAL).coef_ == 2).all()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("tol", [None, 0])
def test_awkward_columns(form, tol):
    columns = [X[:, 0] * 1e-160, X[:, 3] * 1e160, X[:, 1] + 1e9, X[:, 4], X[:, 4], X[:, 0] * 0]
    awkward = form(np.column_stack([*columns, np.full(len(X), 0.1)]))
    plain = X[:, [0, 3, 1, 4]]
    model = LinearRegression(tol=tol).fit(awkward, SIGNAL)
    expected = linear_model.LinearRegression().fit(plain, SIGNAL).predict(plain)
    np.testing.assert_allclose(model.predict(awkward), expected, atol=1e-7)
    assert not model.coef_[-2:].any()


@pytest.mark.parametrize("size", [1e-6, 1e12])
def test_poisson_at_any_scale(size):
    coef = PoissonRegression().fit(X, COUNTS).coef_
    np.testing.assert_allclose(PoissonRegression().fit(X, COUNTS * size).coef_, coef, rtol=1e-3)


@pytest.mark.parametrize("solver", ["cg", "lbfgs", "newton-cg", "proximal", "nesterov", "gd"])
def test_stopping_early(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        LinearRegression(solver=solver, max_iter=2).fit(X, SIGNAL)
    assert caught[0].filename == __file__
    seen = []

    def callback(model):
        seen.append(model.coef_)
        if model.n_iter_ == 2:
            raise StopIteration

    model = LinearRegression(solver=solver).fit(X, SIGNAL, callback=callback)
    assert len(seen) == model.n_iter_ == 2
    np.testing.assert_array_equal(model.coef_, seen[-1])


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"alpha": -1}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"bounds": (1, 0)}, "lower <= upper"),
        ({"bounds": (np.nan, 1)}, "lower <= upper"),
        ({"bounds": [(0, 1)] * 6}, "a pair"),
        ({"code": "exact"}, "unknown code"),
        ({"code": "cyclic", "route": "products"}, "unknown code"),
        ({"solver": "adam"}, "unknown solver"),
        ({"solver": "lbfgs", "alpha": 1, "l1_ratio": 1}, "L1 penalty; use proximal"),
        ({"solver": "newton-cg", "bounds": (0, None)}, "bounds"),
        ({"pool": 4}, "pool"),
        ({"fit_intercept": "no"}, "fit_intercept"),
    ],
)
def test_bad_arguments(options, text):
    with pytest.raises((ValueError, TypeError), match=text):
        LinearRegression(**options).fit(X, SIGNAL)


def test_a_pickle_drops_the_pool_and_a_copy_keeps_it(pool):
    model = LinearRegression(pool).fit(X, SIGNAL)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.pool is None
    assert model.pool is copy.copy(model).pool is copy.deepcopy(model).pool is pool
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("alpha", [1e-5, 1e-2, 10])
def test_the_network_reaches_cvxpys_optimum(pool, alpha):
    inputs = normal((40, 3)) * [1, 5, 1] + [0, 0, 3]
    y = np.abs(inputs[:, 0]) + np.sin(inputs[:, 2])
    with silent(pool, [2]):
        model = ConvexReLURegressor(pool, alpha=alpha, patterns=20, random_state=0).fit(inputs, y)
    layers = model.hidden_coef_, model.hidden_intercept_, model.output_coef_
    decay = alpha / 2 * sum(np.sum(layer**2) for layer in layers)
    reached = np.mean((model.predict(inputs) - y) ** 2) / 2 + decay
    assert reached == pytest.approx(model.objective_)
    best = references.convex_relu_optimum(inputs, y, model.gates_, alpha)
    assert reached == pytest.approx(best, rel=1e-4)
    assert len(model.output_coef_) < 2 * model.gates_.shape[1]


def test_the_networks_limits():
    with pytest.raises(ValueError, match="limit is 8192"):
        ConvexReLURegressor().fit(scipy.sparse.eye(10**5).tocsr(), np.ones(10**5))
    with pytest.warns(ConvergenceWarning):
        ConvexReLURegressor(patterns=5, max_iter=3).fit(X, SIGNAL)
    assert not ConvexReLURegressor(patterns=5).fit(X, 0 * SIGNAL).predict(X).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LogisticRegression(),
        PoissonRegression(),
        ConvexReLURegressor(patterns=8),
    ],
    ids=repr,
)
def test_estimator_checks(model):
    check_estimator(model)


@pytest.mark.launches
@pytest.mark.real
def test_real_tables_with_frozen_workers(data):
    assert program("models", 7, data, seconds=240).stdout.split()[-1] == "done"


def test_a_missing_extra_is_named():
    script = (
        "import sys; sys.modules['sklearn'] = None; from codedla.models import LinearRegression"
    )
    assert "'learn' extra" in unlaunched("-c", script, status=1).stderr
