"""How a rank waits. MPI moves only inside its calls, so waiting means polling."""

import os
import time
from collections.abc import Callable

# A rank stays awake for so long after its last message, if it shares its core and if it does not.
SHARED_SECONDS, OWN_CORE_SECONDS = 5e-3, 0.1
_NAP_SHARE, _LONGEST_NAP = 1 / 16, 5e-4
_IDLE_SECONDS, _IDLE_NAP = 0.5, 4e-3


class Backoff:
    """Yields between polls at first. Later it sleeps for a small part of its wait so far."""

    def __init__(self) -> None:
        self.awake_seconds = SHARED_SECONDS
        self.spoke = time.monotonic()  # when a message last left or came; more follow soon
        self.moving = 0.0  # until when a long message may be on its way

    def watch(self, test: Callable[[], bool]) -> bool:
        """Poll without sleeping, as just after a message. Return False if that is not enough."""
        self.spoke = time.monotonic()
        until = self.spoke + self.awake_seconds
        while not (test() or test() or test() or test()):  # Open MPI may itself yield in each
            if time.monotonic() >= until:
                return False
            os.sched_yield()
        return True

    def pause(self, now: float, until: float) -> None:
        quiet = now - max(self.spoke, self.moving)
        if quiet < self.awake_seconds:
            os.sched_yield()
        elif quiet < _IDLE_SECONDS:
            time.sleep(min(quiet * _NAP_SHARE, _LONGEST_NAP, until - now))
        else:
            time.sleep(min(_IDLE_NAP, until - now))
