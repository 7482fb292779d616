import gc
import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import linalg
from support import (
    FLOAT_CODES,
    assert_product,
    column,
    dense,
    normal,
    resident,
    settle,
    silent,
    worker_pids,
)

from codedla import CodedMatrix, LocalPool, RoundTimeout
from codedla.drivers.matrix import encoding, slabs
from codedla.io.matrices.matrix_market import mmread

each_code = pytest.mark.parametrize("code", FLOAT_CODES)


def rounds(pool):
    return pool.report().to_dict()["rounds"]


@each_code
@pytest.mark.parametrize("pieces", [None, 1, 6])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_any_two_workers_may_be_silent(pool, code, pieces, dtype):
    A = normal((101, 30), dtype) * np.logspace(-15, 15, 101, dtype=dtype)[:, None]
    A[[0, 57]], x = 0, normal(30, dtype)
    with CodedMatrix(pool, A, stragglers=2, code=code, pieces=pieces) as coded:
        assert_product(coded @ x, A, x)
        for lost in itertools.combinations(range(7), 2):
            with silent(pool, lost):
                before = rounds(pool)
                assert_product(coded @ x, A, x)
                assert rounds(pool) == before + 1


@pytest.mark.parametrize("code", [*FLOAT_CODES, "uncoded"])
@given(
    st.tuples(st.integers(0, 40), st.integers(0, 9)),
    st.sampled_from(["f4", "f8", "c8", "c16", "i2", "?", ">f8"]),
    st.sampled_from(["f4", "f8", "c8", "c16", "i1", "i8"]),
    st.sampled_from([(), (0,), (1,), (3,)]),
    st.sampled_from([np.array, np.asfortranarray, scipy.sparse.coo_array]),
    st.integers(0, 6),
)
def test_shapes_dtypes_and_adjoints(
    pool, code, shape, matrix_type, vector_type, vectors, form, lost
):
    plain = (9 * normal(shape, np.result_type(matrix_type, "f4"))).astype(matrix_type)
    A = form(plain if matrix_type != ">f8" or form is not scipy.sparse.coo_array else plain + 0)
    x, u = (
        (9 * normal((n, *vectors), np.result_type(vector_type, "f4"))).astype(vector_type)
        for n in shape[::-1]
    )
    x.flags.writeable = False
    with (
        CodedMatrix(pool, A, code=code, adjoint=True) as coded,
        silent(pool, [] if code == "uncoded" else [lost]),
    ):
        assert coded.dtype == np.result_type("f8" if plain.dtype.kind in "bi" else matrix_type)
        assert (coded @ x).dtype == np.result_type(coded.dtype, x.dtype)
        assert_product(coded @ x, plain, x)
        assert_product(coded.T @ u, plain.T, u)
        assert_product(coded.H @ u, plain.T.conj(), u)
    np.testing.assert_array_equal(dense(A), plain)


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_smallest_pools(workers):
    A, x = normal((11, 4)), normal(4)
    with LocalPool(workers) as pool, silent(pool, range(1, workers)):
        for code in FLOAT_CODES:
            assert_product(CodedMatrix(pool, A, stragglers=workers - 1, code=code) @ x, A, x)


@pytest.mark.parametrize("code", ["mds", "rs", "polar"])
@pytest.mark.parametrize(
    ("dtype", "power"), [("f8", 1000), ("f8", 480), ("f4", 120), ("f4", 55), ("c16", 1000)]
)
def test_rows_and_vectors_near_the_ends_of_the_range(pool, code, dtype, power):
    A, x = normal((30, 8), dtype), normal((8, 1), dtype)
    rows = np.resize([-power, 0, power, -power - 1, 3], 30)[:, None]
    real = np.finfo(dtype).dtype.type
    with CodedMatrix(pool, A * np.ldexp(real(1), rows), code=code, stragglers=2) as coded:
        for shift, lost in itertools.product([-power, -17, 0, 17, power], [(), (0, 1), (2, 6)]):
            with silent(pool, lost):
                y = coded @ (x * np.ldexp(real(1), shift))
            fits = np.abs(rows + shift)[:, 0] <= power + 1
            unscaled = y[fits] * np.ldexp(real(1), -(rows + shift)[fits])
            assert_product(unscaled, A[fits], x)


@pytest.mark.parametrize("columns", [300, 4096, 300_000])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_single_precision_sums_whose_roundings_all_agree(pool, columns, form):
    A = np.full((21, columns), 0.1, np.float32) * np.linspace(1, 2, 21, dtype=np.float32)[:, None]
    with CodedMatrix(pool, form(A), stragglers=2, pieces=4) as coded:
        for number, lost in enumerate(itertools.combinations(range(7), 2)):
            x = np.full((columns, 1 + number % 2), 0.7, np.float32)
            with silent(pool, lost):
                assert_product(coded @ x, A, x)


