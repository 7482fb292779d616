"""A team's calm rounds need no chair, and what goes wrong in one ends as it would with a chair."""

import contextlib
import os
import signal
import time
import warnings
import weakref
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from support import assert_product, normal, until
from teamwork import PIDS, RANK, SIZE, WORLD, assert_same_bits, meet, mine, say

import codedla
from codedla import _lateness
from codedla.drivers.sum.collector import SumCollector
from codedla.pools.mpi.backoff import Backoff
from codedla.pools.mpi.collectives import MpiCollectives
from codedla.pools.peers import plenary
from codedla.pools.peers.member import Member

A, x = normal((60, 9)), normal(9, seed=1)
carried = []  # for each plenary that this rank has attended, whether it chose the answer


def attend(*arguments, real=plenary.Plenary.attend):
    carried.append(False)
    carried[-1] = real(*arguments)
    return carried[-1]


def calm(call):
    """Return a call's answer from a plenary. Nobody counts as late, however busy the machine is."""
    WORLD.Barrier()
    with (
        patch.object(_lateness, "HOLD_SECONDS", 30),
        patch.object(Member, "reply_seconds", lambda *arguments: 30),
    ):
        team._runtime.allgather(None)  # which clears all suspicion
        for _ in range(plenary.CALM_ROUNDS + 1):
            carried.clear()
            answer = call()
    assert WORLD.allreduce(carried == [True]) == SIZE
    return answer


def scaled(team):
    return codedla.CodedSum(team, lambda x, part: (x * np.sin(part), 0.1 * part), range(3 * SIZE))


def answers_are_those_of_a_chair(team):
    f, coded = scaled(team), codedla.CodedMatrix.from_local(team, mine(A), adjoint=True)
    for argument in (x, x[:4], x.astype("f"), normal(500), x):  # whose rows differ in width
        first = f(argument)
        total, number = calm(lambda argument=argument: f(argument))
        assert (total.tobytes(), number) == (first[0].tobytes(), first[1])
    kept = calm(lambda: coded @ x)
    for factor in range(2, 30):  # two kinds of call, in turns
        assert_product(y := coded @ (factor * x), A, factor * x)
        assert_product(coded.T @ y, A.T, y)
    assert_product(kept, A, x)
    edited = codedla.CodedMatrix(team, A)
    calm(lambda: edited @ x)
    edited.update_rows([3], A[:1])
    assert_product(calm(lambda: edited @ x), A[[0, 1, 2, 0, *range(4, 60)]], x)


@contextlib.contextmanager
def stopped_at(victim, step, before):
    """The victim stops itself at a collective, until another rank is through."""

    real = getattr(MpiCollectives, step)

    def stopping(*arguments):
        setattr(MpiCollectives, step, real)
        if not before:
            real(*arguments)
        os.kill(os.getpid(), signal.SIGSTOP)
        if before:
            real(*arguments)

    meet([victim])
    if victim == RANK:
        setattr(MpiCollectives, step, stopping)
    yield
    if (victim + 1) % SIZE == RANK:
        until(lambda: psutil.Process(PIDS[victim]).status() == psutil.STATUS_STOPPED)
        os.kill(PIDS[victim], signal.SIGCONT)
    WORLD.Barrier()


def a_rank_freezes_at_each_step(team):
    """A decoded product differs in its last bits from a plain one."""
    coded = codedla.CodedMatrix(team, A, code="mds")
    for victim in (0, 1, SIZE - 1):
        for step in ("gather", "conjoin"):
            for before in (True, False):
                calm(lambda: coded @ x)
                with stopped_at(victim, step, before):
                    found = [coded @ (factor * x) for factor in (1, 2, 3)]
                assert_product(found[0], A, x)
                assert_same_bits(*found)


def an_abandoned_vote_writes_to_nobody_elses_memory(team):
    """NumPy would give a freed vote's 16 bytes to the next pair of numbers."""
    pair = normal((4, 2))
    coded = codedla.CodedMatrix(team, pair, code="mds", check="always")
    for turn in range(400):
        if turn % 9 == 0 and turn // 9 % SIZE == RANK:
            time.sleep(0.006)
        assert_product(coded @ normal(2, seed=turn), pair, normal(2, seed=turn))

    words = np.zeros(2, np.uint64)
    held = weakref.ref(words)
    collectives = MpiCollectives(WORLD, Backoff(), 0)
    collectives.conjoin(words)
    del words
    assert held() is not None
    until(lambda: not collectives.busy())
    assert held() is None


def one_rank_misses_that_a_vote_is_carried(team):
    """Each decode gives a new number here, so a chair that decoded again would disagree."""

    def outcome(collector):
        decodes.append(None)
        return np.array(len(decodes) + 0.0)

    def conjoin(collectives, words, real=MpiCollectives.conjoin):
        real(collectives, words)
        if doubter == RANK:
            collectives.wait = lambda until: False

    f = scaled(team)
    for doubter in (0, 1):  # noqa: B007
        calm(lambda: f(x))
        decodes = []
        with (
            patch.object(SumCollector, "outcome", outcome),
            patch.object(MpiCollectives, "conjoin", conjoin),
        ):
            total = f(x)
        vars(team._seating._collectives).pop("wait", None)
        assert_same_bits(total)


def ranks_make_different_answers(team):
    f = scaled(team)
    calm(lambda: f(x))
    with patch.object(SumCollector, "outcome", lambda collector: np.array(RANK + 0.0)):
        assert_same_bits([f(x) for _ in range(12)])


def errors_are_raised_on_all(team):
    def func(x, part):
        if (x, RANK) == (1, 1):
            raise KeyError("mine")
        return np.ones(3 if (x, part) == (2, 0) else 2)

    def fails(call, error, match):
        calm(lambda: f(0))
        with pytest.raises(error, match=match):
            call()

    f = codedla.CodedSum(team, func, range(SIZE), stragglers=0)
    fails(lambda: f(1), codedla.WorkerError, "mine")
    fails(lambda: f(2), ValueError, "same shapes")
    fails(lambda: f(3 + (RANK == 2)), ValueError, "different values")


def a_rank_leaves_before_the_next_is_called(team):
    """The others begin a plenary that it has not heard of. The team must still be freed."""
    f = codedla.CodedSum(team, lambda x, part: 1.0, range(SIZE), stragglers=0)
    calm(lambda: f(0))
    if RANK != 1:
        with pytest.raises(ValueError, match="closed the team"):
            f(0)


warnings.filterwarnings("error", ".* the product has been corrected")
plenary.Plenary.attend = attend
for case in (
    answers_are_those_of_a_chair,
    a_rank_freezes_at_each_step,
    an_abandoned_vote_writes_to_nobody_elses_memory,
    one_rank_misses_that_a_vote_is_carried,
    ranks_make_different_answers,
    errors_are_raised_on_all,
    a_rank_leaves_before_the_next_is_called,
):
    with codedla.Team(timeout=60, grace=60) as team:
        case(team)
    assert team._seating._released, case.__name__
if RANK == 0:
    say("done")
