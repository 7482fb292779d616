"""When the round loop would release redundant work, in each round of a trace."""

import math

import numpy as np

from codedla._checks import Array
from codedla._lateness import History, Usual, Watch


class Holds:
    """``done`` is when each worker's own share would be, shape (rounds, workers).

    ``cheap`` work is not held in a storm.
    """

    def __init__(self, done: Array, cheap: bool) -> None:
        self._cheap = cheap
        self._order = np.argsort(done, axis=1, kind="stable")
        self._ranked = np.take_along_axis(done, self._order, axis=1)

    def releases(self, finishers: Array) -> Array:
        """Return the time in each round: 0 if nothing is held, and infinite if nobody is late.

        ``finishers`` is how many finish their own shares before each round ends: in column 0 if
        nothing is held, and in column 1 otherwise.
        """
        history, usual = History(), Usual()
        workers = self._order.shape[1]
        found = []
        for number, counts in enumerate(finishers.tolist()):
            release, overdue = self._release(number, history, usual)
            found.append(release)
            count = workers if release == math.inf else counts[release > 0]
            if overdue:
                history.suspects = set(self._order[number, count:].tolist())
            elif history.suspects:
                history.suspects.intersection_update(self._order[number, count:].tolist())
            seconds = self._ranked.item(number, -1)
            if count == workers and not (overdue and self._cheap):
                usual.note(seconds)
            history.note(seconds, overdue or count < workers)
        return np.array(found)

    def _release(self, number: int, history: History, usual: Usual) -> tuple[float, bool]:
        """Also say whether it is because someone new is late."""
        if self._cheap and history.stormy:
            return 0.0, False
        ranked = self._ranked[number]
        last = awaited = len(ranked) - 1
        while awaited and self._order.item(number, awaited) in history.suspects:
            awaited -= 1
        watch = Watch(usual, crowded=False)
        place, middle = 0, last // 2
        while place < awaited:
            late = watch.late_after(ranked.item(place), place + 1, last - place)
            if late < ranked.item(place + 1):
                return late, True
            # Of the shares that come in time, only the last and the middle one matter.
            latest = int(ranked.searchsorted(late, "right")) - 1
            place = min(latest, middle) if place < middle else latest
        return (math.inf if awaited == last else ranked.item(awaited)), False
