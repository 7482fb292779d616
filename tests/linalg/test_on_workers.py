"""The solvers on coded matrices, with one worker really stopped."""

import numpy as np
import pytest
import scipy.sparse
from launching import program
from spectral import conditioned, nist
from support import dense, frozen, normal, worker_pids

import codedla
from codedla import CodedMatrix
from codedla.io.inputs import read_matrix
from codedla.linalg import eigh, lstsq, qr, solve, svd

norm = np.linalg.norm


@pytest.fixture(scope="module")
def pool():
    with codedla.LocalPool(3, timeout=60) as own, frozen(worker_pids(own)[1:2]):
        yield own


def rounds(pool):
    return pool.report().to_dict()["rounds"]


def from_parts(pool, A, form=np.asarray, **options):
    blocks = np.array_split(A, 4)
    return CodedMatrix.from_parts(pool, range(4), lambda part: form(blocks[part]), **options)


MAKERS = {
    "mds": lambda pool, A: CodedMatrix(pool, A, adjoint=True),
    "copies": lambda pool, A: CodedMatrix(pool, A, adjoint=True, code="repetition"),
    "sparse": lambda pool, A: CodedMatrix(pool, scipy.sparse.csr_array(A), adjoint=True),
    "short-dot": lambda pool, A: CodedMatrix(pool, A, adjoint=True, code="short-dot"),
    "dense parts": lambda pool, A: from_parts(pool, A, adjoint=True, code="repetition"),
    "parts": lambda pool, A: from_parts(pool, A, scipy.sparse.csr_array, adjoint=True),
    "operators": lambda pool, A: from_parts(pool, A, scipy.sparse.linalg.aslinearoperator),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(("shape", "dtype"), [((900, 8), "f"), ((900, 8), "D"), ((8, 900), "D")])
def test_every_kind_of_matrix(pool, kind, shape, dtype):
    given, b = normal(shape, dtype), normal((shape[0], 2), complex)
    A = given.astype(complex)
    with MAKERS[kind](pool, given) as coded:
        found = lstsq(coded, b, rtol=1e-10)
        np.testing.assert_allclose(found.x, np.linalg.pinv(A) @ b, atol=1e-9)
        assert found.iterations <= 10  # which a wrong sketch would not give
        U, s, Vh = svd(coded, 8)
        np.testing.assert_allclose(U * s @ Vh, A, atol=1e-9)
        if shape[0] > shape[1]:
            Q, R = qr(coded)
            np.testing.assert_allclose(Q @ R, A, atol=1e-9)


def test_an_iteration_is_one_round_on_copies(pool):
    A, b, _ = conditioned(2000, 30, 1e8, 1e-6)
    for code, each in [("repetition", 1), ("mds", 2)]:
        with CodedMatrix(pool, A, adjoint=True, code=code) as coded:
            before = rounds(pool)
            iterations = lstsq(coded, b).iterations
            assert iterations > 10
            assert 0 < rounds(pool) - before - each * iterations < 12


@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
@pytest.mark.parametrize("condition", [1e5, 1e9])
def test_a_gram_matrix_is_used_only_as_far_as_it_is_right(pool, condition, scale):
    A, b, x = conditioned(2000, 30, condition, 1e-10)
    with CodedMatrix(pool, scale * A, adjoint=True, code="repetition") as coded:
        found = lstsq(coded, b)
        assert norm(scale * found.x - x) < 1e-7
        assert (found.iterations <= 2) == (condition == 1e5 and scale == 1)
        U, s, Vh = svd(coded, 29)
    np.testing.assert_allclose(s / scale, np.geomspace(1, 1 / condition, 30)[:29], rtol=1e-6)
    assert (norm(A.T @ U - Vh.T * s / scale, axis=0) <= 1e-8 * s / scale + 1e-12).all()


def test_a_hermitian_matrix_needs_no_second_copy(pool):
    A, b = normal((30, 30), complex), normal(30)
    A += A.conj().T
    with CodedMatrix(pool, A, symmetric=True) as coded:
        for call in (solve, lstsq):
            np.testing.assert_allclose(call(coded, b).x, np.linalg.solve(A, b), atol=1e-6)
        np.testing.assert_allclose(svd(coded, 2)[1], np.linalg.svd(A)[1][:2])


def test_what_a_matrix_lacks_is_named(pool):
    A = normal((900, 4))
    with CodedMatrix(pool, A) as coded:
        for call in (lambda: lstsq(coded, A[:, 0]), lambda: svd(coded, 1)):
            with pytest.raises(NotImplementedError, match="adjoint=True"):
                call()
        np.testing.assert_allclose(qr(coded)[1], np.linalg.cholesky(A.T @ A).T)
    with pytest.raises(ValueError, match="integer products"):
        solve(CodedMatrix(pool, np.eye(2, dtype=int), code="exact"), [1, 2])


def test_ill_conditioning_costs_no_digits(pool):
    """Either solver's error is rounding noise, so many right-hand sides make a fair comparison."""
    A, B, X = conditioned(4000, 50, 1e10, 1e-8, sides=32)
    with CodedMatrix(pool, A, adjoint=True) as coded:
        assert norm(lstsq(coded, B).x - X) <= 10 * norm(np.linalg.lstsq(A, B, 0)[0] - X)
    A = conditioned(4000, 50, 1e12, 0)[0]
    with CodedMatrix(pool, A, adjoint=True) as coded:
        Q, R = qr(coded)
    assert norm(Q.T @ (Q @ np.eye(50)) - np.eye(50), 2) < 1e-13
    assert norm(A - Q @ R, 2) < 1e-13


@pytest.mark.real
def test_illc1033(pool, data):
    A, b = (read_matrix(data / f"matrices/converted/illc1033{part}.mtx") for part in ("", "_b"))
    with CodedMatrix(pool, A, adjoint=True) as coded:
        before = rounds(pool)
        assert lstsq(coded, b.ravel()).residual == pytest.approx(0.7521578687, abs=1e-10)
        assert rounds(pool) - before < 20


@pytest.mark.real
@pytest.mark.parametrize(("name", "digits"), [("Longley", 10), ("Norris", 11), ("Wampler1", 8.5)])
def test_nist(pool, data, name, digits):
    A, b, certified = nist(data / f"tables/nist_strd/{name}.dat")
    with CodedMatrix(pool, A, adjoint=True) as coded:
        np.testing.assert_allclose(lstsq(coded, b).x, certified, rtol=10**-digits)


@pytest.mark.real
@pytest.mark.parametrize("name", ["bcsstk09", "494_bus", "young1c", "west0479"])
def test_real_systems(pool, data, name):
    A = read_matrix(data / f"matrices/{name}.mtx")
    b = np.ones(A.shape[0])
    with CodedMatrix(pool, A) as coded:
        assert norm(b - A @ solve(coded, b).x) <= 1e-8 * norm(b)


@pytest.mark.real
def test_real_eigenvalues(pool, data):
    A = read_matrix(data / "matrices/bcsstk09.mtx")
    with CodedMatrix(pool, A) as coded:
        w, V = eigh(coded, 10)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(dense(A))[:-11:-1], rtol=1e-12)
    assert (norm(A @ V - V * w, axis=0) <= 1e-8 * w).all()


@pytest.mark.launches
def test_a_team_agrees_to_the_bit_and_one_rank_saves(tmp_path):
    assert "agreed" in program("team_solvers", 3, cwd=tmp_path).stdout