@pytest.mark.parametrize("vectors", [1, 2, 5])
@pytest.mark.parametrize(("dtype", "errors"), [("f4", 0), ("f8", 1)])
def test_long_rows_of_equal_terms(pool, dtype, errors, vectors):
    """Pieces of one row take BLAS's least accurate path."""
    A = np.ones((7, 2**16), dtype) * np.linspace(1.1, 1.9, 7, dtype=dtype)[:, None]
    wrong = column(pool, "wrong_rounds")
    with CodedMatrix(pool, A, errors=errors) as coded:
        for value in np.linspace(0.51, 0.99, 8):
            x = np.full((2**16, vectors), value, dtype)
            assert_product(coded @ x, A, x)
    assert (column(pool, "wrong_rounds") == wrong).all()


def test_a_noisy_set_is_repeated_in_double_precision(pool):
    A, x = normal((70, 5), "f4"), normal(5, "f4")
    with CodedMatrix(pool, A, stragglers=3, pieces=1) as coded:
        product = coded._products[0]
        product._limits = product._limits[0], 1.0
        for lost, double in [((0, 1, 2), True), ((0, 1, 2), True), ((4, 5, 6), False)]:
            with silent(pool, lost):
                y = coded @ x
            assert y.dtype == np.float32
            assert product._needed_double == double
            assert_product(y, A, x)


def test_one_matrix_spares_the_others_a_repeat(pool):
    A, x = normal((70, 2000), "f4"), normal(2000, "f4")
    with (
        CodedMatrix(pool, A, stragglers=3, pieces=1) as first,
        CodedMatrix(pool, A, stragglers=3, pieces=1) as second,
        silent(pool, (0, 1, 2)),
    ):
        first @ x
        product = second._products[0]
        with mock.patch.object(product, "_finish", wraps=product._finish) as finish:
            assert_product(second @ x, A, x)
        assert product._needed_double
        assert finish.call_count == 1


@pytest.mark.parametrize("code", [*FLOAT_CODES, "exact"])
@pytest.mark.parametrize("shape", [(301, 17), (9, 1500), (130, 400)])
def test_slabs_from_memory_and_from_files(pool, monkeypatch, tmp_path, code, shape):
    monkeypatch.setattr(encoding, "_SLAB_BYTES", 2**17)
    monkeypatch.setattr(slabs, "_STRIP_BYTES", 2**13)
    A, x = (normal(shape) * 99).astype(int if code == "exact" else float), np.arange(shape[1])
    np.save(tmp_path / "c.npy", A)
    np.save(tmp_path / "f.npy", np.asfortranarray(A))
    A.flags.writeable = False
    for source in (A, tmp_path / "c.npy", str(tmp_path / "f.npy")):
        seen = []
        with CodedMatrix(pool, source, code=code, adjoint=True, progress=seen.append) as coded:
            with silent(pool, [1]):
                assert_product(coded @ x, A, x)
                assert_product(coded.T @ A[:, 0], A.T, A[:, 0])
            assert seen == sorted(seen)
            assert seen[-1] == 1


def test_a_sparse_matrix_stays_sparse(pool):
    A = scipy.sparse.diags_array([1.0, -2.0, 3.0], offsets=[-1, 0, 5], shape=(10**6, 10**6))
    x = normal(10**6)
    with CodedMatrix(pool, A) as coded, silent(pool, [2]):
        np.testing.assert_allclose(coded @ x, A @ x, atol=1e-12)
    with pytest.raises(ValueError, match="GiB of memory"):
        CodedMatrix(pool, A, code="mds")


def test_duplicates_in_a_sparse_matrix_add_up(pool):
    A = scipy.sparse.coo_array((np.array([100, 100], np.int8), ([0, 0], [1, 1])), shape=(2, 2))
    B = scipy.sparse.csr_array(([1e9, -1e9, 1.0], [0, 0, 1], [0, 3, 3]), shape=(2, 2))
    with silent(pool, [0]):
        assert (CodedMatrix(pool, A) @ [0, 1]).tolist() == [200, 0]
        np.testing.assert_allclose(CodedMatrix(pool, B, code="mds") @ [5, 1], [1, 0], rtol=1e-12)
    assert B.nnz == 3


def test_the_linear_operator_interface(pool):
    A, X = normal((12, 5), complex), normal((5, 4))
    coded = CodedMatrix(pool, A, adjoint=True)
    before = rounds(pool)
    first = coded.matmat(X)
    assert rounds(pool) == before + 1
    for got, expected in [
        (coded.matvec(X[:, 0]), A @ X[:, 0]),
        (coded @ scipy.sparse.csr_array(X), A @ X),
        ((2 * coded + coded) @ X, 3 * A @ X),
        (coded.H @ coded @ X, A.conj().T @ A @ X),
        (A[:, 0] @ coded, A[:, 0] @ A),
        (coded.rmatmat(A), A.conj().T @ A),
        (first, A @ X),
    ]:
        np.testing.assert_allclose(got, expected)


