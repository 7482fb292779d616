"""Emulated slowness: a worker waits until the work that it has done would have been due."""

import math
import time
from typing import Any

from codedla.pools.work import Step
from codedla.pools.worker.inbox import Inbox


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
            while (left := self._due - time.monotonic()) > 0:
                self._inbox.look(left)
        if not isinstance(step, Step):
            return False
        overran, self._overran = self._overran, False
        return overran


def cost_of(step: Step | float | None) -> float:
    return step.cost if isinstance(step, Step) else step or 0.0
