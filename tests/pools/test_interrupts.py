"""Ctrl-C, other exceptions from signal handlers, and threads, at seeded random points."""

import random
import signal
import threading

import psutil
import pytest
from launching import program
from programs.interrupts import WIDE, at_line, control_c, with_a_thread, with_control_c
from support import assert_product, worker_pids

from codedla import CodedlaError, CodedMatrix, LocalPool
from codedla.pools.local import link


@pytest.fixture(autouse=True)
def _interruptible():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("trials", [with_control_c, with_a_thread])
def test_a_pool_outlives_them(trials, capfd):
    with LocalPool(4, timeout=30) as pool:
        trials(pool, 0, 40)
    assert capfd.readouterr().err == ""


@pytest.mark.launches
def test_an_mpi_job_outlives_them():
    done = program("interrupts", 5, 1, 25)
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.parametrize("seed", range(3))
def test_an_interrupted_close_ends_the_workers(seed, capfd):
    pool = LocalPool(2)
    pids = worker_pids(pool)
    with pytest.raises(KeyboardInterrupt):
        at_line(random.Random(seed).randrange(10, 300), control_c, pool.close)
    assert not any(map(psutil.pid_exists, pids))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", range(3))
def test_a_close_by_another_thread_waits_for_its_turn(seed):
    def work():
        assert_product(CodedMatrix(pool, WIDE) @ WIDE[0], WIDE, WIDE[0])

    def work_until_closed():
        while True:
            work()

    pool = LocalPool(2)
    closer = threading.Thread(target=pool.close)
    moment = random.Random(seed).randrange(1, at_line(0, None, work))
    with pytest.raises(ValueError, match="the pool is closed"):
        at_line(moment, closer.start, work_until_closed)
    closer.join()


def test_a_long_set_up_is_interrupted_at_once(pool):
    def progress(done):
        control_c()
        pytest.fail("it was held back")

    with pytest.raises(KeyboardInterrupt):
        CodedMatrix(pool, WIDE, progress=progress)


def test_nothing_is_written_into_half_a_message(monkeypatch, capfd):
    def write(peer):
        monkeypatch.undo()
        peer.stream.send(peer.outgoing.popleft()[:11])
        raise TimeoutError  # as from a handler of SIGALRM

    with LocalPool(2, grace=30) as pool:
        coded = CodedMatrix(pool, WIDE)
        monkeypatch.setattr(link._Peer, "write", write)
        with pytest.raises(TimeoutError):
            coded @ WIDE[0]
        with pytest.raises(CodedlaError, match="in the middle of a message"):
            coded @ WIDE[0]
    assert capfd.readouterr().err == ""
