"""Checks and faults that the tests and their MPI programs share."""

import contextlib
import os
import signal
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from stopping import stop

from codedla.drivers.matrix.worker import MatrixBlock
from codedla.pools import runtime
from codedla.pools.pool import emulate
from codedla.pools.root.root import Root
from codedla.pools.work import Collector, Step

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CODEDLA_TEST_DATA", ROOT.parent / "shared" / "data"))
FLOAT_CODES = ["mds", "rs", "polar", "lt", "ldpc", "repetition"]


def dense(A):
    return A.toarray() if hasattr(A, "toarray") else np.asarray(A)


def assert_product(y, A, x):
    """The promise: each entry is right against the norms of its row and the vector."""
    product_check(A, x)(y)


def product_check(A, x):
    """Return `assert_product` as a function of y alone, for loops. It works out the answer once."""
    wide = np.result_type(A.dtype, x.dtype, np.float64)
    A, x = dense(A).astype(wide, copy=False), x.astype(wide)
    expected = A @ x
    norms = np.multiply.outer(np.linalg.norm(A, axis=1), np.linalg.norm(x, axis=0))

    def check(y):
        assert y.shape == expected.shape
        bound = norms * (1e-4 if y.dtype.char in "fF" else 1e-10)
        error = np.abs(y - expected)
        assert (error <= bound).all(), (
            f"{np.max(error / np.maximum(bound, 1e-300)):.3g} times the bound"
        )

    return check


def normal(shape, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.standard_normal(shape)
    return values.astype(dtype)


def until(condition, seconds=30, pause=0.002):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(pause)


@contextlib.contextmanager
def frozen(pids):
    stop(pids)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def silent(pool, workers):
    """These workers answer no round, and the rest at once."""
    before = pool._root.settings
    emulate(pool, [np.inf if w in workers else 0 for w in range(pool.workers)])
    try:
        yield
    finally:
        pool._root.settings = before


@contextlib.contextmanager
def counting_plans():
    """Count the planned rounds that are "launched", and those "handed over" as someone is late."""
    counts = Counter()

    def counted(name, label):
        method = getattr(Root, name)

        def call(*arguments):
            counts[label] += 1
            return method(*arguments)

        return mock.patch.object(Root, name, call)

    with counted("launch", "launched"), counted("hand_over", "handed over"):
        yield counts


def column(pool, name):
    return np.array([worker[name] for worker in pool.report().to_dict()["workers"]])


def settle(pool):
    """Wait until late workers have got the set-up that nobody waited for."""

    def joined():
        if not column(pool, "joining").any():
            return True
        with pool._root.call():
            return False

    until(joined)


def moved(pool, call, names=("bytes_sent", "bytes_received")):
    """Return the bytes that ``call()`` moves through the root, apart from earlier set-ups."""
    settle(pool)
    before = pool.report().to_dict()
    call()
    after = pool.report().to_dict()
    return sum(after[name] - before[name] for name in names)


def bytes_sent(pool, call):
    return moved(pool, call, ["bytes_sent"])


def resident(pids):
    return np.array([psutil.Process(pid).memory_info().rss for pid in pids]) / 2**20


def corrupt(matrix, workers, damage):
    """From now on, these workers apply ``damage`` in place to each of their results."""

    def update(block):
        def multiply(part, request):
            result = type(block)._multiply(block, part, request)
            damage(result)
            return result

        block._multiply = multiply
        block._writer = partial(MatrixBlock._writer, block)  # so that planned rounds call it too
        return block

    product = matrix._products[0]
    product._crew.store([dict.fromkeys(workers, update)])


class Calls(Collector):
    """The least driver: worker w answers ``function(w, request)``."""

    def __init__(self, pool, function):
        class Block:
            def __init__(self, worker):
                self.worker = worker

            def own(self, request):
                yield Step(self.worker, function(self.worker, request), 1.0, True)

        self.pool, self.crew = pool, runtime.of(pool).crew()
        updates = {w: lambda _, w=w: Block(w) for w in range(pool.workers)}
        self.crew.store([updates])

    def __call__(self, request=None, needed=None):
        self.answers, self.needed = {}, needed or self.pool.workers
        self.crew.run(request, self)
        return self.answers

    def add(self, worker, piece, value):
        self.answers[worker] = value
        return True

    def enough(self, finished):
        return len(self.answers) >= self.needed


def worker_pids(pool):
    answers = Calls(pool, lambda worker, request: os.getpid())()
    return [answers[worker] for worker in range(pool.workers)]
