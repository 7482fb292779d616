import itertools

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import silent

from codedla import CodedMatrix

INT64 = np.iinfo(np.int64)


def integers(shape, bits, seed=0):
    return np.random.default_rng(seed).integers(-(2**bits), 2**bits - 1, shape, endpoint=True)


@given(st.integers(0, 63), st.integers(0, 63), st.integers(1, 30), st.sampled_from([1, 5, 2500]))
def test_exact_or_refused(pool, matrix_bits, vector_bits, rows, columns):
    A, x = integers((rows, columns), matrix_bits), integers((columns, 2), vector_bits, 1)
    expected = A.astype(object) @ x.astype(object)
    with CodedMatrix(pool, A, code="exact", stragglers=2) as coded, silent(pool, [0, rows % 7]):
        if expected.min() < INT64.min or expected.max() > INT64.max:
            with pytest.raises(ValueError, match="overflow int64"):
                coded @ x
        else:
            assert (coded @ x).dtype == np.int64
            np.testing.assert_array_equal(coded @ x, expected)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_the_same_bits_whoever_answers(pool, form):
    A, x = integers((40, 12), 30), integers(12, 28)
    with CodedMatrix(pool, form(A), code="exact", stragglers=3, adjoint=True) as coded:
        for lost in itertools.combinations(range(7), 3):
            with silent(pool, lost):
                np.testing.assert_array_equal(coded @ x, A @ x)
        np.testing.assert_array_equal(coded.T @ np.arange(40), A.T @ np.arange(40))


def test_the_very_ends_of_int64(pool):
    coded = CodedMatrix(pool, np.array([[INT64.max, INT64.min], [-1, 1]]), code="exact")
    with silent(pool, [0]):
        assert (coded @ [1, 0]).tolist() == [INT64.max, -1]
        assert (coded @ [0, 1]).tolist() == [INT64.min, 1]
        assert (coded @ [2**62, 2**62]).tolist() == [-(2**62), 0]
        assert (coded @ np.array([2**63, 2**63], np.uint64)).tolist() == [INT64.min, 0]
        with pytest.raises(ValueError, match="overflow"):
            coded @ [0, -1]


def test_narrow_dtypes_and_floats(pool):
    coded = CodedMatrix(pool, np.full((2, 300), 255, np.uint8), code="exact")
    assert (coded @ np.full(300, -128, np.int8)).tolist() == [-255 * 128 * 300] * 2
    assert (coded @ np.ones(300, bool)).tolist() == [255 * 300] * 2
    with pytest.raises(TypeError, match="needs integers"):
        coded @ np.ones(300)
    with pytest.raises(ValueError, match="no estimates"):
        coded.estimate(np.ones(300, int), 1)
