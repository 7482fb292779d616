"""Replacing and appending rows, reading them back, and pieces that follow unequal shares."""

import dataclasses
import os
import signal
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from support import (
    FLOAT_CODES,
    assert_product,
    column,
    counting_plans,
    frozen,
    moved,
    normal,
    silent,
    worker_pids,
)

import codedla
from codedla import CodedMatrix
from codedla.drivers.matrix.dense import patches, product, striped
from codedla.drivers.matrix.stored import Stored


@pytest.fixture(scope="module")
def five():
    with codedla.LocalPool(5, timeout=60, grace=0.2) as pool:
        yield pool


@pytest.fixture(scope="module")
def pids(five):
    return worker_pids(five)


def assert_holds(pool, coded, A, absent=((), (0,), (3,))):
    """It is this matrix, whoever answers. A failed check would warn, and so fail too."""
    assert coded.shape == A.shape
    x = np.arange(1, A.shape[1] + 1)
    for workers in absent:
        with silent(pool, workers):
            assert_product(coded @ x, A, x)


def graded(shape, dtype=float, seed=0):
    scales = 10.0 ** np.random.default_rng(seed).integers(-12, 12, (shape[0], 1))
    return (normal(shape, dtype, seed) * scales).astype(dtype)


def with_shares(pool, A, shares, **options):
    plan = CodedMatrix._plan

    def shared(self, hosts):
        return dataclasses.replace(plan(self, hosts), shares=shares)

    with mock.patch.object(CodedMatrix, "_plan", shared):
        return CodedMatrix(pool, A, check="always", **options)


IN_PLACE = [
    *({"code": code} for code in FLOAT_CODES),
    {"pieces": 1},
    {"pieces": 7},
    {"errors": 1},
    {"code": "repetition", "errors": 1},
]


@pytest.mark.parametrize("options", IN_PLACE, ids=str)
@pytest.mark.parametrize("dtype", [float, np.complex64])
def test_dense_rows_change_in_place(five, monkeypatch, options, dtype):
    monkeypatch.setattr(patches, "_LONG_ROW", 9)
    monkeypatch.setattr(product, "_BATCH_ENTRIES", 9 * 20)
    monkeypatch.setattr(striped, "_SLAB_ENTRIES", 9 * 20)
    A, random = graded((53, 9), dtype), np.random.default_rng(0)
    wrong = column(five, "wrong_rounds")
    with CodedMatrix(five, A, check="always", **options) as coded:
        first, A = coded._products[0], A.copy()
        for seed, count in enumerate([1, 40, 3], 1):
            index, rows = random.permutation(len(A))[:count], graded((count, 9), dtype, seed)
            rows[1:2] = 0
            A[index] = rows
            coded.update_rows(index, rows)
            assert_holds(five, coded, A, [(seed,)])
            A = np.vstack([A, rows[::-1]])
            coded.append_rows(rows[::-1])
            assert_holds(five, coded, A, [(), (seed - 1,)])
        assert coded._products == [first]
        assert_product(first.read_rows(np.arange(len(A))), A, np.eye(9))
        assert (np.abs(coded.diagonal() - A.diagonal()) <= 1e-6 * np.abs(A[:9]).max(1)).all()
    assert (column(five, "wrong_rounds") == wrong).all()


@pytest.mark.parametrize(
    "kind", ["exact", "short-dot", "adjoint", "sparse", "filled", "file", "function", "empty"]
)
def test_every_kind_of_matrix_can_be_edited(five, tmp_path, kind):
    A = (normal((0 if kind == "empty" else 23, 6)) * 3).astype(np.int8)
    np.save(path := tmp_path / "A.npy", A)
    given = A.copy()
    source, options = {
        "adjoint": (given, {"adjoint": True}),
        "sparse": (scipy.sparse.coo_array(A), {}),
        "filled": (scipy.sparse.csr_array(A), {"code": "mds"}),
        "file": (path, {}),
        "function": (lambda start, stop: given[start:stop], {"shape": A.shape}),
        "empty": (given, {}),
    }.get(kind, (given, {"code": kind}))
    with CodedMatrix(five, source, **options) as coded:
        assert np.allclose(coded.diagonal(), A.diagonal())
        coded.append_rows(scipy.sparse.csr_matrix(1000 * np.eye(3, 6, dtype=int)))
        coded.update_rows([1, -1], np.full((2, 6), 700))
        assert np.array_equal(given, A)
        A = np.vstack([A, 1000 * np.eye(3, 6)])
        A[[1, -1]] = 700
        assert_holds(five, coded, A)
        assert np.allclose(coded.diagonal(), A.diagonal())
        assert coded.diagonal().dtype == coded.dtype == (int if kind == "exact" else float)
        if kind == "adjoint":
            assert_product(coded.T @ A[:, 0], A.T, A[:, 0])


