"""Futures on a pool, and the joblib backend."""

import concurrent.futures as futures
import contextlib
import os
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pytest
from launching import unlaunched
from support import assert_product, frozen, normal, silent, until, worker_pids

import codedla
from codedla.pools.root.errands import speeds


@pytest.fixture(scope="module")
def three():
    with codedla.LocalPool(3, timeout=60) as pool:
        yield pool


@pytest.fixture
def executor(three):
    with codedla.Executor(three) as made:
        yield made


class Gate:
    """Tasks sign in with their process's id, and then wait until it opens."""

    def __init__(self, folder):
        self.log, self.key = folder / "log", folder / "key"
        self.log.touch()

    def task(self):
        log, key = self.log, self.key

        def wait(value=None):
            with log.open("a") as file:
                file.write(f"{os.getpid()}\n")
            while not key.exists():
                time.sleep(0.002)
            return value

        return wait

    def runs(self, at_least=0):
        until(lambda: len(self.log.read_text().split()) >= at_least)
        return list(map(int, self.log.read_text().split()))

    def open(self):
        self.key.touch()


@pytest.fixture
def gate(tmp_path):
    yield (made := Gate(tmp_path))
    made.open()


def test_any_picklable_arguments_and_results(executor):
    class Point:
        def __init__(self, x):
            self.x = x

    assert isinstance(executor, futures.Executor)
    assert type(executor.submit(lambda p, fn: Point(p.x + fn), Point(1), fn=2).result()) is Point
    assert executor.submit(lambda k: lambda x: k * x, 3).result()(4) == 12
    assert executor.submit(lambda: None).result() is None
    for value in [(0.1, 32, "adam"), {"a": {1}}, b"", [], bytearray(10**5)]:
        assert executor.submit(lambda v: v, value).result() == value
    for array in [normal((300, 200)), normal((300, 200)).T, normal(10**5)[::2], np.zeros(0)]:
        doubled = executor.submit(lambda a: a.__imul__(2), array).result()
        np.testing.assert_array_equal(doubled, 2 * array)
        assert doubled.flags.writeable


@pytest.mark.parametrize("chunksize", [1, 7])
def test_map_keeps_the_order(executor, chunksize):
    powers = executor.map(pow, range(500), [2] * 600, chunksize=chunksize)
    assert list(powers) == [n**2 for n in range(500)]
    assert list(executor.map(abs, [], chunksize=chunksize)) == []


def test_an_exception_belongs_to_its_future(three, executor):
    def inverse(x):
        return 1 / x

    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def throw(error):
        raise error()

    tasks = [executor.submit(inverse, x) for x in (1, 0, 2)]
    assert [tasks[0].result(), tasks[2].result()] == [1, 0.5]
    assert type(tasks[1].exception()) is ZeroDivisionError
    assert "in inverse" in str(tasks[1].exception().__cause__)
    for kind in (SystemExit, KeyboardInterrupt, StopIteration):
        assert type(executor.submit(throw, kind).exception()) is kind
    with pytest.raises(codedla.WorkerError, match=r"not picklable: .*Odd: 1 and 2"):
        executor.submit(throw, lambda: Odd(1, 2)).result()
    with pytest.raises(TypeError, match="result is not picklable"):
        executor.submit(threading.Lock).result()
    for argument in (threading.Lock(), three):
        assert "cannot be sent" in str(executor.submit(id, argument).exception())
    assert len(worker_pids(three)) == 3


def test_cancelling_and_shutting_down(three, gate):
    executor = codedla.Executor(three, backups=False)
    tasks = [executor.submit(gate.task(), n) for n in range(3)]
    gate.runs(3)
    tasks += [executor.submit(gate.task(), n) for n in range(3, 6)]
    assert [task.running() for task in tasks] == [True] * 3 + [False] * 3
    assert (tasks[0].cancel(), tasks[3].cancel()) == (False, True)
    with pytest.raises(futures.TimeoutError):
        next(executor.map(gate.task(), [0], timeout=0.01))
    executor.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)
    called = []
    tasks[0].add_done_callback(lambda task: (time.sleep(0.05), called.append(task)))
    gate.open()
    executor.shutdown()
    assert called == tasks[:1]
    assert [task.result(0) for task in tasks[:3]] == [0, 1, 2]
    assert all(task.cancelled() for task in tasks[3:])
    assert not futures.wait(tasks, 30).not_done
    assert len(gate.runs()) == 3


