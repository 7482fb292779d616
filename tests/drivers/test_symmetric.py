"""Matrices that are called symmetric: their adjoints, and those that are not."""

import numpy as np
import pytest
import scipy.sparse
from support import assert_product, normal, silent

from codedla import CodedMatrix

SOURCES = ["dense", "sparse", "function", "parts"]


def coded_from(pool, A, source, **options):
    if source == "function":
        options.update(shape=A.shape, dtype=A.dtype)
        return CodedMatrix(pool, lambda start, stop: A[start:stop], symmetric=True, **options)
    if source == "parts":
        parts = np.array_split(A, 3)
        return CodedMatrix.from_parts(
            pool, parts, scipy.sparse.csr_array, symmetric=True, **options
        )
    given = scipy.sparse.csr_array(A) if source == "sparse" else A
    return CodedMatrix(pool, given, symmetric=True, **options)


def symmetric(size, dtype=float, hermitian=False):
    B = normal((size, size), dtype)
    return B + (B.conj() if hermitian else B).T


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("dtype", "hermitian"), [(float, False), ("F", False), (complex, True)])
def test_the_adjoint_needs_no_second_copy(pool, source, dtype, hermitian):
    A, x = symmetric(20, dtype, hermitian), normal((20, 2), complex)
    with coded_from(pool, A, source, adjoint=hermitian) as coded, silent(pool, [1]):
        assert len(coded._products) == 1
        assert_product(coded.T @ x, A.T, x)
        assert_product(coded.H @ x, A.conj().T, x)
        assert_product(coded.rmatvec(x[:, 0]), A.conj().T, x[:, 0])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("dtype", "span"), [(float, 0), (float, 20), (np.float32, 3)])
def test_rounding_is_no_asymmetry(pool, source, dtype, span):
    X = (normal((90, 60)) * np.logspace(-span, span, 60)).astype(dtype)
    X[:, 5] = 0
    A = (X.T * normal(90, dtype)) @ X
    assert (A != A.T).any()
    with coded_from(pool, A, source) as coded:
        assert_product(coded.T @ X[0], A.T, X[0])


def unsymmetric():
    S = symmetric(40)
    slightly, complex_diagonal = S.copy(), symmetric(40, complex, True)
    slightly[3, 30] += 1e-4
    complex_diagonal[7, 7] += 1j
    yield from (slightly, complex_diagonal, np.triu(S, 1), np.logspace(0, 1, 40)[:, None] * S)
    for scale in (1e-100, 1e100):  # a fault among rows that are far from the rest in size
        yield scipy.sparse.block_diag([S, scale * slightly]).toarray()
    yield scipy.sparse.block_diag([S, [[0, 1], [0, 0]]]).toarray()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("A", list(unsymmetric()))
def test_a_matrix_that_is_not_symmetric_is_refused(pool, source, A):
    with pytest.raises(ValueError, match=r"symmetric=True, but A is (not|neither) symmetric"):
        coded_from(pool, A, source)


def test_other_refusals(pool):
    with pytest.raises(ValueError, match="needs a square matrix"):
        coded_from(pool, np.ones((2, 3)), "dense")
    with pytest.raises(ValueError, match="NaN"):
        coded_from(pool, np.diag([1, np.nan]), "dense")
    with pytest.raises(ValueError, match="row 1 differs from column 1"):
        coded_from(pool, np.array([[1e30, 1], [0, 1]]), "dense")
    with pytest.raises(ValueError, match="row 0 differs"):
        coded_from(pool, np.array([[0, 2**60], [2**60 + 1, 0]]), "dense", code="exact")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("size", [0, 1, 3])
def test_zeros_are_symmetric(pool, source, size):
    with coded_from(pool, np.zeros((size, size)), source) as coded:
        assert (coded.T @ np.ones(size)).tolist() == [0] * size


@pytest.mark.parametrize(("source", "code"), [*((s, "auto") for s in SOURCES), ("dense", "exact")])
def test_an_edit_must_keep_the_symmetry(pool, source, code):
    A, x = (9 * symmetric(10)).astype(int), np.arange(10)
    B = A.copy()
    B[2, 2] = B[2, 7] = B[7, 2] = 100
    with coded_from(pool, A, source, code=code) as coded:
        for index, rows in [(2, B[2]), ([2, 7], [B[2], A[7]])]:
            with pytest.raises(ValueError, match="would leave the matrix unsymmetric"):
                coded.update_rows(index, rows)
        with pytest.raises(ValueError, match="must stay square"):
            coded.append_rows(x)
        assert_product(coded.T @ x, A, x)
        coded.update_rows([7, 2], B[[7, 2]])
        assert_product(coded.T @ x, B, x)


@pytest.mark.parametrize("mirror", [1j, -1j])
def test_an_edit_decides_between_symmetric_and_hermitian(pool, mirror):
    A, x = np.array([[1, 1j], [mirror, 2]]), normal(2, complex)
    with coded_from(pool, np.eye(2, dtype=complex), "dense") as coded:
        coded.update_rows(slice(None), A)
        assert_product(coded.H @ x, A.conj().T, x)