@pytest.mark.parametrize("sparse", [False, True])
def test_indexes_are_numpys(five, sparse):
    A = normal((12, 4))
    indexes = [3, np.int8(-12), [5, -1, 5, 11], slice(None, None, -5), A[:, 0] > 0, [], range(2)]
    with CodedMatrix(five, scipy.sparse.csr_array(A) if sparse else A.copy()) as coded:
        for seed, index in enumerate(indexes):
            for rows in (normal(4, seed=seed), normal(A[index].shape, seed=seed) > 0):
                A[index] = rows
                coded.update_rows(index, rows)
                assert_holds(five, coded, A, [(2,)])


@pytest.mark.parametrize(
    ("index", "rows", "error", "message"),
    [
        ([0, 6], np.ones((2, 3)), IndexError, "index 6 is out of range"),
        (-7, np.ones(3), IndexError, "index -7 is out of range"),
        (np.uint64([2**64 - 1]), np.ones(3), IndexError, "out of range"),
        ([True, False], np.ones(3), IndexError, "mask has shape"),
        (True, np.ones(3), IndexError, "mask has shape"),
        ([1.0], np.ones(3), IndexError, "must be integers"),
        ([[1]], np.ones(3), IndexError, "one dimension"),
        ((1, 2), np.ones(3), TypeError, "tuple"),
        ([0, 1, 2], np.ones((2, 3)), ValueError, "names 3 rows, but rows has 2"),
        ([0, 1], np.ones((2, 1)), ValueError, r"must be \(3,\) or \(count, 3\)"),
        (0, 1.0, ValueError, "rows has shape"),
        ([0, 1], [[1, 2, 3], [4, np.nan, 6]], ValueError, "NaN or infinity, first in row 1"),
        (0, [1e300, 0, 0], ValueError, "as float32, holds NaN or infinity"),
        (0, scipy.sparse.csr_array([[0, np.inf, 0]]), ValueError, "infinity"),
        (0, [1j, 0, 0], TypeError, "the matrix holds real numbers"),
        (0, ["a", "b", "c"], TypeError, "dtype"),
    ],
)
def test_bad_input_changes_nothing(five, index, rows, error, message):
    A = normal((6, 3), "f")
    with CodedMatrix(five, A) as coded:
        with pytest.raises(error, match=message):
            coded.update_rows(index, rows)
        if error is not IndexError and not message.startswith(("tuple", "names")):
            with pytest.raises(error, match=message):
                coded.append_rows(rows)
        assert_holds(five, coded, A, [(0,)])
    with pytest.raises(ValueError, match="closed"):
        coded.update_rows(0, A[0])


def test_an_exact_matrix_takes_only_its_integers(five):
    with CodedMatrix(five, np.eye(2, dtype=np.uint8), code="exact") as coded:
        with pytest.raises(TypeError, match="the matrix holds integers"):
            coded.append_rows([0.5, 1])
        with pytest.raises(ValueError, match="too large for int64"):
            coded.append_rows(np.uint64([2**63, 1]))
        coded.update_rows(0, [-(2**60) - 1, 0])
        assert (coded @ [1, 1]).tolist() == [-(2**60) - 1, 1]


def test_columns_in_another_order_are_refused(five):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(normal((4, 2)), columns=["a", "b"])
    with CodedMatrix(five, table) as coded:
        for rows in (table[["b", "a"]], table.iloc[0][::-1]):
            with pytest.raises(ValueError, match="its new rows differ in their labels"):
                coded.append_rows(rows)
        coded.append_rows(table)
        assert_holds(five, coded, np.vstack([table, table]))


@pytest.mark.parametrize("code", ["mds", "repetition"])
def test_rows_near_the_ends_of_the_range(five, code):
    A, x = normal((20, 5)), normal(5)
    scales = np.ones(20)
    with CodedMatrix(five, A, code=code, check="always") as coded:
        for row, scale in [(2, 1e300), (7, 1e-305), (2, 1.0), (8, 1e-200)]:
            scales[row] = scale
            coded.update_rows(row, A[row] * scale)
            for workers in [(), (0,), (1,)]:
                with silent(five, workers):
                    assert_product(coded @ x / scales, A, x)


def test_planned_rounds_follow_any_number_of_edits(five, pids):
    A = normal((30, 4))
    with CodedMatrix(five, A.copy(), check="always") as coded:
        for step in range(8):
            A = np.vstack([A, graded((3, 4), seed=step)])
            A[step] *= 1e9
            coded.append_rows(A[-3:])
            coded.update_rows(step, A[step])
            with frozen(pids[: step % 2]), counting_plans() as counts:
                for _ in range(500):
                    assert_holds(five, coded, A, [()])
                    if counts["launched"] > 1:
                        break
            assert counts["launched"] > 1


