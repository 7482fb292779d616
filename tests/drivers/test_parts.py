"""Matrices that the workers load in parts."""

import os
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from support import assert_product, column, frozen, normal, settle, silent, until, worker_pids

import codedla
from codedla import CodedMatrix, WorkerError
from codedla.drivers.matrix.parallel import product as parallel_product
from codedla.drivers.matrix.parts import coded_product

KINDS = {"dense": np.asarray, "sparse": scipy.sparse.coo_array, "operator": aslinearoperator}
HEIGHTS = {"uneven": [3, 0, 40, 1, 17, 0, 9, 2, 2, 30], "few": [25, 6], "even": [4] * 14}


def matrix(rows, columns=12, dtype="d"):
    A = normal((rows, columns), dtype) * np.logspace(-6, 6, rows, dtype="f")[:, None]
    return A * (normal(A.shape, seed=1) > 0)


def from_parts(pool, A, heights, kinds, **options):
    root, starts, makers = os.getpid(), np.cumsum([0, *heights]), [KINDS[k] for k in kinds]

    def load(i):
        assert os.getpid() != root
        return makers[i % len(makers)](A[starts[i] : starts[i + 1]])

    return CodedMatrix.from_parts(pool, range(len(heights)), load, **options)


def code_of(coded):
    return coded._products[0]._name


@pytest.fixture(scope="module")
def small_pool():
    with codedla.LocalPool(3, timeout=60) as pool:
        yield pool


@pytest.mark.parametrize(("heights", "dtype"), [("uneven", "d"), ("few", "F"), ("even", "f")])
@pytest.mark.parametrize(
    ("kinds", "code", "chosen"),
    [
        (["dense"], "auto", "mds"),
        (["dense"], "repetition", "repetition"),
        (["sparse"], "auto", "repetition"),
        (["sparse"], "rs", "rs"),
        (["operator"], "auto", "repetition"),
        (["dense", "sparse"], "auto", "repetition"),
        (["sparse", "operator", "dense"], "auto", "repetition"),
    ],
)
def test_products(pool, kinds, code, chosen, heights, dtype):
    A = matrix(sum(HEIGHTS[heights]), dtype=dtype)
    x, X, z = normal(12, dtype), normal((12, 3), "D"), normal(len(A), dtype)
    options = {"code": code, "stragglers": 2, "adjoint": "operator" not in kinds, "check": "always"}
    with from_parts(pool, A, HEIGHTS[heights], kinds, **options) as coded, silent(pool, [0, 4]):
        assert (coded.shape, coded.dtype, code_of(coded)) == (A.shape, A.dtype, chosen)
        for vector in (x, x, x, X, X):  # the later ones go by a plan
            assert_product(y := coded @ vector, A, vector)
            assert y.dtype == np.result_type(A, vector)
        assert_product(coded.H @ z, A.conj().T, z)


@pytest.mark.parametrize("kind", [*KINDS, "function"])
def test_set_up_waits_for_no_frozen_worker(small_pool, kind):
    A, x, pids = matrix(104), normal(12), worker_pids(small_pool)
    with frozen(pids[1:2]):
        if kind == "function":
            rows = scipy.sparse.csr_array(A)
            coded = CodedMatrix(small_pool, lambda a, b: rows[a:b], shape=A.shape)
        else:
            coded = from_parts(small_pool, A, HEIGHTS["uneven"], [kind])
        if kind != "operator":
            A[::9] = 1
            coded.update_rows(slice(None, None, 9), A[0])
        assert_product(coded @ x, A, x)
    with coded:
        before = column(small_pool, "used_pieces")[1]

        def it_serves():
            assert_product(coded @ x, A, x)
            return column(small_pool, "used_pieces")[1] > before

        until(it_serves)
        with frozen(pids[:1]):
            assert_product(coded @ x, A, x)


def test_a_load_that_is_stuck_on_one_worker_is_not_waited_for(small_pool, tmp_path):
    victim = worker_pids(small_pool)[2]

    def load(i):
        until(lambda: os.getpid() != victim or (tmp_path / "go").exists())
        return scipy.sparse.eye_array(2, 12, k=2 * i)

    with CodedMatrix.from_parts(small_pool, range(6), load) as coded:
        product = coded @ np.arange(12)
        (tmp_path / "go").touch()
    assert product.tolist() == list(range(12))


