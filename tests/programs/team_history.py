"""A rank is frozen for longer than the history lasts: in a loop of steps, and outside one."""

import contextlib
import threading

import numpy as np
from support import resident
from teamwork import RANK, SIZE, WORLD, assert_same_bits, freeze, frozen, meet, say, thaw

import codedla
from codedla.pools.peers.agreement import Accept

LENGTH = 10_000  # an answer takes 80 kB


class Momentum:
    def __init__(self):
        self.velocity = np.zeros(LENGTH)

    def state_dict(self):
        return {"velocity": self.velocity}

    def load_state_dict(self, state):
        self.velocity = state["velocity"]


def pull(x, part):
    weights, step = x
    return np.sin(weights + part + step)


def descend(steps, total, weights, momentum):
    for step in steps:
        momentum.velocity = 0.5 * momentum.velocity + total((weights, step))
        weights -= 0.1 * momentum.velocity
        yield step


def serial(count):
    weights = np.zeros(LENGTH)
    total = lambda x: sum(pull(x, part) for part in range(SIZE))  # noqa: E731
    list(descend(range(count), total, weights, Momentum()))
    return weights


def rejoins(victim, wakes, stop, breaks=None):
    """It wakes at a step, or after the loop."""
    weights, momentum, taken = np.zeros(LENGTH), Momentum(), []
    meet([victim])
    before = resident([None])[0]
    for step in descend(team.steps(stop, state=[weights, momentum]), f, weights, momentum):
        taken.append(step)
        if step == 2:
            freeze([victim])
        if step == wakes:
            assert resident([None])[0] - before < 30  # the answers would take 80 MB
            thaw([victim])
        if step == breaks:
            break
    thaw([victim])
    last = stop - 1 if breaks is None else breaks
    assert taken[-1] == last
    assert victim != RANK or len(taken) < last + 1 - 0.7 * min(wakes, last), len(taken)
    assert_same_bits(weights, momentum.velocity)
    assert RANK or np.array_equal(weights, serial(last + 1))


def a_set_up_is_never_skipped():
    matrix, total = codedla.CodedMatrix(team, np.ones((LENGTH, 1))), np.zeros(LENGTH)
    meet([1])
    freeze([1])
    for step in team.steps(64, state=[total]):
        if step == 60:
            matrix.update_rows(0, [2.0])
        total += np.rint(matrix @ [1.0])
    thaw([1])
    assert total[:2].tolist() == [68, 64]
    WORLD.Barrier()


def a_skipped_error_stays_handled():
    ratio = codedla.CodedSum(team, lambda x, part: np.full(LENGTH, 1 / x), range(SIZE))
    for step in team.steps(60, state=[]):
        if (step, RANK) in [(1, 2), (55, 0)]:
            WORLD.sendrecv(None, 2 - RANK, source=2 - RANK)  # so rank 2 is late, but listens
        with contextlib.suppress(codedla.WorkerError):
            ratio(step - 40)
    WORLD.Barrier()


def a_rank_votes_once_it_has_caught_up():
    """Rank 2 is too far behind to take a proposal, and the only other witness then freezes."""
    matrix = codedla.CodedMatrix(team, np.ones((LENGTH, 1)))
    handlers = team._runtime._member.handlers
    accept = handlers[Accept]

    def freeze_instead(delivery):
        handlers[Accept] = accept
        WORLD.send(None, 2, tag=1)
        WORLD.recv(source=1 - RANK, tag=2)

    witness = None
    for step in team.steps(41, state=[]):
        if (step, RANK) == (1, 2):
            WORLD.recv(tag=1)
        if step == 40 and (witness := int(team._runtime.caller.steps.last.chair == 0)) == RANK:
            handlers[Accept] = freeze_instead
        assert np.allclose(matrix @ [step], step)
    if 1 - witness == RANK:
        WORLD.send(None, witness, tag=2)
    if handlers[Accept] is freeze_instead:  # it has taken the chair
        freeze_instead(None)
    WORLD.Barrier()


def the_others_wait():
    woken = threading.Event()

    def wake():
        woken.set()
        thaw([2])

    with frozen(2):
        threading.Timer(1, wake).start()
        for step in range(60):
            f((np.zeros(LENGTH), step))
        assert RANK != 0 or woken.is_set()


with codedla.Team(history=2**20) as team:
    f = codedla.CodedSum(team, pull, range(SIZE))
    rejoins(victim=0, wakes=1002, stop=1050)
    rejoins(victim=1, wakes=999, stop=100)
    rejoins(victim=2, wakes=999, stop=200, breaks=100)
    a_set_up_is_never_skipped()
    a_skipped_error_stays_handled()
    a_rank_votes_once_it_has_caught_up()
    the_others_wait()
if RANK == 0:
    say("done")