def test_an_edit_moves_little_more_than_its_rows(five):
    A = normal((2000, 200))
    with CodedMatrix(five, A) as coded:
        edits = [lambda: coded.update_rows([5, 1500], A[:2]), lambda: coded.append_rows(A[:2])]
        costs = [moved(five, edit) for edit in edits]
    assert max(costs) < A.nbytes / 20


@pytest.mark.parametrize("columns", [4, 600])
def test_an_update_that_comes_twice_counts_once(five, columns):
    A = normal((30, columns))
    with CodedMatrix(five, A.copy(), check="always") as coded:
        crew = coded._products[0]._crew
        store = crew.store
        crew.store = lambda batches, *rest, **more: store([*batches] * 2, *rest, **more)
        coded.append_rows(A[:9])
        coded.update_rows([0, 33], A[4:6])
        A = np.vstack([A, A[:9]])
        A[[0, 33]] = A[4:6]
        assert_holds(five, coded, A)


def test_a_worn_stripe_is_rewritten(five, monkeypatch):
    monkeypatch.setattr(product, "_MOST_SHIFTS", 3)
    A = normal((20, 4))
    with CodedMatrix(five, A.copy()) as coded:
        for step in range(9):
            A[[0, 1 + step]] = graded((2, 4), seed=step)
            coded.update_rows([0, 1 + step], A[[0, 1 + step]])
            assert coded._products[0]._shifts[0, 0] <= 4
        assert_holds(five, coded, A)


def test_decoded_rows_leave_no_rounding_to_amplify(five, pids):
    A = normal((3, 4))
    with CodedMatrix(five, A.copy(), stragglers=2, pieces=1, adapt=False) as coded:
        for step in range(12):
            A[row := step % 3] = graded((1, 4), seed=step)
            with frozen([pids[row], pids[(row + 1 + step % 2) % 3]]):
                coded.update_rows(row, A[row])
        assert not coded._products[0]._shifts.any()
        assert_holds(five, coded, A, [(0, 1), (1, 2), (0, 2)])


def test_a_corrupt_old_row_does_not_spread(five):
    def flip(block):
        block.pieces[0][0, 1] += 1
        return block

    A = normal((30, 4))
    with CodedMatrix(five, A.copy(), check="always") as coded:
        coded.update_rows(20, A[20])  # so that the source is of no more use
        coded._products[0]._crew.store([{0: flip}])
        A[0] = 3
        with pytest.warns(RuntimeWarning, match="worker 0 .* gave wrong results"):
            coded.update_rows(0, A[0])
        assert_holds(five, coded, A)


def test_an_operator_from_before_an_append_is_loud(five):
    A = normal((7, 3))
    with CodedMatrix(five, A, adjoint=True, code="short-dot") as coded:
        transpose = coded.T
        coded.update_rows(0, [1, 2, 3])
        assert np.allclose(transpose @ np.eye(7)[0], [1, 2, 3])
        coded.append_rows([4, 5, 6])
        for x in (np.ones(7), np.ones((7, 2))):
            with pytest.raises(ValueError, match="now has 8 rows"):
                transpose @ x
        assert np.allclose(coded.T @ np.eye(8)[7], [4, 5, 6])


def test_a_failed_set_up_leaves_the_old_matrix(five):
    A = normal((7, 3))
    with CodedMatrix(five, A, adjoint=True) as coded:
        with (
            mock.patch.object(product.DenseProduct, "_batches", side_effect=MemoryError),
            pytest.raises(MemoryError),
        ):
            coded.append_rows(A)
        assert_holds(five, coded, A)


@pytest.mark.parametrize("code", FLOAT_CODES)
def test_rows_and_the_diagonal_are_read_without_a_frozen_worker(five, pids, code):
    A, index = graded((31, 12)), np.array([0, 7, 8, 30])
    A[8] = 0
    with CodedMatrix(five, A, code=code) as coded, frozen(pids[1:2]):
        assert_product(coded._products[0].read_rows(index), A[index], np.eye(12))
        assert (np.abs(coded.diagonal() - A.diagonal()) <= 1e-10 * np.abs(A[:12]).max(1)).all()


def test_a_frozen_worker_gets_its_edits_later(five, pids):
    A, rows = normal((60, 3000)), normal((20, 3000), seed=1)
    with CodedMatrix(five, A.copy(), check="always", adapt=False) as coded:
        with frozen(pids[2:3]):
            for first in (0, 20, 30):
                coded.update_rows(slice(first, first + 20), rows)
                coded.append_rows(rows)
                A = np.vstack([A, rows])
                A[first : first + 20] = rows
                rows *= -3
            assert_holds(five, coded, A, [()])
        assert_holds(five, coded, A, [(0,), (1,), (3,), (4,)])


