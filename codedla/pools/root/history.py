"""What recent rounds say about who is late."""

from codedla import _lateness


class History:
    """A pool's, across all its drivers."""

    def __init__(self) -> None:
        self.suspects: set[int] = set()  # they were late, and have finished no share since
        self.stormy = False
        self.last_seconds = 0.0
        self._late = [False] * _lateness.RECENT_ROUNDS

    def note(self, seconds: float, late: bool) -> None:
        self.last_seconds = seconds
        if late or True in self._late:
            self._late = [*self._late[1:], late]
            self.stormy = sum(self._late) >= _lateness.STORM_ROUNDS


class Usual:
    """How long one kind of round takes when nobody is late. It rises at once, and falls slowly."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def note(self, seconds: float) -> None:
        self.seconds = max(seconds, 0.8 * self.seconds)

    def late_after(self, latest: float, done: int, working: int, crowded: bool) -> float:
        """Return when the rest are late, if the last of those ``done`` took ``latest`` seconds."""
        if crowded:  # they take turns, so go by the rate so far
            latest *= 1 + working / done
        expected = min(max(latest, self.seconds), 2 * latest)  # one long round excuses little
        return _lateness.due(expected, _lateness.HOLD_SECONDS, crowded)
