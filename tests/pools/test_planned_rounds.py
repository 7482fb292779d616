"""A round that recurs goes by a plan, and keeps every guarantee of an ordinary one."""

import os

import numpy as np
import pytest
import scipy.sparse
from support import assert_product, column, frozen, normal, worker_pids

import codedla
from codedla import CodedMatrix, CodedSum
from codedla._lateness import History, Usual, Watch
from codedla.pools.root.rounds import Rounds


@pytest.fixture(scope="module")
def five():
    with codedla.LocalPool(5, timeout=60) as pool:
        yield pool


@pytest.fixture
def planned(monkeypatch):
    """Calls a function until a round of it has gone wholly by a plan for so many workers."""
    sizes, count = [], Rounds._count_planned

    def spy(self, roster, plan, *rest):
        sizes.append(len(plan.shares))
        count(self, roster, plan, *rest)

    def repeat(call, workers=5):
        for _ in range(2000):
            sizes.clear()
            result = call()
            if sizes == [workers]:
                return result
        pytest.fail("no round was planned")

    monkeypatch.setattr(Rounds, "_count_planned", spy)
    return repeat


def checked(matrix, A, shape=(), dtype=float):
    """Return what multiplies by a new vector each time."""
    seeds = iter(range(10**6))

    def multiply():
        x = normal((A.shape[1], *shape), dtype, next(seeds))
        assert_product(y := matrix @ x, A, x)
        return y

    return multiply


@pytest.mark.parametrize("code", ["mds", "repetition", "uncoded"])
@pytest.mark.parametrize("kind", [np.float32, complex, "sparse"])
def test_products_of_every_form(five, planned, code, kind):
    A = normal((53, 17), float if kind == "sparse" else kind)
    given = scipy.sparse.csr_array(A) if kind == "sparse" else A
    with CodedMatrix(five, given, code=code, adjoint=True) as matrix:
        for shape, dtype in [((), np.float32), ((), float), ((3,), complex)]:
            planned(checked(matrix, A, shape, dtype))
        planned(checked(matrix.H, A.conj().T))


def test_a_result_is_not_rewritten_by_later_rounds(five, planned):
    A = normal((40, 9))
    with CodedMatrix(five, A) as matrix, CodedSum(five, np.multiply, range(10)) as f:
        kept = [planned(checked(matrix, A)), planned(lambda: f(np.ones(3)))]
        copies = [each.copy() for each in kept]
        planned(checked(matrix, A))
        planned(lambda: f(np.zeros(3)))
    for each, copy in zip(kept, copies, strict=True):
        np.testing.assert_array_equal(each, copy)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_frozen_worker_is_planned_around_and_taken_back(five, planned, dtype):
    A, pids = (normal((60, 20)) * np.logspace(-9, 9, 60)[:, None]).astype(dtype), worker_pids(five)
    with CodedMatrix(five, A, stragglers=2) as matrix:
        multiply = checked(matrix, A, dtype=dtype)
        planned(multiply)
        with frozen([pids[1]]):
            planned(multiply, 4)
            before = column(five, "late_rounds")[1]
            planned(multiply, 4)
            assert column(five, "late_rounds")[1] > before
            with frozen([pids[3]]):
                planned(multiply, 3)
        planned(multiply)


def test_a_sum_has_the_same_bits_with_any_plan(five, planned):
    parts, x, pids = list(normal((20, 7))), normal(7, seed=1), worker_pids(five)
    with CodedSum(five, lambda x, part: (x @ part, x * part), parts) as f:
        results = [f(x), planned(lambda: f(x))]
        with frozen([pids[2]]):
            results += [f(x), planned(lambda: f(x), 4)]
    assert results[0][0] == pytest.approx(x @ sum(parts))
    assert len({(loss, gradient.tobytes()) for loss, gradient in results}) == 1


def test_a_result_of_another_form_leaves_the_plan(five, planned):
    def func(x, part):
        return np.ones(int(x[0]), int if x[1] else float)

    with CodedSum(five, func, range(10)) as f:
        for length, whole in [(2, 0), (3, 0), (3, 1)]:
            x = np.array([length, whole])
            for total in (f(x), planned(lambda x=x: f(x))):
                assert total.tolist() == [10] * length
                assert total.dtype == (int if whole else float)


def test_an_error_in_a_planned_round_is_raised_once(five, planned):
    with CodedSum(five, lambda x, part: 1 / int(x[0]), range(10)) as f:
        planned(lambda: f(np.ones(1)))
        with pytest.raises(codedla.WorkerError, match="ZeroDivisionError"):
            f(np.zeros(1))
        assert planned(lambda: f(np.ones(1))) == 10


def test_overflow_in_a_planned_sum_is_loud(five, planned):
    with CodedSum(five, lambda x, part: x, range(5)) as f:
        planned(lambda: f(np.ones(1)))
        with pytest.warns(RuntimeWarning, match="overflow"):
            f(np.array([1e308]))


def test_a_planned_round_times_out(planned):
    A = normal((12, 3))
    with codedla.LocalPool(3, timeout=1) as pool:
        matrix, pids = CodedMatrix(pool, A, code="repetition"), worker_pids(pool)
        planned(checked(matrix, A), 3)
        with frozen(pids[:2]), pytest.raises(codedla.RoundTimeout, match=r"worker 0.*worker 1"):
            matrix @ np.ones(3)
        planned(checked(matrix, A), 3)


def test_a_worker_that_dies_is_planned_around(planned):
    A = normal((12, 3))
    with codedla.LocalPool(3, timeout=60) as pool, CodedMatrix(pool, A) as matrix:
        pids = worker_pids(pool)
        planned(checked(matrix, A), 3)
        os.kill(pids[0], 9)
        while not column(pool, "dead")[0]:
            planned(checked(matrix, A), 2)


def test_long_rounds_are_not_late_for_being_long():
    usual = Usual()
    usual.note(0.1)
    assert Watch(usual, crowded=False).late_after(0.098, done=1, working=7) > 0.11
    # One long round does not excuse the next.
    assert Watch(usual, crowded=False).late_after(0.001, done=7, working=1) < 0.01


def test_a_storm_needs_more_than_one_late_round_and_passes():
    history, seen = History(), []
    for late in [True, False, True, False, False, False]:
        history.note(1.0, late)
        seen.append(history.stormy)
    assert seen == [False, False, True, True, False, False]