def test_a_matrix_too_large_for_the_root_is_not_read_back(five, monkeypatch):
    A = normal((30, 4))
    with CodedMatrix(five, A) as coded:
        coded.update_rows(0, A[0])
        monkeypatch.setattr(striped.limits, "memory", lambda: (A.nbytes, "the limit"))
        with pytest.raises(ValueError, match="reading the matrix back"):
            five.resize(4)
        assert_holds(five, coded, A)


def test_an_edit_that_is_cut_short_closes_the_matrix(five):
    with CodedMatrix(five, np.eye(5)) as coded:
        coded._products[0]._crew.store = mock.Mock(side_effect=KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            coded.update_rows(0, np.ones(5))
        with pytest.raises(ValueError, match="closed"):
            coded @ np.ones(5)


def test_edits_outlive_a_dead_worker_and_a_resize(monkeypatch):
    monkeypatch.setattr(Stored, "_columns", None)  # the slow way to read
    A = graded((40, 6))
    with codedla.LocalPool(4, timeout=60, grace=0.2) as pool:
        pids, source = worker_pids(pool), A.copy()
        edited, changed = CodedMatrix(pool, A.copy()), CodedMatrix(pool, source)
        source[5] *= -1
        os.kill(pids[1], signal.SIGKILL)
        B = np.vstack([A, A[:7]])
        B[::3] = graded((16, 6), seed=1)
        edited.append_rows(A[:7])
        edited.update_rows(slice(None, None, 3), B[::3])
        assert_holds(pool, edited, B, [()])
        pool.resize(3)
        assert_holds(pool, edited, B, [(), (2,)])
        assert_holds(pool, changed, A, [(), (2,)])


def test_a_large_matrix_is_surveyed_while_it_is_sent(five, monkeypatch):
    monkeypatch.setattr(striped, "_LARGE_BYTES", 0)
    A, x = normal((20, 5)), normal(5)
    for scale in (1, 1e300):
        with CodedMatrix(five, A * scale, check="always") as coded, silent(five, [0]):
            assert_product(coded @ x / scale, A, x)
    A[7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity, first in row 7"):
        CodedMatrix(five, A)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("scale", [1, 1e200])
def test_any_change_to_the_source_is_noticed(five, order, scale):
    A = np.asarray(graded((20, 300)), order=order)
    A[3] *= scale
    first = A.copy()
    nudged, poisoned = A[3].copy(), A[3].copy()
    nudged[7] *= 1 + 1e-11
    poisoned[7] = np.nan
    with CodedMatrix(five, A) as coded:
        for row in (-A[3], np.roll(A[3], 1), nudged, poisoned):
            assert coded._intact()
            A[3] = row
            assert not coded._intact()
            A[3] = first[3]


@pytest.mark.parametrize("code", ["mds", "rs", "ldpc", "repetition"])
@pytest.mark.parametrize(("rows", "order"), [(203, "C"), (203, "F"), (3, "C")])
def test_plain_work_follows_the_shares(five, code, rows, order):
    shares = np.array([0.3, 1.7, 1.0, 0.05, 1.95])
    A = np.asarray(graded((rows, 70)), order=order)
    with with_shares(five, A, tuple(shares), code=code) as coded:
        held = coded._products[0]
        assert held.follows_shares
        owned = striped.owned_pieces(held._layout)
        for more in (0, 1, 100):
            coded.append_rows(A[:more])
            A = np.vstack([A, A[:more]])
            work = np.array([held._placement.counts[pieces].sum() for pieces in owned])
            assert (np.abs(work - shares * len(A) / 5) <= (2 if more else 1)).all()
            assert_holds(five, coded, A, [(), (0,), (4,)])
        costs = [share.cost * sum(share.heights[: share.own]) for share in held._shares]
        assert np.allclose(costs, shares, 0, 12 / len(A))
        A[::2] *= -3
        coded.update_rows(slice(None, None, 2), A[::2])
        assert_holds(five, coded, A, [(), (1,), (3,)])
        assert_product(held.read_rows(np.arange(len(A))), A, np.eye(70))


@pytest.mark.parametrize("options", [{"pieces": 1}, {"code": "polar"}, {"code": "exact"}], ids=str)
def test_some_layouts_keep_equal_shares(five, options):
    A = np.arange(60).reshape(20, 3)
    with with_shares(five, A, (0.5, 1.5, 1.0, 1.0, 1.0), **options) as coded:
        assert not coded._products[0].follows_shares
        assert_holds(five, coded, A)
