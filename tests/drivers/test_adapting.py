"""Between rounds, drivers leave out lost workers, take them back, and follow steady speeds."""

import contextlib
import os

import numpy as np
import pytest
import scipy.sparse
from support import assert_product, column, corrupt, frozen, normal, until, worker_pids

import codedla
from codedla import CodedMatrix, CodedSum, _balance
from codedla.codes.gradient import copies, moved
from codedla.codes.layout import Demand


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr("codedla.pools.root.keeper._LEAST_SECONDS", 0.2)
    monkeypatch.setattr("codedla.pools.root.keeper._SET_UPS", 0)


@pytest.fixture(scope="module")
def six():
    with codedla.LocalPool(6, timeout=20) as pool:
        yield pool


def count(pool, name="repairs"):
    return pool.report().to_dict()[name]


def job(pool, kind, **options):
    """Return a driver, and a call that checks one of its answers."""
    A, x = normal((96, 12)), normal(12)
    if kind == "sum":
        driver = CodedSum(pool, np.multiply, list(A), **options)
        first = driver(x)
        np.testing.assert_allclose(first, x * A.sum(axis=0))
        return driver, lambda: np.testing.assert_array_equal(driver(x), first)
    source = scipy.sparse.csr_array(A) if kind == "sparse" else A.copy()
    if kind == "function":
        driver = CodedMatrix(pool, lambda start, stop: A[start:stop], shape=A.shape, **options)
    else:
        driver = CodedMatrix(pool, source, **options)
        source *= 0
    return driver, lambda: assert_product(driver @ x, A, x)


def serve_until(driver, check, workers):
    until(lambda: (check(), driver._crews[0].addresses == workers)[1])


@pytest.mark.parametrize("kind", ["dense", "sparse", "function", "sum"])
def test_workers_are_lost_one_after_another_and_come_back(six, kind):
    pids, before = worker_pids(six), count(six)
    driver, check = job(six, kind)
    with driver:
        with contextlib.ExitStack() as freezes:
            for lost in range(3):
                freezes.enter_context(frozen([pids[lost]]))
                serve_until(driver, check, list(range(lost + 1, 6)))
            assert six.workers == 6
            assert count(six) >= before + 3
            with frozen(pids[3:4]):
                check()
        serve_until(driver, check, list(range(6)))
    assert "because workers were lost or came back" in str(six.report())


def test_the_dead_are_replaced_and_left_out_of_what_is_new():
    with codedla.LocalPool(5, timeout=20) as pool:
        pids, jobs = worker_pids(pool), [job(pool, "dense"), job(pool, "sum")]
        for lost in range(3):
            os.kill(pids[lost], 9)
            for driver, check in jobs:
                serve_until(driver, check, list(range(lost + 1, 5)))
        job(pool, "dense")[1]()


def test_new_drivers_and_a_resize_wait_for_no_lost_worker():
    with codedla.LocalPool(5, timeout=20, grace=1000) as pool:
        pids, (driver, check) = worker_pids(pool), job(pool, "dense")
        with frozen(pids[:1]):
            serve_until(driver, check, [1, 2, 3, 4])
            with frozen(pids[1:2]):
                serve_until(driver, check, [2, 3, 4])
                job(pool, "sum")[1]()
                pool.resize(3)
                check()


def test_a_faulty_worker_is_replaced(six):
    driver, check = job(six, "dense", check="always")
    corrupt(driver, [2], lambda result: result.fill(1))
    with pytest.warns(RuntimeWarning, match="worker 2"):
        serve_until(driver, check, [0, 1, 3, 4, 5])
    with frozen(worker_pids(six)[:1]):
        check()


def test_a_worker_that_missed_a_set_up_by_mail_joins(six):
    with frozen(worker_pids(six)[:1]):
        check = job(six, "function")[1]
        check()
    before = column(six, "used_pieces")[0]
    until(lambda: (check(), column(six, "used_pieces")[0] > before)[1])


