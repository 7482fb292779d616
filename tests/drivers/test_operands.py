"""Matrices in forms that a careless conversion would misread."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

import codedla
from codedla import CodedMatrix
from codedla.drivers.matrix.sparse.product import SparseProduct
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


@pytest.mark.parametrize("code", ["repetition", "uncoded", "mds"])
@pytest.mark.parametrize(
    ("entry", "factor", "dtype"),
    [
        (1023, 0, "d"),
        (0, 1023, "d"),
        (500, 523, "D"),
        (900, 123, "d"),
        (127, 0, "f"),
        (60, 67, "F"),
    ],
)
def test_no_sum_overflows_on_the_way(pool, code, entry, factor, dtype):
    row = np.repeat([2.0**entry, -(2.0**entry)], 64)
    A = np.array([row, np.eye(128)[0]], dtype)
    x = np.full(128, 2.0**factor, dtype)
    for source in (A, scipy.sparse.csr_array(A)):
        coded = CodedMatrix(pool, source, code=code)
        for y in (coded @ x, (coded @ np.c_[x, x])[:, 1], coded.estimate(x, 60)[0]):
            assert abs(y[0]) <= 2.0 ** (entry + factor - 30)
            assert y[1] == pytest.approx(x[0])


def test_copies_keep_small_entries_beside_huge_ones(pool):
    x = np.array([1e300, 1e-300])
    assert (CodedMatrix(pool, np.eye(2), code="repetition") @ x == x).all()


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


def test_labels_in_another_order_are_refused(pool):
    frame = pd.DataFrame([[1, 2j], [3, 4]], index=["a", "b"], columns=["a", "b"])
    x, A = pd.Series({"a": 1, "b": 10}), frame.to_numpy()
    coded = CodedMatrix(pool, frame, adjoint=True)
    for multiply, matrix in [
        (coded.dot, A),
        (coded.matvec, A),
        (coded.rmatvec, A.conj().T),
        (coded.T.dot, A.T),
        (coded.H.matvec, A.conj().T),
        (coded.T.H.dot, A.conj()),
        (lambda x: coded.matmat(x.to_frame())[:, 0], A),
        (lambda x: coded.estimate(x, 60)[0], A),
        (lambda x: codedla.matmul(pool, frame, x), A),
    ]:
        for same in (x, x.reset_index(drop=True)):
            np.testing.assert_allclose(multiply(same), matrix @ [1, 10])
        with pytest.raises(ValueError, match="differ in their labels"):
            multiply(x[::-1])
    with pytest.warns(UserWarning, match="different labels"):
        coded @ x.rename({"a": "c"})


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
