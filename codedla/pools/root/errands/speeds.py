"""What recent errands of one kind say of the workers' speeds, and so when one is overdue."""

import math
import statistics
from collections import defaultdict, deque

from codedla import _lateness

_RECENT, _LEAST_KNOWN = 8, 2  # errands of each worker
_SLOW = 2.0  # times the usual seconds
# A long errand looks like a slow one. So on a worker that answers and is not known to be slow, it
# is overdue only after so many times the longest one so far, and so many seconds.
_OVERDUE, LEAST_OVERDUE_SECONDS = 4.0, 5.0
_HOLD_SECONDS = 0.05
_FALL, _LEAST_SECONDS = 0.8, 1e-6


class Speeds:
    def __init__(self) -> None:
        self._recent: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._longest = 0.0
        self._usual: float | None = None  # until the next errand ends
        self.seconds = math.inf  # for the next errand; it rises at once, and falls slowly
        self._beaten: set[int] = set()  # by a backup, and they have finished nothing first since

    def note(self, worker: int, seconds: float, first: bool) -> None:
        """Learn how long an errand took, and whether it was the one that counted."""
        self._recent[worker].append(seconds)
        self._usual = None
        falling = 0.0 if self.seconds == math.inf else _FALL * self.seconds
        self.seconds = max(seconds, falling, _LEAST_SECONDS)
        if first:
            self._longest = max(self._longest, seconds)
            self._beaten.discard(worker)

    def beat(self, worker: int) -> None:
        self._beaten.add(worker)

    def allowance(self, worker: int) -> float:
        """Return how long an errand may take there."""
        if not self._recent:
            return math.inf
        if self._usual is None:
            self._usual = statistics.median_low(map(statistics.median, self._recent.values()))
        if self._is_slow(worker, self._usual):
            return _lateness.due(self._usual, _HOLD_SECONDS)
        return max(_OVERDUE * self._longest, LEAST_OVERDUE_SECONDS)

    def _is_slow(self, worker: int, usual: float) -> bool:
        recent = self._recent.get(worker, ())
        if len(recent) >= _LEAST_KNOWN and min(recent) > _lateness.due(
            _SLOW * usual, _HOLD_SECONDS
        ):
            return True
        return worker in self._beaten