def test_dense_parts_are_dealt_in_many_turns(pool, monkeypatch):
    monkeypatch.setattr(parallel_product, "_SLAB_BYTES", 2**11)
    monkeypatch.setattr(parallel_product, "_LETTER_BYTES", 1)
    monkeypatch.setattr(coded_product, "_TURN_ENTRIES", 100)
    A, x, z = matrix(sum(heights := 3 * HEIGHTS["uneven"])), normal(12), normal(312)
    with from_parts(pool, A, heights, ["dense"], adjoint=True) as coded, silent(pool, [3]):
        assert_product(coded @ x, A, x)
        assert_product(coded.T @ z, A.T, z)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_wrong_replies_and_rows_near_the_ends_of_the_range(pool, kind):
    A, x, powers = normal((31, 12)), normal(12), np.linspace(-1000, 1000, 31).astype(int)
    extreme = np.ldexp(A, powers[:, None])
    with from_parts(pool, extreme, HEIGHTS["few"], [kind], errors=1) as coded, silent(pool, [3]):
        assert_product(np.ldexp(coded @ x, -powers), A, x)


def test_parts_without_rows_have_no_say(pool):
    parts = [[], np.ones((2, 3), "f"), np.empty((0, 9), complex)]
    with CodedMatrix.from_parts(pool, parts, lambda part: part) as coded:
        assert (coded.shape, coded.dtype) == ((2, 3), "f")
    with CodedMatrix.from_parts(pool, parts[2:], lambda part: part, adjoint=True) as coded:
        assert (coded @ np.ones(9)).shape == (0,)
        assert (coded.T @ np.ones(0)).tolist() == [0] * 9


def test_even_parts_are_loaded_only_by_their_holders(pool, tmp_path):
    def load(i):
        with open(tmp_path / "log", "a") as log:
            print(i, file=log)
        return scipy.sparse.eye_array(5, 70, k=5 * i)

    with CodedMatrix.from_parts(pool, range(14), load, stragglers=2) as coded:
        assert (coded @ np.arange(70)).tolist() == list(range(70))
    assert max(Counter((tmp_path / "log").read_text().split()).values()) <= 3


def test_the_root_gets_only_summaries(pool):
    settle(pool)
    before = pool.report().to_dict()
    load = lambda i: scipy.sparse.csr_array(normal((100, 300), seed=i))  # noqa: E731
    with CodedMatrix.from_parts(pool, range(7), load) as coded:
        after = pool.report().to_dict()
    moved = sum(after[key] - before[key] for key in ("bytes_sent", "bytes_received"))
    assert moved < 0.1 * 8 * np.prod(coded.shape)


def test_a_function_of_sparse_rows_stays_sparse(pool):
    size = 200_000

    def rows(start, stop):
        return scipy.sparse.eye_array(stop - start, size, k=start + 1, dtype=int)

    x = normal(size)
    with CodedMatrix(pool, rows, shape=(size, size), adjoint=True) as coded, silent(pool, [2]):
        assert (coded @ x == np.append(x[1:], 0)).all()
        assert (coded.T @ x == np.append(0, x[:-1])).all()


