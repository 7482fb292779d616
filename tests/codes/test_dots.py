"""The kernel for a single-precision matrix, and the products that go by it."""

import numpy as np
import pytest
from support import normal

from codedla.drivers.matrix.worker import dense_product, roundings
from codedla.kernels import dots


def assert_within_the_model(found, A, X):
    A, X = A.astype(np.longdouble), X.astype(np.clongdouble)
    norms = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(X, axis=0))
    allowed = roundings(len(X)) / 2 * np.finfo(found.dtype).eps / 2 * norms
    assert (abs(found - A @ X) <= allowed).all()


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("columns", [16, 31, 513, 2048, 4111])
def test_every_shape(isa, dtype, columns):
    for height, vectors in [(0, 1), (1, 1), (4, 3), (11, 4), (6, 0)]:
        A, X = normal((height, columns), "f"), normal((columns, vectors), dtype, seed=1)
        assert dots.suits(A, X)
        found = dots.multiply(A, X)
        assert (found.shape, found.dtype) == ((height, vectors), dtype)
        assert_within_the_model(found, A, X)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_the_roundings_of_equal_terms_do_not_pile_up(isa, dtype):
    A = np.linspace(0.1, 0.9, 5, dtype="f")[:, None].repeat(2**18, axis=1)
    X = np.full((2**18, 1), 0.7, dtype)
    assert_within_the_model(dots.multiply(A, X), A, X)


def test_operands_of_any_layout():
    A, X = normal((9, 1200), "f"), normal((1200, 6), "f", seed=1)
    odd = np.zeros(A.nbytes + 1, np.uint8)[1:].view("f").reshape(A.shape)
    odd[...] = A
    A.flags.writeable = False
    for matrix in (A, odd, np.asfortranarray(A), A[::2]):
        for vectors in (X, X[:, ::2], X[::-1, :1], X[:, :2].astype("d"), X[:, :2] * 1j):
            found = dense_product(matrix, vectors)
            assert found.dtype == vectors.dtype
            assert_within_the_model(found, matrix, vectors)
