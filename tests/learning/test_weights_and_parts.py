"""Weights, several targets, warm starts, parts that workers load, and Newton's method."""

import logging
import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from launching import program
from references import objective
from sklearn import base, linear_model, preprocessing
from sklearn.exceptions import ConvergenceWarning
from support import normal, silent

from codedla import WorkerError
from codedla.models import (
    ConvexReLURegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)

RANDOM = np.random.default_rng(0)
X = normal((200, 4)) * [1, 10, 0.1, 1] + [0, 500, 0, 0]
X[::2, 3] = 0
SIGNAL = (X - X.mean(axis=0)) @ [0.5, -0.05, 4, 0.3] + 0.5 * normal(200, seed=2)
WEIGHTS = RANDOM.exponential(size=200) * (RANDOM.random(200) > 0.1)
ALPHA = 0.01
TARGETS = {
    "linear": (LinearRegression, SIGNAL),
    "several": (LinearRegression, np.column_stack([SIGNAL, 1e3 * normal(200, seed=3) + 7])),
    "poisson": (PoissonRegression, RANDOM.poisson(np.exp(SIGNAL))),
    "binary": (LogisticRegression, SIGNAL > 0),
    "multinomial": (LogisticRegression, np.array(["a", "bb", "c"])[np.digitize(SIGNAL, [-1, 0])]),
}
every_target = pytest.mark.parametrize(("kind", "y"), TARGETS.values(), ids=TARGETS)


def peer(kind, total, **options):
    exact = {"solver": "newton-cholesky", "tol": 1e-12}
    if kind is LinearRegression:
        return linear_model.Ridge(ALPHA * total)
    if kind is PoissonRegression:
        return linear_model.PoissonRegressor(alpha=ALPHA, **exact)
    return linear_model.LogisticRegression(C=1 / (ALPHA * total), **exact, **options)


def assert_same(model, expected, tolerance=1e-6):
    for name in ("coef_", "intercept_"):
        ours, theirs = getattr(model, name), getattr(expected, name)
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@every_target
@pytest.mark.parametrize("route", ["sums", "products"])
def test_weighted_fits_match_scikit_learn(pool, kind, y, route):
    expected = peer(kind, WEIGHTS.sum()).fit(X, y, WEIGHTS)
    junk = np.where(WEIGHTS[:, None] > 0, X, 1e300)  # rows of no weight have no say
    with silent(pool, [3]):
        model = kind(pool, alpha=ALPHA, route=route).fit(junk, y, WEIGHTS)
    assert_same(model, expected, 1e-6 if route == "sums" else 1e-4)  # products have no Hessian


@pytest.mark.parametrize("given", ["balanced", {"a": 5, "c": 0.5}])
def test_class_weights(given):
    y = TARGETS["multinomial"][1]
    total = WEIGHTS.sum() if given == "balanced" else WEIGHTS @ [given.get(c, 1) for c in y]
    expected = peer(LogisticRegression, total, class_weight=given).fit(X, y, WEIGHTS)
    assert_same(LogisticRegression(alpha=ALPHA, class_weight=given).fit(X, y, WEIGHTS), expected)


def test_a_class_of_no_weight_is_never_predicted():
    y = TARGETS["multinomial"][1]
    model = LogisticRegression(alpha=ALPHA).fit(X, y, y != "a")
    assert model.predict_proba(X)[:, 0].max() < 1e-9


def test_the_networks_objective_is_weighted():
    model = ConvexReLURegressor(patterns=5, random_state=0).fit(X[:, ::3], SIGNAL, WEIGHTS)
    layers = model.hidden_coef_, model.hidden_intercept_, model.output_coef_
    decay = model.alpha / 2 * sum(np.sum(layer**2) for layer in layers)
    error = np.average((model.predict(X[:, ::3]) - SIGNAL) ** 2, weights=WEIGHTS)
    assert model.objective_ == pytest.approx(error / 2 + decay)


@pytest.mark.parametrize(
    ("options", "weights", "text"),
    [
        ({}, -WEIGHTS, "must not be negative"),
        ({}, WEIGHTS[1:], r"shape \(199,\), but X has 200 rows"),
        ({}, WEIGHTS * np.nan, "NaN"),
        ({}, 1e308, "finite sum"),
        ({}, SIGNAL > 0, "one class of any weight"),
        ({"class_weight": "even"}, None, "a dict, 'balanced' or None"),
        ({"class_weight": {True: -1}}, None, "must not be negative"),
        ({"class_weight": {"yes": 2}}, None, "not in class_weight"),
    ],
)
def test_bad_weights(options, weights, text):
    with pytest.raises(ValueError, match=text):
        LogisticRegression(**options).fit(X, SIGNAL > 0, weights)