def test_a_long_task_neither_holds_up_its_parcel_nor_runs_twice(three, executor, gate):
    wait = gate.task()

    def work(n):
        return wait() if n is None else n

    list(executor.map(work, range(300)))  # so that such tasks are known to be short
    backups = three.report().to_dict()["backups"]
    with three._root.lock:
        long, *short = (executor.submit(work, n) for n in [None, *range(60)])
    assert [task.result(30) for task in short] == list(range(60))
    time.sleep(1)
    assert three.report().to_dict()["backups"] == backups
    gate.open()
    long.result()
    assert len(gate.runs()) == 1


def test_tasks_of_frozen_workers_run_again(executor, gate):
    tasks = [executor.submit(gate.task(), n) for n in range(2)]
    with frozen(gate.runs(2)[:2]):
        gate.open()
        assert [task.result(30) for task in tasks] == [0, 1]
    assert len(gate.runs()) == 4


def test_without_backups_a_frozen_workers_task_waits(three, gate):
    with codedla.Executor(three, backups=False) as executor:
        task = executor.submit(gate.task(), 7)
        with frozen(gate.runs(1)):
            gate.open()
            assert list(executor.map(abs, range(50))) == list(range(50))
            assert futures.wait([task], 0.9).not_done
        assert task.result() == 7
        assert len(gate.runs()) == 1
        pids = worker_pids(three)
        with frozen(pids[:2]):  # those that were frozen before get nothing
            time.sleep(0.15)
            assert set(executor.map(lambda _: os.getpid(), range(9), timeout=30)) == {pids[2]}
        with silent(three, [1, 2]):
            assert set(executor.map(lambda _: os.getpid(), range(9), timeout=30)) == {pids[0]}


def test_who_counts_as_slow():
    known = speeds.Speeds()
    assert known.allowance(0) == np.inf
    for worker, seconds in [(0, 0.1), (0, 3), (1, 0.1), (1, 0.1), (2, 0.5), (2, 0.6), (3, 0.1)]:
        known.note(worker, seconds, first=True)
    known.beat(3)
    assert list(map(known.allowance, range(4))) == pytest.approx([12, 12, 0.16, 0.16])
    known.note(3, 0.1, first=True)
    assert known.allowance(3) == 12


def test_an_overdue_task_on_a_worker_that_answers(gate, monkeypatch):
    monkeypatch.setattr(speeds, "LEAST_OVERDUE_SECONDS", 0.1)
    with codedla.LocalPool(2) as pool, codedla.Executor(pool) as executor:
        slow, wait = executor.submit(os.getpid).result(), gate.task()
        for _ in range(2):  # the second time it is still at work on the first
            tasks = [executor.submit(lambda: os.getpid() == slow and wait()) for _ in range(4)]
            assert [task.result(30) for task in tasks] == [False] * 4
        gate.open()


def test_deaths(gate, caplog):
    with codedla.LocalPool(6) as pool:
        executor, once = codedla.Executor(pool), codedla.Executor(pool, backups=False)
        tasks = [each.submit(gate.task(), 7) for each in (executor, once)]
        for pid in gate.runs(2):
            os.kill(pid, signal.SIGKILL)
        gate.open()
        assert tasks[0].result(30) == 7
        with pytest.raises(codedla.WorkerError, match=r"died \(signal 9.*backups=False"):
            tasks[1].result(30)
        for left in (2, 1, 0):
            with pytest.raises(codedla.WorkerError, match=r"exit status 3.*may be the cause"):
                executor.submit(os._exit, 3).result(30)
            assert len(pool._root.members.dead) == 6 - left
        with pytest.raises(codedla.WorkerError, match="no worker is left"):
            executor.submit(int).result(30)
    assert "in a task" in caplog.text


def test_time_outs_and_closing(gate, caplog):
    with codedla.LocalPool(1, timeout=0.3, grace=0) as pool:
        executor = codedla.Executor(pool)
        task = executor.submit(gate.task())
        with frozen(gate.runs(1)), pytest.raises(codedla.RoundTimeout, match="worker 0"):
            task.result(30)
        queued = executor.submit(int)
    with pytest.raises(codedla.CodedlaError, match="pool closed before"):
        queued.result(30)
    assert "closed with 1 task unfinished" in caplog.text
    with pytest.raises(ValueError, match="pool is closed"):
        executor.submit(int)


