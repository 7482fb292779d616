import numpy as np
import pytest
from scipy.sparse import linalg
from support import normal

from codedla.io.stored import checkpoints
from codedla.linalg.solve import METHODS, solve


def problem(method, dtype=float):
    A = normal((70 if "ls" in method else 40, 40), dtype)
    return A @ A.conj().T + np.eye(40) if method == "cg" else A, normal(len(A), dtype, seed=1)


def run(method, A, b, **options):
    return solve(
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