def test_no_adjoint_unless_asked(pool):
    coded = CodedMatrix(pool, np.eye(3))
    for use in (lambda: coded.T, lambda: coded.H, lambda: linalg.lsqr(coded, np.ones(3))):
        with pytest.raises(NotImplementedError, match="adjoint=True"):
            use()


def test_scipy_solvers(pool):
    B = normal((60, 40))
    S, b = B.T @ B + 20 * np.eye(40), normal(40)
    square, tall = (
        CodedMatrix(pool, S, stragglers=2),
        CodedMatrix(pool, B, adjoint=True, stragglers=2),
    )
    with silent(pool, [0, 3]):
        for solver in (linalg.cg, linalg.gmres):
            np.testing.assert_allclose(solver(square, b, rtol=1e-12)[0], np.linalg.solve(S, b))
        np.testing.assert_allclose(linalg.eigsh(square, 3, v0=b)[0], np.linalg.eigvalsh(S)[-3:])
        values = np.sort(linalg.svds(tall, 3, v0=b)[1])
        np.testing.assert_allclose(values, np.linalg.svd(B)[1][2::-1])


@pytest.mark.parametrize("form", [lambda A: A, dense])
def test_lsqr_reaches_the_known_residual(pool, data, form):
    A, b = (mmread(data / f"matrices/converted/well1850{end}.mtx") for end in ("", "_b"))
    with CodedMatrix(pool, form(A), stragglers=2, adjoint=True) as coded, silent(pool, [1, 2]):
        x = linalg.lsqr(coded, b, atol=1e-12, btol=1e-12)[0]
    assert np.linalg.norm(A @ x - b[:, 0]) == pytest.approx(1.2781393464, abs=1e-10)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"A": [[1, 2], [3, np.nan]]}, ValueError, "NaN or infinity, first in row 1"),
        ({"A": [[1j * np.inf]], "code": "uncoded"}, ValueError, "NaN or infinity"),
        ({"A": scipy.sparse.csr_array([[0, 0], [0, np.inf]])}, ValueError, "row 1"),
        ({"A": np.ones(3)}, ValueError, "2 dimensions"),
        ({"A": [["a"]]}, TypeError, "dtype"),
        ({"A": np.ma.masked_equal(np.eye(2), 1)}, ValueError, "masked"),
        ({"A": "absent.npy"}, FileNotFoundError, "absent.npy"),
        ({"stragglers": 7}, ValueError, "less than the 7 workers"),
        ({"stragglers": -1}, ValueError, "at least 0"),
        ({"stragglers": 1.5}, TypeError, "integer"),
        ({"code": "turbo"}, ValueError, "unknown code 'turbo'"),
        ({"code": "exact"}, TypeError, "needs integers"),
        ({"pieces": 0}, ValueError, "at least 1"),
        ({"pieces": 10**9}, ValueError, "at most 1024"),
        ({"errors": 3}, ValueError, "at least 8 workers"),
        ({"errors": 1, "code": "mds"}, ValueError, "cannot correct"),
        ({"slow_nodes": 1}, ValueError, "1 host"),
        ({"pool": None}, TypeError, "pool"),
    ],
)
def test_bad_arguments_send_nothing(pool, arguments, error, message):
    settle(pool)
    before = pool.report().to_dict()["bytes_sent"]
    with pytest.raises(error, match=message):
        CodedMatrix(**{"pool": pool, "A": np.eye(3), **arguments})
    assert pool.report().to_dict()["bytes_sent"] == before


def test_bad_vectors_and_a_closed_matrix(pool):
    with CodedMatrix(pool, np.eye(3)) as coded:
        for x, message in [
            ([1, 2], "shape"),
            ([1, np.nan, 1], "NaN"),
            (np.full((3, 2), np.inf), "NaN"),
        ]:
            with pytest.raises(ValueError, match=message):
                coded @ x
        with pytest.raises(TypeError, match="dtype"):
            coded @ ["a", "b", "c"]
        with pytest.raises(TypeError, match="cannot leave"):
            pickle.dumps(coded)
        np.testing.assert_allclose(coded @ [1, 2, 3], [1, 2, 3])
    with pytest.raises(ValueError, match="closed"):
        coded @ [1, 2, 3]


def test_uncoded_waits_for_everyone():
    with LocalPool(3, timeout=1, emulate=[0, np.inf, 0]) as pool:
        with pytest.raises(RoundTimeout, match=r"worker 1 \(rank 2") as caught:
            CodedMatrix(pool, np.eye(3), code="uncoded", stragglers=5) @ np.ones(3)
        assert caught.value.workers == [1]


def test_closed_and_forgotten_matrices_free_their_memory():
    A = np.ones((4000, 2500))
    with LocalPool(2) as pool:
        pids = worker_pids(pool)
        before = resident(pids)
        for number in range(6):
            coded = CodedMatrix(pool, A, code="uncoded")
            assert (resident(pids) - before > 30).all()
            if number % 2:
                coded.close()
            del coded
            gc.collect()
        worker_pids(pool)
        assert (resident(pids) - before < 20).all()