def test_rounds_go_on_while_every_worker_has_a_task(three, executor, gate):
    A, x = normal((40, 9)), normal(9)
    tasks = [executor.submit(gate.task(), n) for n in range(30)]
    gate.runs(3)
    with codedla.CodedMatrix(three, A, stragglers=0) as coded:
        for _ in range(20):
            assert_product(coded @ x, A, x)
        gate.open()
        with three._root.lock:  # the rounds alone move the tasks
            while not all(task.done() for task in tasks):
                assert_product(coded @ x, A, x)
    assert [task.result() for task in tasks] == list(range(30))


def test_a_task_sees_the_surroundings_of_its_submission(three, executor, tmp_path, monkeypatch):
    def look():
        return Path.cwd().name, os.environ.get("CODEDLA_TEST_FOLDER")

    names, tasks = list("abcde"), []
    with monkeypatch.context() as changed, three._root.lock:
        for name in names:
            (tmp_path / name).mkdir()
            changed.chdir(tmp_path / name)
            changed.setenv("CODEDLA_TEST_FOLDER", name)
            tasks += [executor.submit(look) for _ in range(3)]
    assert [task.result() for task in tasks] == [(n, n) for n in names for _ in range(3)]
    with codedla.CodedShuffle(three, np.arange(9), cache=1) as rounds:
        assert rounds.map(lambda _: look()) == [look()] * 3


def test_the_program_ends_after_its_tasks(tmp_path):
    program = (
        "import codedla, os, time\n"
        "codedla.Executor(codedla.LocalPool(1)).submit(lambda: (time.sleep(0.2), os.mkdir('made')))"
    )
    assert unlaunched("-c", program, cwd=tmp_path).stderr == ""
    assert (tmp_path / "made").exists()


def test_bad_arguments(three, executor):
    with pytest.raises(TypeError, match="must be a pool"):
        codedla.Executor(3)
    with pytest.raises(ValueError, match="backups"):
        codedla.Executor(three, backups="no")
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(abs, [1], chunksize=0)
    for start in (codedla.Executor, lambda pool: codedla.map_reduce(pool, dict, max, [{}])):
        for name, value, message in [("peers", [], "not a Team"), ("route", None, "stay running")]:
            pretence = mock.patch.object(three._runtime, name, value)
            with pretence, pytest.raises((TypeError, ValueError), match=message):
                start(three)
    codedla.register_joblib()
    with pytest.raises(TypeError, match="needs a pool"):
        joblib.parallel_config(backend="codedla")


def test_joblib(three):
    codedla.register_joblib()
    pids = worker_pids(three)
    with joblib.parallel_config(backend="codedla", pool=three):
        assert joblib.effective_n_jobs(-1) == 3
        assert set(joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(99))) <= set(pids)
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(-5, 500))
        lazy = joblib.Parallel(return_as="generator")(joblib.delayed(abs)(-n) for n in range(500))
        assert list(lazy) == list(range(500))


@pytest.mark.real
def test_a_grid_search_with_a_worker_frozen_in_a_fit(three, tmp_path):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    root, mark = os.getpid(), tmp_path / "frozen"

    def score(model, X, y):
        with contextlib.suppress(FileExistsError):
            if os.getpid() != root:
                mark.symlink_to(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGSTOP)
        return model.score(X, y)

    X = normal((90, 5))
    y = X.sum(axis=1) + normal(90, seed=1)
    grid = {"alpha": [0.1, 1, 10, 100]}
    serial = GridSearchCV(Ridge(), grid, scoring=score).fit(X, y)
    codedla.register_joblib()
    try:
        with joblib.parallel_config(backend="codedla", pool=three):
            search = GridSearchCV(Ridge(), grid, scoring=score, n_jobs=-1).fit(X, y)
    finally:
        os.kill(int(os.readlink(mark)), signal.SIGCONT)
    scores = [each.cv_results_["mean_test_score"] for each in (search, serial)]
    np.testing.assert_allclose(*scores, rtol=1e-12)
