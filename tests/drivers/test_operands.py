"""Matrices in forms that a careless conversion would misread."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

import codedla
from codedla import CodedMatrix
from codedla.drivers.matrix.float_product import SparseProduct
from codedla.drivers.operands.operand import Operand, dense


def repeated(value, count, form="csr"):
    """Return a 1 by 1 matrix that lists its entry many times."""
    data, zeros = np.full(count, value), np.zeros(count, int)
    if form == "coo":
        return scipy.sparse.coo_array((data, (zeros, zeros)))
    data = data[:, None, None] if form == "bsr" else data
    return getattr(scipy.sparse, f"{form}_array")((data, zeros, [0, count]), (1, 1))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("value", [np.int8(1), np.uint8(9), True, 2**62, np.float32(0.1)], ids=repr)
def test_repeated_entries_add_up_as_in_a_product(form, value):
    A = repeated(value, 2000, form)
    expected = (A @ np.ones(1)).item()
    assert Operand.of(A).values[0, 0] == pytest.approx(expected, rel=1e-7)
    assert dense("A", A)[0, 0] == pytest.approx(expected, rel=1e-7)
    assert len(A.data) == 2000


def test_repeated_entries_by_every_route(pool):
    A = repeated(np.int8(1), 200)
    assert CodedMatrix(pool, A) @ [1.0] == 200
    assert CodedMatrix(pool, A, code="exact") @ [1] == 200
    assert CodedMatrix(pool, lambda start, stop: A, shape=(1, 1)) @ [1.0] == pytest.approx(200)
    assert CodedMatrix(pool, [[1.0]]) @ A == pytest.approx(200)
    assert codedla.matmul(pool, A, A) == pytest.approx(200**2)


def test_a_changed_sparse_source_costs_a_resize_no_product(monkeypatch):
    A = scipy.sparse.csr_array(np.eye(9))
    with codedla.LocalPool(3, timeout=60) as pool:
        coded = CodedMatrix(pool, A)
        A.data *= 2
        A.indices[:] = 0
        with monkeypatch.context() as patch:
            patch.setattr(SparseProduct, "multiply", None)
            pool.resize(2)
        assert (coded @ np.arange(9)).tolist() == list(range(9))


def test_an_operator_is_named(pool):
    operator = aslinearoperator(np.eye(2))
    with pytest.raises(TypeError, match="A is a linear operator"):
        codedla.matmul(pool, operator, np.eye(2))
    with pytest.raises(TypeError, match=r"B is a linear operator \(CodedMatrix\)"):
        codedla.matmul(pool, np.eye(2), CodedMatrix(pool, np.eye(2)))


def test_listed_rows_keep_no_mask_or_label_in_silence(pool):
    with pytest.raises(ValueError, match="masked"):
        CodedMatrix(pool, [np.ma.masked_equal([1, 2], 2), [3, 4]])
    row = pd.Series({"a": 1, "b": 10})
    with pytest.warns(UserWarning, match="labels or units of A"):
        CodedMatrix(pool, [row, row[::-1]])


def test_a_row_function_keeps_its_columns_in_order(pool):
    frame = pd.DataFrame(np.arange(40.0).reshape(20, 2), columns=["a", "b"])
    coded = CodedMatrix(pool, lambda start, stop: frame[start:stop], shape=(20, 2))
    np.testing.assert_allclose(coded @ [0, 1], frame["b"])

    def rows(start, stop):
        return frame[start:stop][["b", "a"] if start else ["a", "b"]]

    with pytest.raises(codedla.WorkerError, match="labels or units"):
        CodedMatrix(pool, rows, shape=(20, 2), code="uncoded")


def test_a_row_function_must_fit_its_dtype(pool):
    with pytest.raises(codedla.WorkerError, match="A returns int64"):
        CodedMatrix(pool, lambda a, b: np.full((b - a, 1), 200), shape=(9, 1), dtype=np.int8)