@pytest.mark.parametrize("obstacle", ["sum's file", "matrix's file", "memory", "too few"])
def test_a_repair_that_cannot_be_made_changes_nothing(six, tmp_path, monkeypatch, caplog, obstacle):
    caplog.set_level("INFO", "codedla")
    np.save(path := tmp_path / "part.npy", np.ones((12, 12)))
    if obstacle == "matrix's file":
        driver = CodedMatrix(six, lambda start, stop: np.load(path)[start:stop], shape=(12, 12))
        call = driver.dot
    else:
        stragglers = 5 if obstacle == "too few" else 1
        call = driver = CodedSum(
            six, lambda x, part: part @ x / 6, [path] * 6, load=np.load, stragglers=stragglers
        )
    until(lambda: (call(np.ones(12)), not column(six, "joining").any())[1])
    if obstacle == "memory":
        monkeypatch.setattr("codedla.drivers.room._USABLE", 1e-6)
    elif obstacle != "too few":
        np.save(path, np.zeros((12, 12)))

    def refused():
        assert call(np.ones(12)) == pytest.approx([12] * 12)
        return " as it is: " in caplog.text

    with frozen(worker_pids(six)[:1]):
        until(refused)
        assert refused()
    assert len(driver._crews[0].addresses) == 6


def test_a_driver_that_does_not_adapt_stays(six):
    (fixed, check_fixed), (driver, check) = job(six, "dense", adapt=False), job(six, "dense")
    with frozen(worker_pids(six)[:1]):
        serve_until(driver, lambda: (check_fixed(), check()), [1, 2, 3, 4, 5])
        check_fixed()
    assert len(fixed._crews[0].addresses) == 6


@pytest.mark.parametrize("kind", ["sum", "dense"])
def test_shares_follow_steady_speeds(kind):
    with codedla.LocalPool(3, emulate=[0.01, 0.01, 0.02]) as pool:
        driver, check = job(pool, kind)
        until(lambda: (check(), driver._demand.shares and driver._demand.shares[2] < 0.75)[1])
        assert count(pool, "rebalances") > 0
        with frozen(worker_pids(pool)[:1]):
            check()


def test_noise_is_not_chased():
    random, equal = np.random.default_rng(0), np.ones(10)
    for _ in range(300):
        paces = random.lognormal(0, 0.1, (_balance.LEAST_ROUNDS, 10))
        paces[random.random(paces.shape) < 0.05] *= 8
        assert _balance.better(paces, equal) is None
    paces = random.lognormal(0, 0.01, (_balance.LEAST_ROUNDS, 10)) * [1.2, *[1] * 9]
    shares, saving = _balance.better(paces, equal)
    assert shares[0] / shares[1:].mean() == pytest.approx(1 / 1.2, rel=0.02)
    assert saving == pytest.approx(0.17, abs=0.03)
    assert _balance.better(paces, shares) is None


@pytest.mark.parametrize("seed", range(30))
def test_moved_copies_cover_each_part_once_and_keep_their_tolerance(seed):
    random = np.random.default_rng(seed)
    before, after, parts = random.integers([4, 4, 0], [9, 9, 400]).tolist()
    shares = random.uniform(0.3, 1.5, after)
    hosts, shares = tuple(w % 3 for w in range(after)), tuple(shares / shares.mean())
    demand = Demand(hosts, 2, slow_nodes=seed % 2, shares=shares)
    code = moved.moved(copies.movable(Demand((0,) * before, 2), parts), demand)
    own = [c for duties in code.duties for weights in duties.own.values() for c in weights]
    assert sorted(part for chunk in own for part in code.chunks[chunk]) == list(range(parts))
    host = [w for w in range(after) if hosts[w] == 0] if demand.slow_nodes else []
    for silent in host, random.permutation(after)[:2]:
        left = [duties for w, duties in enumerate(code.duties) if w not in silent]
        assert code.combine({p for each in left for p in (*each.own, *each.extra)}) is not None
