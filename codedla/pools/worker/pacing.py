"""Emulated slowness: a worker waits until the work that it has done would have been due."""

import math
import time
from typing import Any, Protocol

from codedla.pools.work import Step

_NAPS, _NAP_SECONDS = 10, 5e-4


class Inbox(Protocol):
    def look(self, timeout: float = 0.0, /) -> object:
        """Read messages for up to so long, and raise if they end the work."""


class Pacer:
    """``pace`` is the seconds for a 1/n share, or None at full speed."""

    def __init__(self, pace: float | None, inbox: Inbox) -> None:
        self._pace, self._inbox = pace, inbox
        self._overran = False  # the last work took longer than its emulated time
        self.restart()
        if pace == math.inf:
            inbox.look(math.inf)

    def restart(self) -> None:
        self._due = time.monotonic()

    def spend_on(self, step: Any) -> bool:
        """Wait out a block's step. Say whether it ends a piece that overran its emulated time."""
        if self._pace is None:
            return False
        if cost := cost_of(step):
            self._due += cost * self._pace
            self._overran = time.monotonic() > self._due
            self._rest()
        if not isinstance(step, Step):
            return False
        overran, self._overran = self._overran, False
        return overran

    def _rest(self) -> None:
        """Nap at first: just after a message a link spins, and would take the root's core."""
        for _ in range(_NAPS):
            if (left := self._due - time.monotonic()) > 0:
                time.sleep(min(left, _NAP_SECONDS))
                self._inbox.look()
        while (left := self._due - time.monotonic()) > 0:
            self._inbox.look(left)


def cost_of(step: Any) -> float:
    return step.cost if isinstance(step, Step) else step or 0.0