def test_an_operator_may_be_careless(pool):
    def load(scale):
        out = np.empty(4)

        def matvec(x):  # takes no columns, writes to its input, and reuses its result
            x *= scale * np.arange(4)
            out[:] = x
            return out

        return LinearOperator((4, 4), matvec, dtype=float)

    A, X = np.vstack([k * np.diag(np.arange(4.0)) for k in range(1, 21)]), normal((4, 2), "D")
    with CodedMatrix.from_parts(pool, range(1, 21), load) as coded:
        for _ in range(3):
            assert_product(coded @ X, A, X)
        with pytest.raises(NotImplementedError, match="adjoint"):
            coded.T @ np.ones(80)
    with pytest.raises(ValueError, match="the operator of part 0 has no rmatvec"):
        CodedMatrix.from_parts(pool, [1], load, adjoint=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_load_that_reuses_its_array(small_pool, kind):
    room, make = np.empty((2, 3)), KINDS[kind]

    def load(i):
        room[:] = i
        return make(room)

    if kind == "operator":
        with pytest.raises(WorkerError, match=r"operator of part \d+ no longer gives the same"):
            CodedMatrix.from_parts(small_pool, range(12), load)
        return
    for code in ("mds", "repetition"):
        with CodedMatrix.from_parts(small_pool, range(12), load, code=code) as coded:
            np.testing.assert_allclose(coded @ [1, 0, 0], np.arange(24) // 2, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_parts_are_named(small_pool, kind):
    make = KINDS[kind]

    def build(odd, **options):
        def load(name):
            return make(odd() if name == "c" else np.ones((2, 3)))

        return CodedMatrix.from_parts(small_pool, list("abcd"), load, **options)

    with pytest.raises(ValueError, match=r"part 2 \('c'\) has 4 columns, but part 0 \('a'\) has 3"):
        build(lambda: np.ones((2, 4)))
    with pytest.raises(WorkerError, match=r"part 2 \('c'\) could not be loaded: ZeroDivisionError"):
        build(lambda: 1 / 0)
    with pytest.raises(ValueError, match=r"part 2 \('c'\) (holds|gives) NaN"):
        build(lambda: np.array([[1, 1, 1], [1, np.inf, 1]]))
    with pytest.raises(WorkerError, match=r"part \d gave different data"):
        CodedMatrix.from_parts(small_pool, range(3), lambda _: make(np.full((2, 3), os.getpid())))


def test_labels_are_compared(small_pool):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(ValueError, match="part 1 and those before it differ in their labels"):
        CodedMatrix.from_parts(small_pool, [table, table[["b", "a"]]], lambda part: part)
    with (
        CodedMatrix.from_parts(small_pool, [table, table], lambda part: part) as coded,
        pytest.raises(ValueError, match="differ in their labels"),
    ):
        coded @ pandas.Series({"b": 1.0, "a": 2.0})


def test_bad_arguments(small_pool):
    def build(part, **options):
        return CodedMatrix.from_parts(small_pool, [np.eye(2), part], lambda p: p, **options)

    operator = aslinearoperator(np.eye(2))
    with pytest.raises(ValueError, match="part 1 is an operator, which code='mds' cannot combine"):
        build(operator, code="mds")
    with pytest.raises(ValueError, match="part 1 is an operator, and errors="):
        build(operator, errors=1, stragglers=0)
    with pytest.raises(ValueError, match="needs the whole matrix"):
        build(np.eye(2), code="exact")
    with pytest.raises(WorkerError, match=r"part 1 could not be loaded.* 2 dimensions"):
        build(np.ones(2))
    with pytest.raises(WorkerError, match=r"part 1 could not be loaded.* returned None"):
        build(None)
    with pytest.raises(ValueError, match="parts is empty"):
        CodedMatrix.from_parts(small_pool, [], np.load)
    with pytest.raises(TypeError, match="load must be a function"):
        CodedMatrix.from_parts(small_pool, [1], None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_resize_loads_again(small_pool, tmp_path, monkeypatch, kind):
    A, x, make = matrix(12), normal(12), KINDS[kind]
    names = [f"{i}.npy" for i in range(4)]
    monkeypatch.chdir(tmp_path)
    for name, rows in zip(names, np.split(A, 4), strict=True):
        np.save(name, rows)
    with CodedMatrix.from_parts(small_pool, names, lambda name: make(np.load(name))) as coded:
        small_pool.resize(2)
        assert_product(coded @ x, A, x)
        np.save("3.npy", 2 * A[9:])
        with pytest.raises(WorkerError, match=r"part 3 \('3.npy'\) gave different data"):
            small_pool.resize(3)
        assert_product(coded @ x, A, x)
    small_pool.resize(3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sparse", {"adjoint": True}),
        ("sparse", {"errors": 1}),
        ("dense", {"code": "repetition"}),
    ],
    ids=str,
)
def test_rows_change_in_place(pool, kind, options):
    A, new, x = matrix(104), matrix(9)[::-1], normal(12)
    with from_parts(pool, A, HEIGHTS["uneven"], [kind], check="always", **options) as coded:
        product = coded._products[0]
        with silent(pool, [1]):
            assert_product(coded @ x, A, x)
            coded.update_rows([0, 50, 51, 103], scipy.sparse.csr_array(new[:4]))
            A[[0, 50, 51, 103]] = new[:4]
            coded.update_rows(slice(40, 70), 3 * A[40:70])
            A[40:70] *= 3
            coded.append_rows(new[4:])
            A = np.vstack([A, new[4:]])
            np.testing.assert_allclose(coded.diagonal(), A.diagonal(), atol=1e-14)
        for workers in ([], [], [], [0], [6]):
            with silent(pool, workers):
                assert_product(coded @ x, A, x)
        if "adjoint" in options:
            assert_product(coded.T @ A[:, 0], A.T, A[:, 0])
        assert coded._products == [product]


def test_a_symmetric_operator_has_no_entries_to_read_or_change(pool):
    A, x = matrix(12) + matrix(12).T, normal(12)
    with pytest.raises(ValueError, match="square"):
        from_parts(pool, A, [5, 6], ["operator"], symmetric=True)
    with from_parts(pool, A, [5, 7], ["sparse", "operator"], symmetric=True) as coded:
        for call in (coded.diagonal, lambda: coded.update_rows(0, A[0])):
            with pytest.raises(TypeError, match="matrix-free matrix: part 1 is an operator"):
                call()
        assert_product(coded.T @ x, A, x)