@pytest.mark.parametrize("options", [{"alpha": 0.05, "l1_ratio": 0.5}, {"bounds": (0, None)}])
def test_several_targets_are_separate_problems(options):
    Y = TARGETS["several"][1]
    model = LinearRegression(**options).fit(X, Y)
    each = [LinearRegression(**options).fit(X, y) for y in Y.T]
    np.testing.assert_allclose(model.coef_, [one.coef_ for one in each], rtol=1e-6)
    assert model.objective_ == pytest.approx(sum(one.objective_ for one in each))


@every_target
def test_warm_starts(kind, y):
    model = kind(alpha=ALPHA, warm_start=True).fit(X, y)
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ <= 1
    assert_same(model.set_params(alpha=1).fit(X, y), kind(alpha=1).fit(X, y))
    with pytest.raises(ValueError, match="warm_start goes on from coefficients of shape"):
        model.fit(X[:, :2], y)


def test_a_warm_start_needs_the_same_classes():
    model = LogisticRegression(warm_start=True).fit(X, 1 * (SIGNAL > 0))
    with pytest.raises(ValueError, match="goes on from a fit to the classes"):
        model.fit(X, 2 * (SIGNAL > 0))


@every_target
def test_parts_are_loaded_by_the_workers(pool, kind, y):
    order = np.argsort(SIGNAL)  # so most parts lack some classes
    runs = np.split(order, [0, 1, *range(5, 200, 3)])  # more than a sum takes, and one is empty
    root = os.getpid()
    table, weights = X, WEIGHTS

    def load(rows):
        assert os.getpid() != root
        form = scipy.sparse.coo_array if rows.sum() % 20 == 0 else np.asarray
        return form(table[rows]), y[rows], weights[rows]

    with silent(pool, [3]):
        model = kind(pool, alpha=ALPHA).fit_parts(runs, load)
    assert_same(model, peer(kind, WEIGHTS.sum()).fit(X, y, WEIGHTS))
    assert model.n_features_in_ == 4
    assert model.predict(X).dtype.kind == ("f" if kind is not LogisticRegression else y.dtype.kind)


def test_parts_with_a_weighted_code(pool):
    table = np.column_stack([X, np.full(200, 0.1)])
    y = SIGNAL
    model = LinearRegression(pool, code="cyclic")
    with silent(pool, [0]):
        model.fit_parts(range(9), lambda part: (table[part::9], y[part::9]))
    np.testing.assert_allclose(model.coef_, [*LinearRegression().fit(X, y).coef_, 0])


def test_a_large_sample_comes_back_in_several_rounds(pool):
    table = normal((1200, 60))
    y = np.where(np.arange(1200) == 1111, 1e30, table[:, 0])
    with pytest.warns(UserWarning, match=r"y\[1111\] is 1e\+30"):
        LinearRegression(pool).fit_parts(
            range(0, 1200, 100), lambda top: (table[top:][:100], y[top:][:100])
        )


def test_parts_keep_names_and_warn_as_fit_does():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(e=np.where(SIGNAL > 0, 1, 1 + 2e-14))
    y = pd.Series(SIGNAL).mask(frame.index == 150, 1e30)
    with pytest.warns(UserWarning, match=r"y\[150\] is 1e\+30|features \[4\]") as caught:
        model = LinearRegression().fit_parts([0, 100], lambda i: (frame[i:][:100], y[i:][:100]))
    assert [each.filename for each in caught] == [__file__] * 2
    assert model.feature_names_in_.tolist() == list("abcde")


FEW, BITS = X[:4], np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("second", "text"),
    [
        (FEW, r"part 1 \(1\): load must return \(X, y\)"),
        ((FEW[:, :3], BITS), "part 1 has 3 features, but part 0 has 4"),
        ((FEW[0], BITS), r"X must have shape \(rows, features\)"),
        ((FEW * np.nan, BITS), r"part 1 \(1\): X contains NaN"),
        ((FEW * 1j, BITS), "complex"),
        ((np.ma.masked_less(FEW, 0), BITS), "masked"),
        ((FEW, BITS[1:]), r"y has shape \(3,\)"),
        ((FEW, BITS / 2), "continuous"),
        ((FEW, ["a", None, "b", "a"]), "a class may be missing"),
        ((FEW, list("abab")), "numbers in part 0, but text in part 1"),
        ((FEW, BITS, -BITS), "must not be negative"),
        ((pd.DataFrame(FEW, columns=list("abcd")), BITS), "same names"),
        ((pd.DataFrame(FEW), pd.Series(BITS)[::-1]), "different orders"),
    ],
)
def test_bad_parts_are_named(second, text):
    with pytest.raises(ValueError, match=text):
        LogisticRegression().fit_parts([0, 1], [(FEW, BITS), second].__getitem__)


def test_failures_of_parts_on_a_pool(pool):
    with pytest.raises(ValueError, match=r"part 0 \('a.npy'\): X contains NaN"):
        LinearRegression(pool).fit_parts(["a.npy"], lambda name: ([[np.nan]], [1]))
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        LinearRegression(pool).fit_parts([0], lambda part: 1 / part)
    for code in ("mds", "ignore"):
        with pytest.raises(ValueError, match="need route='sums' and an exact gradient code"):
            LinearRegression(pool, code=code).fit_parts([0], abs)


