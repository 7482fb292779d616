"""`solve` and `lstsq`, on matrices that this process holds."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import linalg
from spectral import conditioned, kernel, with_singular_values, with_spectrum
from support import normal

from codedla.linalg import NotConverged, adapters, least_squares, lstsq, solve
from codedla.linalg.control import Control
from codedla.linalg.problem import Problem

SQUARE, FITTING = ["cg", "minres", "gmres"], ["lsqr", "lsmr", "sketch"]
METHODS = SQUARE + FITTING
norm = np.linalg.norm


def problem(method, dtype=float, vectors=()):
    A = normal((600 if method in FITTING else 40, 40), dtype)
    A = {"cg": A.conj().T @ A + np.eye(40), "minres": A[:40] + A[:40].conj().T}.get(method, A)
    return A, normal((len(A), *vectors), dtype, seed=1)


def run(method, A, b, **options):
    call = lstsq if method in FITTING else solve
    return call(A, b, **{"method": method, "rtol": 1e-12, **options})


def unfinished(method, A, b, match=None, **options):
    with pytest.raises(NotConverged, match=match) as caught:
        run(method, A, b, **options)
    return caught.value.solution


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f", "d", "F", "D"])
@pytest.mark.parametrize("vectors", [(), (3,)])
def test_answers(method, dtype, vectors):
    A, b = problem(method, dtype, vectors)
    found = run(method, A, b)
    wide = np.promote_types(dtype, float)
    A, b = A.astype(wide), b.astype(wide)
    assert (found.x.dtype, found.method) == (wide, method)
    np.testing.assert_allclose(found.x, np.linalg.lstsq(A, b, None)[0], atol=1e-9)
    np.testing.assert_allclose(found.residual, norm(b - A @ found.x, axis=0), atol=1e-13)
    assert np.shape(found.residual) == vectors


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scales", [(1e-100, 1e100), (1e100, 1e-100), (1e200, 1e200), (1e-200, 1)])
def test_any_scale(method, scales):
    A, b = problem(method)
    x = run(method, A * scales[0], b * scales[1]).x / scales[1] * scales[0]
    np.testing.assert_allclose(x, np.linalg.lstsq(A, b, None)[0], atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_awkward_blocks(method):
    A, b = problem(method)
    B = np.column_stack([b, 0 * b, 1e-30 * b, 1j * b, A[:, 0], b + 1e-9 * A[:, 1]])
    expected = np.linalg.lstsq(A, B, None)[0]
    found = run(method, A, B)
    assert (norm(found.x - expected, axis=0) <= 1e-9 * norm(expected, axis=0)).all()
    many = normal((len(A), 50))
    np.testing.assert_allclose(run(method, A, many).x, np.linalg.pinv(A) @ many, atol=1e-9)


@pytest.mark.parametrize("method", ["cg", "minres", "gmres", "lsqr", "lsmr"])
def test_iterates_are_scipys(method):
    A, b = problem(method)
    options = {"lsqr": {"iter_lim": 7}, "gmres": {"restart": 7, "maxiter": 1}}
    theirs = getattr(linalg, method)(A, b, **options.get(method, {"maxiter": 7}))[0]
    seen = []
    found = unfinished(
        method, A, b, "in 7 iterations.*Raise maxiter", maxiter=7, callback=seen.append
    )
    assert found.iterations == len(seen) == 7
    np.testing.assert_allclose([found.x, seen[-1]], [theirs, theirs], atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
def test_a_first_guess_and_an_absolute_tolerance_save_iterations(method):
    A, _ = problem(method)
    x = normal(40, seed=2)
    A = A + 400 * np.eye(40) if method in SQUARE else A
    guess = x.copy()
    assert run(method, A, A @ x, x0=guess).iterations == 0
    np.testing.assert_allclose(run(method, A, A @ x, x0=-guess).x, x)
    np.testing.assert_array_equal(guess, x)
    rough = run(method, A, A @ x, x0=0 * x, rtol=0, atol=0.1)
    assert 1e-9 < rough.residual <= 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_resuming_changes_nothing(tmp_path, method, dtype):
    A, b = problem(method, dtype, (2,))
    whole = run(method, A, b)
    for stop in (1, 5, whole.iterations - 3):
        unfinished(method, A, b, maxiter=stop, checkpoint=tmp_path / "c")
    seen = []
    resumed = run(method, A, b, checkpoint=tmp_path / "c", callback=seen.append)
    assert len(seen) == resumed.iterations - stop
    if method == "sketch":  # which keeps only x
        assert len(seen) < whole.iterations / 2
    else:
        assert resumed.iterations == whole.iterations
    np.testing.assert_allclose(resumed.x, whole.x, atol=1e-11)
    assert run(method, A, b, checkpoint=tmp_path / "c").iterations <= resumed.iterations + 1


def test_checkpoints_come_at_intervals_and_know_their_problem(tmp_path):
    A, b = problem("minres")
    path, sizes = tmp_path / "c", []
    options = {"checkpoint": path, "checkpoint_every": 4}
    unfinished("auto", A, b, maxiter=6, callback=lambda x: sizes.append(path.exists()), **options)
    assert sizes == [False] * 4 + [True] * 2
    before = path.read_bytes()
    for call, message in [
        (lambda: solve(A + np.eye(40), b, **options), "its matrix differs"),
        (lambda: solve(A, 2 * b, **options), "its B differs"),
        (lambda: lstsq(A, b, **options), "its call was solve"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert path.read_bytes() == before
    assert solve(A, b, **options).method == "minres"


@pytest.mark.parametrize("method", METHODS)
def test_trivial_problems(method):
    assert not run(method, np.eye(3), np.zeros(3)).x.any()
    np.testing.assert_allclose(run(method, 2 * np.eye(3), [2, 0, 4]).x, [1, 0, 2], atol=1e-15)
    assert run(method, [[4]], [2]).x == pytest.approx([0.5])


def rod(ends, size=20):
    """Return tridiag(-1, 2, -1), with other first and last diagonal entries."""
    A = 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    A[0, 0] = A[-1, -1] = ends
    return A


def test_what_cannot_be_solved_is_not_called_solved():
    singular, b = np.diag([1.0, 2, 0]), np.ones(3)
    assert run("lsqr", singular, b).residual == pytest.approx(1)
    for A in (singular, 0 * singular, rod(1, 3), rod(1, 200)):
        for method in ("auto", "minres", "gmres"):
            unfinished(method, A, np.arange(1, len(A) + 1), "may be singular.*lstsq")
    unfinished("gmres", np.roll(np.eye(3), 1, 0) * [1, -2, 1], b, "stalled", restart=1)
    unfinished("cg", *problem("cg"), "stalled.*raise rtol", rtol=1e-19)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.parametrize("penalty", [1e8, 1e12, 1e20])
@pytest.mark.parametrize("held_at", [0, 1])
def test_huge_rows_do_not_hide_the_others(method, penalty, held_at):
    A, b = rod(penalty), np.ones(20)
    b[[0, -1]] += held_at * penalty
    try:
        x = run(method, A, b, rtol=1e-10).x
    except NotConverged:
        assert penalty > 1e8
        assert method != "auto"
    else:
        np.testing.assert_allclose(x, np.linalg.solve(A, b), atol=1e-6)


@pytest.mark.parametrize("weight", [1e6, 1e12, 1e20])
def test_heavy_rows_do_not_hide_the_others_in_a_fit(weight):
    A, b = normal((600, 10)), normal(600, seed=1)
    A[:2], b[:2] = weight * A[:2], weight * b[:2]
    Q, R, order = scipy.linalg.qr(A, mode="economic", pivoting=True)
    try:
        x = lstsq(A, b).x
    except NotConverged:
        assert weight > 1e6
    else:
        np.testing.assert_allclose(x[order], scipy.linalg.solve_triangular(R, Q.T @ b), atol=1e-4)


@pytest.mark.parametrize("method", FITTING)
@pytest.mark.parametrize("unit", [1e-13, 1e13])
def test_a_fit_does_not_depend_on_a_columns_unit(method, unit):
    A, b = normal((600 if method == "sketch" else 60, 10)), normal(600, seed=1)
    b, units = b[: len(A)], np.array([unit, *[1] * 9])
    posed = Problem(adapters.of(A * units), b)
    x = posed.solved(least_squares.run(posed, method, 0, Control(None))).x  # as the command does
    np.testing.assert_allclose(x * units, np.linalg.lstsq(A, b, None)[0], atol=1e-6)


def test_singular_systems():
    A, b = rod(1), np.arange(20.0)
    with pytest.raises(ValueError, match="singular or indefinite; use lsqr"):
        run("cg", A, b)
    for method in FITTING:
        np.testing.assert_allclose(run(method, A, b).x, np.linalg.pinv(A) @ b)
        assert not run(method, 0 * A, b).x.any()
    np.testing.assert_allclose(run("cg", A, b - b.mean()).x, np.linalg.pinv(A) @ b)


@pytest.mark.parametrize("method", METHODS)
def test_a_solution_beyond_floating_point_is_refused(method):
    with pytest.raises(ValueError, match="overflowed"):
        run(method, 1e-200 * np.eye(3), np.full(3, 1e200))


@given(
    shape=st.sampled_from([(700, 9), (9, 700), (7, 8), (8, 8), (9, 8), (600, 1), (1, 600)]),
    rank=st.integers(1, 9),
    damp=st.sampled_from([0, 0, 1e-3, 5]),
    dtype=st.sampled_from([float, complex]),
    method=st.sampled_from(["auto", "auto", "lsqr", "lsmr"]),
    form=st.sampled_from([np.asarray, scipy.sparse.coo_array, linalg.aslinearoperator]),
)
def test_least_squares_of_any_shape_and_rank(shape, rank, damp, dtype, method, form):
    A = normal((shape[0], rank), dtype) @ normal((rank, shape[1]), dtype, seed=1)
    B = normal((shape[0], 2), seed=2)
    U, s, Vh = np.linalg.svd(A, full_matrices=False)
    weights = (s > 1e-12 * s[0]) * s / (s**2 + damp**2 + 1e-300)
    expected = Vh.conj().T @ (weights[:, None] * (U.conj().T @ B))
    found = lstsq(form(A), B, damp=damp, method=method, rtol=1e-10)
    np.testing.assert_allclose(found.x, expected, atol=1e-6 * abs(expected).max())
    np.testing.assert_allclose(found.residual, norm(B - A @ found.x, axis=0), atol=1e-10)


@pytest.mark.parametrize("condition", [1e2, 1e6, 1e10, 1e12])
@pytest.mark.parametrize("misfit", [0, 1e-12, 1e-7, 1e-3, 1])
def test_sketching_is_backward_stable(condition, misfit):
    A, b, _ = conditioned(2000, 30, condition, misfit)
    found = lstsq(A, b, rtol=1e-14 if condition < 1e10 else 1e-8)
    r, (_, s, Vh) = b - A @ found.x, np.linalg.svd(A, full_matrices=False)
    size = norm(found.x)
    backward = norm(Vh @ (A.T @ r) / np.hypot(s, norm(r) / size)) / size  # Karlson and Walden
    assert backward < 1e-15
    assert found.iterations < 50


def test_a_wide_system_is_solved_as_far_as_rounding_allows():
    A = with_singular_values(1500, np.logspace(0, -18, 60)).T
    b = A @ normal(1500)
    assert lstsq(A, b).residual < 1e-8 * norm(b)
    A, b = with_singular_values(1500, np.logspace(0, -10, 60)).T, normal(60)
    found, expected = lstsq(A, b), np.linalg.lstsq(A, b, 0)[0]
    assert 1e-8 * norm(b) < found.residual < 10 * norm(b - A @ expected)
    assert norm(found.x - expected) < 1e-5 * norm(expected)


def test_a_stalled_run_returns_no_ruined_x():
    A, b = scipy.sparse.kronsum(rod(1, 50), rod(1, 50)), normal(2500) + 1
    found = unfinished("auto", A, b, "stalled.*singular")
    assert found.residual == pytest.approx(norm(b - A @ found.x))
    assert found.residual <= 2 * norm(b)


def test_a_few_rows_that_hold_all_the_information_are_not_missed():
    A = scipy.sparse.eye(5000, 60, format="csr")
    b = normal(5000)
    np.testing.assert_allclose(lstsq(A, b).x, b[:60], atol=1e-7)


def test_auto_says_what_it_chose():
    b, scales = normal(200), np.logspace(0, 4, 200)
    definite = with_spectrum(np.linspace(1, 9, 200))
    for A, M, choice in [
        (definite, None, ("cg", None)),
        (definite * np.outer(scales, scales), None, ("cg", "jacobi")),
        (kernel(200), None, ("cg", "nystrom")),
        (-definite, None, ("minres", None)),
        (with_spectrum([-1, *np.linspace(1, 9, 199)]), None, ("minres", None)),
        (definite + np.eye(200, k=1) / 2, None, ("gmres", None)),
        (definite + np.eye(200, k=1) / 2 + np.diag([1e20] + [0] * 199), None, ("gmres", "jacobi")),
        ((1 + 1j) * definite, None, ("gmres", None)),
        (definite, np.linalg.inv(definite + np.eye(200)), ("cg", "given")),
        (definite, np.linalg.inv(np.tril(definite)), ("gmres", "given")),
    ]:
        found = solve(A, b, M=M)
        assert (found.method, found.preconditioner) == choice
        assert norm(b - A @ found.x) <= 1e-8 * norm(b)
    assert lstsq(scipy.sparse.eye(2000), np.ones(2000)).method == "lsmr"


@pytest.mark.parametrize("method", SQUARE)
def test_preconditioners_and_blocks_save_iterations(method):
    K, B, scales = kernel(300), normal((300, 8)), np.logspace(0, 1.5, 300)
    graded = with_spectrum(np.linspace(1, 9, 300)) * np.outer(scales, scales)
    inverse = linalg.LinearOperator(K.shape, np.linalg.inv(K + 1e-4 * np.eye(300)).dot)
    for A, b, M in [
        (K, B[:, 0], "nystrom"),
        (K, B[:, 0], inverse),
        (graded, B[:, 0], "jacobi"),
        (K, B, None),
    ]:
        found = solve(A, b, method=method, M=M)
        assert 3 * found.iterations < solve(A, B[:, 0], method=method).iterations
        assert (norm(b - A @ found.x, axis=0) <= 1e-8 * norm(b, axis=0)).all()


EYE, ONES = np.eye(3), np.ones(3)
FORWARD = linalg.LinearOperator((3, 3), lambda x: x)


@pytest.mark.parametrize(
    ("call", "A", "b", "options", "message"),
    [
        (solve, EYE[:2], ONES[:2], {}, r"square matrix, but A has shape \(2, 3\); use lstsq"),
        (solve, EYE, ONES[:2], {}, r"B must have shape \(3,\) or \(3, v\), not \(2,\)"),
        (solve, EYE, EYE, {"x0": ONES}, r"x0 must have shape \(3, 3\)"),
        (solve, EYE, EYE[:, :0], {}, "nothing to solve"),
        (solve, ONES, ONES, {}, "2 dimensions"),
        (solve, EYE, ONES * np.nan, {}, "B contains NaN"),
        (solve, EYE * np.nan, ONES, {}, "holds NaN"),
        (lstsq, EYE * np.nan, ONES, {}, "holds NaN"),
        (solve, -EYE, ONES, {"method": "cg"}, "positive definite.*minres"),
        (solve, np.tri(3), ONES, {"method": "cg"}, "symmetric or Hermitian.*gmres"),
        (solve, np.tri(3), ONES, {"M": "nystrom"}, "nystrom.*symmetric"),
        (solve, -EYE, ONES, {"M": "nystrom"}, "nystrom.*positive definite"),
        (solve, EYE[::-1], ONES, {"M": "jacobi"}, "entry 0 .* is zero"),
        (solve, FORWARD, ONES, {"M": "jacobi"}, "needs the matrix's diagonal"),
        (solve, EYE, ONES, {"M": -EYE, "method": "cg"}, "positive definite M"),
        (solve, EYE, ONES, {"M": np.eye(2)}, "M must too"),
        (solve, EYE, ONES, {"M": lambda x: x}, "M must be .* LinearOperator.*not a function"),
        (solve, EYE, ONES, {"M": "ilu"}, "choose jacobi, nystrom"),
        (solve, EYE, ONES, {"method": "lsqr"}, "choose auto, cg"),
        (solve, EYE, ONES, {"method": "cg", "restart": 2}, "restart is for gmres"),
        (solve, EYE, ONES, {"rtol": 1}, "less than 1"),
        (solve, EYE, ONES, {"maxiter": 0}, "maxiter must be at least 1"),
        (solve, EYE, ONES, {"checkpoint": "no/such/folder"}, "does not exist"),
        (lstsq, EYE, ONES, {"damp": -1}, "damp must be zero or more"),
        (lstsq, EYE, ONES, {"damp": np.inf}, "damp must be finite"),
        (lstsq, FORWARD, ONES, {}, "rmatvec"),
        (lstsq, scipy.sparse.eye(5000), np.ones(5000), {"method": "sketch"}, "at most 4096"),
    ],
)
def test_bad_input_is_named(call, A, b, options, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call(A, b, **options)
