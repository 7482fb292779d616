"""interrupts.py SEED TRIALS: set-up, rounds and resizes, with Ctrl-C or a thread cutting in.

The moment is a line of codedla or a library below it, chosen by the seed. So it may be anywhere
that a real one could be.
"""

import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from support import assert_product, normal

import codedla

A, WIDE = normal((40, 9)), normal((6, 2**15))  # a vector for the latter fills a socket


def at_line(number, action, work):
    """Do ``work``, with ``action`` before its line of that number. Return how many it ran."""
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        if event == "call" and finalizing(frame):
            return None
        lines += 1
        if lines == number:
            action()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def finalizing(frame):
    """Python drops an exception that is raised in a finalizer, or in closing a generator."""
    return frame.f_code.co_filename.endswith("weakref.py") or frame.f_code.co_name == "<genexpr>"


def control_c():
    signal.raise_signal(signal.SIGINT)


class Job:
    def __init__(self, pool, seed):
        self.pool, self.dice, self.most = pool, random.Random(seed), pool.workers
        self.small, self.wide = codedla.CodedMatrix(pool, A), codedla.CodedMatrix(pool, WIDE)
        self.sum = codedla.CodedSum(pool, np.multiply, range(6))
        self.map = codedla.CodedMap(pool, np.square, degree=2)
        self.slope = codedla.CodedDifferences(pool, np.sum, 3)
        self.steps = [self.set_up, self.products, self.long_product, self.calls, self.resize]
        for step in self.steps:  # so that nothing is left to import
            step()
        self.lines = {step: at_line(0, None, step) for step in self.steps}

    def vector(self, length):
        return normal(length, seed=self.dice.randrange(2**30))  # so a stale reply would be wrong

    def set_up(self):
        with codedla.CodedMatrix(self.pool, WIDE) as coded:
            assert_product(coded @ WIDE[0], WIDE, WIDE[0])

    def products(self):
        for _ in range(6):  # most are planned
            assert_product(self.small @ (x := self.vector(9)), A, x)

    def long_product(self):
        assert_product(self.wide @ (x := self.vector(2**15)), WIDE, x)

    def calls(self):
        x = self.vector(3)
        assert np.allclose(self.sum(x), 15 * x)
        assert np.allclose(self.map(x), x**2)
        assert np.allclose(self.slope(x), 1)
        assert np.allclose(codedla.matmul(self.pool, A[:, :3], x), A[:, :3] @ x)

    def resize(self):
        self.pool.resize(self.most - (self.pool.workers == self.most))

    def disturb(self, action, step=None):
        """Polling makes a step's length vary, so a moment past its end is drawn again."""
        step = step or self.dice.choice(self.steps)
        while True:
            moment = self.dice.randrange(1, self.lines[step])
            if (lines := at_line(moment, action, step)) >= moment:
                return
            self.lines[step] = lines

    def check(self):
        self.products()
        self.calls()
        in_use = self.pool._root.members.in_use
        assert self.sum._crew.addresses == self.small._products[0]._crew.addresses == in_use


def with_control_c(pool, seed, trials):
    job, sent, caught = Job(pool, seed), [], 0
    for _ in range(trials):
        try:
            job.disturb(lambda: (sent.append(1), control_c()))
        except KeyboardInterrupt:
            caught += 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        job.check()
    assert len(sent) == caught == trials, (len(sent), caught)


def with_a_thread(pool, seed, trials):
    job, others = Job(pool, seed), []

    def cut_in(step):
        started = threading.Event()
        others.append(threads.submit(lambda: (started.set(), step())))
        started.wait()
        if pool._root.lock._is_owned():
            return  # it gets its turn as soon as we let go
        wait(others[-1:], 1)  # not for ever, as this line may hold one of Python's own locks

    with ThreadPoolExecutor(1) as threads:
        for trial in range(trials):
            steps = [job.resize, job.dice.choice(job.steps)][:: 1 if trial % 3 else -1]
            job.disturb(lambda step=steps[0]: cut_in(step), steps[1])
            for other in others:
                other.result()
            job.check()
    assert len(others) == trials


def main(pool):
    with_control_c(pool, *map(int, sys.argv[1:]))
    with_a_thread(pool, *map(int, sys.argv[1:]))
    print("done")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    codedla.run(main)