@pytest.mark.parametrize("form", ["float32", "uint8 map", "sparse"])
def test_the_data_is_neither_copied_nor_changed(pool, tmp_path, form):
    data = RANDOM.integers(1, 200, (12_000, 250), np.uint8)
    if form == "uint8 map":
        np.save(tmp_path / "X.npy", data)
        given = np.load(tmp_path / "X.npy", mmap_mode="r")
    else:
        given = data.astype(np.float32)
        given = scipy.sparse.csr_array(given) if form == "sparse" else given
    y = 1.0 * data[:, 0]
    model = LinearRegression(pool, solver="cg", tol=1e-4)

    workers = pool.workers

    def move(model):  # as a repair does
        if model.n_iter_ == 1:
            pool.resize(workers - 1)

    tracemalloc.start()
    try:
        predicted = model.fit(given, y, callback=move).predict(given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        pool.resize(workers)
    assert peak < 3 * data.size  # a copy in float64 would be 8
    np.testing.assert_allclose(predicted, y, atol=0.1)
    assert given.sum(dtype=float) == data.sum()


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-4, "l1_ratio": 1}, {"bounds": (-1, 1)}])
def test_bad_conditioning_takes_few_steps(options):
    powers = np.vander(np.linspace(1, 2, 200), 6)[:, :-1]
    y = np.digitize(np.sin(np.linspace(0, 9, 200)) + normal(200), [-0.5, 0.5])
    model = LogisticRegression(**options).fit(powers, y)
    with pytest.warns(ConvergenceWarning):
        plain = LogisticRegression(**options, solver="proximal", max_iter=200).fit(powers, y)
    assert model.n_iter_ < 60
    assert model.objective_ < plain.objective_


def test_a_sparse_hessian():
    hot = scipy.sparse.random_array((400, 80), density=0.02, format="csr", rng=0)
    y = np.arange(400) % 3
    model = LogisticRegression(alpha=ALPHA, solver="newton").fit(hot, y)
    assert model.n_iter_ < 10
    assert_same(model, peer(LogisticRegression, 400).fit(hot, y))


def test_newtons_limits(pool):
    with pytest.raises(ValueError, match="up to 2048 unknowns, not 3001"):
        LinearRegression(solver="newton").fit(scipy.sparse.eye(3000).tocsr(), np.ones(3000))
    with pytest.raises(ValueError, match="needs route='sums'"):
        LinearRegression(pool, solver="newton", code="mds").fit(X, SIGNAL)


@pytest.mark.real
def test_covtype_finishes_at_its_defaults(pool, data):
    frame = pd.read_csv(data / "tables/csv/covtype_sample.csv")
    y = frame.pop("Cover_Type")
    table = preprocessing.scale(frame)
    with silent(pool, [3]):
        model = LogisticRegression(pool).fit(table, y)
    assert model.n_iter_ < 80
    slope = model.predict_proba(table) - pd.get_dummies(y).to_numpy()
    assert np.abs(table.T @ slope).max() / len(y) < 1e-7
    assert objective(model, table, y, 0) == pytest.approx(model.objective_)


@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
def test_separable_classes_are_noticed(caplog, edges):
    y = np.digitize(X[:, 0], edges)
    for options in ({"alpha": 1e-9}, {"bounds": (-1e3, 1e3)}):
        LogisticRegression(**options).fit(X, y)
    assert not caplog.messages
    model = LogisticRegression().fit(X, y)
    assert model.n_iter_ < 100
    assert model.score(X, y) == 1
    assert "the classes can be separated" in caplog.text
    with pytest.warns(ConvergenceWarning, match="the classes can be separated"):
        LogisticRegression(max_iter=model.n_iter_ - 5).fit(X, y)


def test_progress_is_logged(caplog):
    with caplog.at_level(logging.INFO, "codedla"):
        model = LogisticRegression().fit(X, SIGNAL > 0)
    assert len(caplog.messages) == model.n_iter_
    assert f"iteration {model.n_iter_}: objective {model.objective_:.10g}, gradient" in caplog.text


@pytest.mark.parametrize("kind", [LinearRegression, ConvexReLURegressor])
def test_a_lost_pool_is_not_lost_in_silence(pool, kind):
    arrived = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(kind(pool)))))
    few = FEW[:, :1], BITS
    for model in (arrived, base.clone(arrived)):
        with pytest.warns(RuntimeWarning, match="had a pool, which a pickle leaves") as caught:
            model.fit(*few)
        assert caught[0].filename == __file__
    arrived.predict(few[0])
    arrived.set_params(pool=None).fit(*few)
    pickle.loads(pickle.dumps(kind())).fit(*few)


@pytest.mark.launches
@pytest.mark.real
def test_every_rank_of_a_team_gets_the_same_model():
    assert program("team_models", 3).stdout.count("agreed") == 3
