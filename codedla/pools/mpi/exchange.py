"""A planned round's messages over MPI, as persistent requests."""

import time
from typing import TYPE_CHECKING

from mpi4py import MPI

from codedla.pools.mpi.backoff import Backoff

if TYPE_CHECKING:
    from codedla.pools.mpi.link import MpiLink

HEAD, BODY, SHARE = 1, 2, 3  # the tags


class MpiExchange:
    """See `link.Exchange`. It tests each request by itself, so that a failure names its rank."""

    def __init__(
        self,
        link: "MpiLink",
        backoff: Backoff,
        ranks: list[int],
        order: memoryview,
        slots: list[memoryview],
    ) -> None:
        self._link, self._backoff, self._ranks, self._slots = link, backoff, ranks, slots
        comm = link.comm
        self._sends = [comm.Send_init(order, rank, HEAD) for rank in ranks]
        self._receives = [comm.Recv_init(s, r, SHARE) for r, s in zip(ranks, slots, strict=True)]
        self._requests = self._sends + self._receives
        self._handed_over = self._failed = False

    def ready(self) -> bool:
        if self._handed_over:
            self._handed_over = self._count(self._sends) < len(self._sends)
        return not (self._handed_over or self._failed)

    def start(self) -> None:
        MPI.Prequest.Startall(self._requests)
        self._backoff.spoke = time.monotonic()

    def wait(self, until: float) -> bool:
        try:
            for request in self._requests:
                test = request.Test
                while not (test() or test() or test() or test()):
                    if (now := time.monotonic()) >= until:
                        return False
                    self._backoff.pause(now, until)
        except MPI.Exception as error:
            self._note_failure(request, error)
        return not self._failed

    def arrived(self) -> int:
        return self._count(self._receives)

    def finish(self) -> None:
        """The requests are inactive again."""

    def hand_over(self) -> None:
        self._handed_over = True
        for each in zip(self._ranks, self._sends, self._receives, self._slots, strict=True):
            self._link.adopt(*each)

    def close(self) -> None:
        for rank, *requests in zip(self._ranks, self._sends, self._receives, strict=True):
            self._link.retire(rank, requests)

    def _count(self, requests: list[MPI.Prequest]) -> int:
        count = 0
        for request in requests:
            try:
                count += request.Test()
            except MPI.Exception as error:
                self._note_failure(request, error)
        return count

    def _note_failure(self, request: MPI.Prequest, error: MPI.Exception) -> None:
        self._failed = True
        place = [id(each) for each in self._requests].index(id(request))
        self._link.note_death(self._ranks[place % len(self._ranks)], error)
