"""How long the root waits, and when it says so."""

import logging
import math
import time
from collections.abc import Callable

from codedla._errors import RoundTimeout

log = logging.getLogger("codedla")

WARN_SECONDS = 10.0
# A time-out that suits a round may be less than a worker needs to import SciPy, or to start.
LEAST_SETUP_TIMEOUT = 5.0
LEAST_START_TIMEOUT = 60.0


class Patience:
    """Warns of a long wait at doubling intervals, and ends it after the time-out."""

    def __init__(self, what: str, timeout: float, warn_after: float, start: float = 0) -> None:
        self._what, self._timeout, self._warn_after = what, timeout, warn_after
        self._start = start or time.monotonic()

    @classmethod
    def for_set_up(cls, what: str, timeout: float) -> "Patience":
        return cls(what, max(timeout, LEAST_SETUP_TIMEOUT), 3 * WARN_SECONDS)

    @classmethod
    def for_round(cls, timeout: float, usual_seconds: float, start: float) -> "Patience":
        return cls("a round", timeout, max(WARN_SECONDS, 3 * usual_seconds), start)

    def hush(self) -> None:
        self._warn_after = math.inf

    def next_word(self) -> float:
        """Return when `left` will first warn or raise."""
        return self._start + min(self._timeout, self._warn_after)

    def left(self, awaited: Callable[[], list[int]], names: Callable[[list[int]], str]) -> float:
        """Return how long to wait before asking again."""
        waited = time.monotonic() - self._start
        if waited >= self._timeout:
            raise self.error(awaited(), names)
        if waited >= self._warn_after:
            log.warning("%s has waited %.0f s for %s", self._what, waited, names(awaited()))
            self._warn_after = 2 * waited
        return min(self._timeout, self._warn_after) - waited

    def error(self, workers: list[int], names: Callable[[list[int]], str]) -> RoundTimeout:
        text = f"{self._what} timed out after {self._timeout:g} s, waiting for {names(workers)}"
        return RoundTimeout(text, workers)
