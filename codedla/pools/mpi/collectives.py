"""A team's nonblocking collectives. One cannot be cancelled, so each is kept until it completes."""

import time

from mpi4py import MPI

from codedla._checks import Array
from codedla.pools.mpi.backoff import Backoff


class MpiCollectives:
    """See `link.Collectives`."""

    def __init__(self, comm: MPI.Comm, backoff: Backoff, most_bytes: float) -> None:
        self._comm = comm
        self._backoff = backoff
        self.most_bytes = most_bytes
        # With its buffer, which the request of mpi4py's Iallreduce does not keep alive.
        self._pending: list[tuple[MPI.Request, Array]] = []

    def gather(self, table: Array) -> None:
        self.busy()
        request = self._comm.Iallgather(MPI.IN_PLACE, [table, MPI.BYTE])
        self._pending.append((request, table))

    def conjoin(self, words: Array) -> None:
        request = self._comm.Iallreduce(MPI.IN_PLACE, [words, MPI.UINT64_T], MPI.BAND)
        self._pending.append((request, words))

    def wait(self, until: float) -> bool:
        test = self._pending[-1][0].Test
        while not (test() or test() or test() or test()):
            if (now := time.monotonic()) >= until:
                return False
            self._backoff.pause(now, until)
        self._backoff.spoke = time.monotonic()
        self._pending.pop()
        return True

    def busy(self) -> bool:
        if self._pending:
            self._pending = [each for each in self._pending if not each[0].Test()]
        return bool(self._pending)
