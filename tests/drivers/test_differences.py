"""`CodedDifferences`."""

import numpy as np
import pandas as pd
import pytest
from launching import program
from scipy.optimize import Bounds, NonlinearConstraint, minimize
from support import frozen, normal, silent, worker_pids

import codedla
from codedla import CodedDifferences


def quadratic(dim):
    Q, b = normal((dim, dim)), normal(dim, seed=1)
    return (lambda x: ((x @ Q) * x).sum(-1) + x @ b), lambda x: (Q + Q.T) @ x + b


@pytest.mark.parametrize("code", ["polar", "mds"])
@pytest.mark.parametrize(("dim", "batch"), [(1, False), (5, True), (50, False), (333, True)])
def test_exact_for_quadratics_with_frozen_workers(pool, code, dim, batch):
    (func, gradient), x, pids = quadratic(dim), normal(dim, seed=2), worker_pids(pool)
    with CodedDifferences(pool, func, dim, stragglers=2, code=code, batch=batch, step=1) as g:
        for lost in (pids[:2], pids[2::4], []):
            with frozen(lost):
                np.testing.assert_allclose(g(x), gradient(x), rtol=0, atol=1e-10 * dim)


@pytest.mark.parametrize(("dtype", "bound"), [("d", 1e-8), ("f", 1e-2)])
def test_the_step_suits_the_dtype(pool, dtype, bound):
    def func(x):
        assert (x.dtype, x.shape) == (dtype, (4, 5))
        return np.exp(x).sum()

    x = normal((4, 5)) / 2
    with CodedDifferences(pool, func, 20) as g, silent(pool, [3]):
        np.testing.assert_allclose(g(x.astype(dtype)), np.exp(x), rtol=0, atol=bound)
    with CodedDifferences(pool, func, 20, dtype=dtype, code="uncoded") as g:
        np.testing.assert_allclose(g(x), np.exp(x), rtol=0, atol=bound)


def test_a_basis_gives_the_projection(pool):
    (func, gradient), x, basis = quadratic(30), normal(30), normal((30, 4), seed=3)
    expected = basis @ np.linalg.lstsq(basis, gradient(x), rcond=None)[0]
    for bounds in (None, Bounds(x, x + 1)):
        with CodedDifferences(pool, func, 30, basis=basis, bounds=bounds) as g, silent(pool, [0]):
            np.testing.assert_allclose(g(x), expected, atol=1e-5)


def test_it_stays_within_bounds(pool):
    (func, gradient), x = quadratic(4), np.array([0, 1, 0.5, 2])
    bounds = [(0, None), (0, 1), (0.5, 0.5), (None, None)]

    def guarded(x):
        return func(x) if x[0] >= 0 and x[1] <= 1 and x[2] == 0.5 else np.nan

    with CodedDifferences(pool, guarded, 4, bounds=bounds) as g:
        np.testing.assert_allclose(g(x), gradient(x) * [1, 1, 0, 1], atol=1e-7)
    with CodedDifferences(pool, guarded, 4) as g, pytest.raises(codedla.WorkerError, match="NaN"):
        g(x)


def test_scipy_with_arguments_bounds_and_constraints(pool):
    def cost(x, target):
        return ((x - target) ** 2).sum()

    def sizes(x):
        return np.array([x @ x, x[1]])

    with (
        CodedDifferences(pool, cost, 3, bounds=Bounds(0, 9)) as g,
        CodedDifferences(pool, sizes, 3) as jacobian,
        silent(pool, [5]),
    ):
        ball = NonlinearConstraint(sizes, -np.inf, [1, 5], jacobian)
        options = {"jac": g, "bounds": Bounds(0, 9), "constraints": ball, "tol": 1e-12}
        found = minimize(cost, np.full(3, 0.1), (np.array([3, 4, -1]),), "SLSQP", **options)
    np.testing.assert_allclose(found.x, [0.6, 0.8, 0], atol=1e-5)


def test_an_estimate_is_marked(pool):
    slope = normal(560)
    with CodedDifferences(pool, lambda x: x @ slope, 560, batch=True) as g:
        assert g.estimate(slope, 60)[1] == 0
        with silent(pool, [0, 1, 2, 3]):
            guess, error = g.estimate(0 * slope, 0.5)
        assert np.count_nonzero(guess) == 560
        assert np.linalg.norm(guess - slope) / np.linalg.norm(slope) == pytest.approx(error, 0.2)
        assert 0 < error < 0.8
        with silent(pool, range(7)):
            guess, error = g.estimate(slope, 0.01)
        assert (guess.any(), error) == (False, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 0}, "positive"),
        ({"code": "lt"}, "unknown code"),
        ({"basis": np.ones((3, 2))}, "independent"),
        ({"basis": np.eye(4)}, "basis must have shape"),
        ({"bounds": [(0, 1)] * 2}, "pairs"),
        ({"bounds": [(1, 0)] * 3}, "at most its high"),
        ({"bounds": [(1, 1)] * 3, "basis": np.eye(3)}, "bounds fix"),
    ],
)
def test_refusals(pool, options, message):
    with pytest.raises(ValueError, match=message):
        CodedDifferences(pool, np.sum, 3, **options)


def test_a_bad_point(pool):
    with CodedDifferences(pool, np.sum, 3) as g:
        with pytest.raises(ValueError, match="3 real entries"):
            g(np.ones(4))
        with pytest.raises(ValueError, match="NaN"):
            g([1, 2, np.nan])


@pytest.mark.launches
@pytest.mark.real
def test_rosenbrock_under_mpiexec():
    assert program("rosenbrock", 6).stdout == "done\n"


@pytest.mark.parametrize("batch", [False, True])
def test_func_may_reuse_its_array(pool, batch):
    out = np.zeros((2, 2) if batch else 2)
    with CodedDifferences(pool, lambda x: np.subtract(x**2, 1, out=out), 2, batch=batch) as g:
        np.testing.assert_allclose(g([1.0, 2.0]), np.diag([2, 4]), atol=1e-8)


def test_labels_and_masks_are_not_dropped_in_silence(pool):
    with CodedDifferences(pool, lambda x: pd.Series(x).sort_values(), 2, code="mds") as g:
        with pytest.warns(UserWarning, match="labels or units of x"):
            np.testing.assert_allclose(g(pd.Series({"a": 1, "b": 2})), np.eye(2), atol=1e-8)
        with pytest.raises(codedla.WorkerError, match="labels or units"):
            g([1, 1])
    with pytest.raises(codedla.WorkerError, match="masked"):
        CodedDifferences(pool, np.ma.log, 2)([1, -1])


def test_very_large_values(pool):
    with CodedDifferences(pool, lambda x: 2**70 * int(x[0]), 1, step=1, code="uncoded") as g:
        assert g([5]) == 2.0**70
    with CodedDifferences(pool, lambda x: 1e308 * x[0], 1, step=1, code="uncoded") as g:
        assert g([0]) == 1e308
    g = CodedDifferences(pool, lambda x: 1e308 * np.sign(x[0]), 1, code="uncoded")
    with g, pytest.warns(RuntimeWarning, match="overflow in combining"):
        assert g([0]) == np.inf
