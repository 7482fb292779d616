import numpy as np
import pytest
from scipy.sparse import linalg
from support import normal

from codedla.io.stored import checkpoints
from codedla.linalg.solve import METHODS, iterate


def problem(method, dtype=float):
    A = normal((70 if "ls" in method else 40, 40), dtype)
    return A @ A.conj().T + np.eye(40) if method == "cg" else A, normal(len(A), dtype, seed=1)


def run(method, A, b, **options):
    return iterate(
        method, linalg.aslinearoperator(A), b, **{"rtol": None, "max_iter": 999, **options}
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
def test_answers(method, dtype, scale):
    A, b = problem(method, dtype)
    found = run(method, A * scale, b / scale)
    assert found.converged
    np.testing.assert_allclose(found.x * scale**2, np.linalg.lstsq(A, b, None)[0], atol=1e-9)
    assert found.residual * scale == pytest.approx(
        np.linalg.norm(b - A @ found.x * scale**2), abs=1e-9
    )


@pytest.mark.parametrize("method", METHODS)
def test_iterates_are_scipys(method):
    A, b = problem(method)
    options = {"lsqr": {"iter_lim": 7}, "gmres": {"restart": 7, "maxiter": 1}}
    theirs = getattr(linalg, method)(A, b, **options.get(method, {"maxiter": 7}))[0]
    found = run(method, A, b, max_iter=7)
    assert (found.iterations, found.converged, found.stalled) == (7, False, False)
    np.testing.assert_allclose(found.x, theirs, atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_resuming_from_any_state_changes_nothing(tmp_path, method, dtype):
    A, b = problem(method, dtype)
    states = []
    whole = run(method, A, b, seen=states.append)
    for state in (states[0], states[1], states[20], states[-1]):
        checkpoints.save(tmp_path / "c", {}, state)
        loaded = {name: value[()] for name, value in checkpoints.load(tmp_path / "c", {}).items()}
        resumed = run(method, A, b, state=loaded)
        assert (resumed.iterations, resumed.converged) == (whole.iterations, True)
        np.testing.assert_allclose(resumed.x, whole.x, rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_trivial_problems(method):
    assert not run(method, np.eye(3), np.zeros(3)).x.any()
    np.testing.assert_allclose(run(method, 2 * np.eye(3), np.array([2, 0, 4])).x, [1, 0, 2])


def test_what_cannot_be_solved_is_not_called_solved():
    singular, b = np.diag([1.0, 2, 0]), np.ones(3)
    assert run("lsqr", singular, b).residual == pytest.approx(1)
    for A, options in [
        (singular, {}),
        (0 * singular, {}),
        (np.roll(np.eye(3), 1, 0) * [1, -2, 1], {"restart": 1}),
    ]:
        found = run("gmres", A, b, **options)
        assert (found.converged, found.stalled) == (False, True)
    assert run("cg", *problem("cg"), rtol=1e-19).stalled
    assert not run("cg", *problem("cg"), rtol=1e-19).converged
    for A, message in [(-np.eye(3), "positive definite"), (np.tri(3), "symmetric")]:
        with pytest.raises(ValueError, match=message):
            run("cg", A, b)


def rod(ends, size=20):
    """Return tridiag(-1, 2, -1), with other first and last diagonal entries."""
    A = 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    A[0, 0] = A[-1, -1] = ends
    return A


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("penalty", [1e8, 1e12, 1e20])
@pytest.mark.parametrize("held_at", [0, 1])
def test_huge_rows_do_not_hide_the_others(method, penalty, held_at):
    A, b = rod(penalty), np.ones(20)
    b[[0, -1]] += held_at * penalty
    found = run(method, A, b)
    assert found.converged or penalty > 1e8
    if found.converged:
        np.testing.assert_allclose(found.x, np.linalg.solve(A, b), atol=1e-6)


@pytest.mark.parametrize("method", ["lsqr", "lsmr"])
@pytest.mark.parametrize("unit", [1e-13, 1e13])
def test_a_fit_does_not_depend_on_a_columns_unit(method, unit):
    A, b = normal((60, 10)), normal(60, seed=1)
    units = np.array([unit, *[1] * 9])
    found = run(method, A * units, b)
    assert (found.converged, found.least_squares) == (True, True)
    np.testing.assert_allclose(found.x * units, np.linalg.lstsq(A, b, None)[0], atol=1e-6)


def test_singular_systems():
    A, b = rod(1), np.arange(20.0)
    with pytest.raises(ValueError, match="singular or indefinite; use lsqr"):
        run("cg", A, b)
    assert not run("gmres", A, b).converged
    np.testing.assert_allclose(run("lsqr", A, b).x, np.linalg.pinv(A) @ b)
    np.testing.assert_allclose(run("cg", A, b - b.mean()).x, np.linalg.pinv(A) @ b)


@pytest.mark.parametrize("method", METHODS)
def test_a_solution_beyond_floating_point_is_refused(method):
    with pytest.raises(ValueError, match="overflowed"):
        run(method, 1e-200 * np.eye(3), np.full(3, 1e200))
