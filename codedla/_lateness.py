"""When a share is late, so that redundant work may start.

The round loop, the parents in a tree and the simulator all go by this rule.
"""

import math
from typing import Any

# Waiting this long for a plain piece costs about as much as decoding in its place.
HOLD_SECONDS = 2e-3
# It is a *storm* when some share was late in so many of the recent rounds.
STORM_ROUNDS, RECENT_ROUNDS = 2, 4
_SLACK, _CROWDED_SLACK = 1.1, 1.5
_SPREAD = 1.25  # on a calm cluster, no share takes longer than so many times the median


def due(latest: Any, hold: float, crowded: bool = False) -> Any:
    """Return when the missing shares are late, if the ``latest`` took so many seconds.

    Crowded workers take turns at the cores, so for them it is when the last one is expected.
    """
    return (_CROWDED_SLACK if crowded else _SLACK) * latest + hold


class History:
    """A pool's, across all its drivers."""

    def __init__(self) -> None:
        self.suspects: set[int] = set()  # they were late, and have finished no share since
        self.stormy = False
        self.last_seconds = 0.0
        self._late = [False] * RECENT_ROUNDS

    def note(self, seconds: float, late: bool) -> None:
        self.last_seconds = seconds
        if late or True in self._late:
            self._late = [*self._late[1:], late]
            self.stormy = sum(self._late) >= STORM_ROUNDS


class Usual:
    """How long one kind of round takes when nobody is late. It rises at once, and falls slowly."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def note(self, seconds: float) -> None:
        self.seconds = max(seconds, 0.8 * self.seconds)


class Watch:
    """Follows the shares of one round as they come."""

    def __init__(self, usual: Usual, crowded: bool) -> None:
        self._usual = usual
        self._crowded = crowded
        self._most = math.inf

    def late_after(self, latest: float, done: int, working: int) -> float:
        """Return when the rest are late, if the last of those ``done`` took ``latest`` seconds."""
        if self._crowded:  # they take turns, so go by the rate so far
            latest *= 1 + working / done
        elif done >= working:  # or else a steady trickle of shares would put it off to the end
            self._most = min(self._most, _SPREAD * latest)
            latest = min(latest, self._most)
        expected = min(max(latest, self._usual.seconds), 2 * latest)  # a long round excuses little
        return due(expected, HOLD_SECONDS, self._crowded)
