"""What the programs that test teams share. Importing it starts MPI."""

import contextlib
import os
import signal
import sys

import numpy as np
from mpi4py import MPI
from stopping import stop

from codedla.pools.wire.digest import digest

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
PIDS = WORLD.allgather(os.getpid())


def mine(rows):
    """Return this rank's run of the rows."""
    count = rows.shape[0]
    return rows[count * RANK // SIZE : count * (RANK + 1) // SIZE]


def assert_same_bits(*values):
    found = WORLD.allgather(digest([np.asarray(value) for value in values]))
    assert len(set(found)) == 1, found


def say(*words):
    """Print a line in one write, so that those of the ranks do not mingle."""
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def _keeper(victims):
    return min(set(range(SIZE)) - set(victims))


def meet(victims):
    """A barrier after which these ranks may be stopped. In MPI's own, others might need them."""
    keeper = _keeper(victims)
    if keeper != RANK:
        WORLD.sendrecv(None, keeper, source=keeper)
        return
    others = [rank for rank in range(SIZE) if rank != keeper]
    for rank in others:
        WORLD.recv(source=rank)
    for rank in others:
        WORLD.send(None, rank)


def freeze(victims):
    if _keeper(victims) == RANK:
        stop([PIDS[victim] for victim in victims])


def thaw(victims):
    if _keeper(victims) == RANK:
        for victim in victims:
            os.kill(PIDS[victim], signal.SIGCONT)


@contextlib.contextmanager
def frozen(*victims):
    """The victims are stopped until another rank is through, so to wait for them is to hang.

    They then catch up while the rest are in a collective of their own.
    """
    meet(victims)
    freeze(victims)
    yield
    thaw(victims)
    WORLD.Barrier()
