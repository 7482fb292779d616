"""Emulated slowness: a worker waits until the work that it has done would have been due."""

import math
import time

from codedla.pools.worker.inbox import Inbox


class Pacer:
    """``pace`` is the seconds for a 1/n share, or None at full speed."""

    def __init__(self, pace: float | None, inbox: Inbox) -> None:
        self._pace, self._inbox = pace, inbox
        self.overran = False  # the last work took longer than its emulated time
        self.restart()
        if pace == math.inf:
            inbox.look(math.inf)

    def restart(self) -> None:
        self._due = time.monotonic()

    def spend(self, cost: float) -> None:
        if self._pace is not None:
            self._due += cost * self._pace
            self.overran = time.monotonic() > self._due
            while (left := self._due - time.monotonic()) > 0:
                self._inbox.look(left)
