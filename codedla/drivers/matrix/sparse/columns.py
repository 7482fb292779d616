"""The columns that some sparse rows use, and so the entries of a vector that they need."""

from typing import NamedTuple

import numpy as np

from codedla._checks import Array

_LONG_RUN = 1024
# Picking an entry out costs the root about so much more than sending it as it lies.
_SCATTERED_COST = 1.5
_NEARLY_ALL = 0.9
_SORT_COST = 32  # for an entry, against a column's in a mask
_NONE = np.empty(0, np.intp)


class Columns(NamedTuple):
    """Some of ``width`` columns. It may hold more than were asked for, where that is cheaper."""

    width: int
    runs: Array  # shape (k, 2): the starts and stops of long ones, which are sent without a copy
    scattered: Array  # the rest, rising

    @classmethod
    def every(cls, width: int) -> "Columns":
        return cls(width, np.array([[0, width]]), _NONE)

    @classmethod
    def among(cls, indices: list[Array], width: int) -> "Columns":
        """Return those that occur in the arrays."""
        filled = [each for each in indices if len(each)]
        if not filled:
            return cls._of_runs(_NONE, _NONE, width)
        first = min(int(each.min()) for each in filled)
        span = max(int(each.max()) for each in filled) + 1 - first
        if span > _SORT_COST * sum(map(len, filled)):
            listed = np.concatenate(filled, dtype=np.intp)
            return cls._of_runs(listed, listed + 1, width)
        used = np.zeros(span, bool)
        for each in filled:
            used[each - first] = True
        return cls._of_mask(used, first, width)

    @classmethod
    def union(cls, sets: list["Columns"], width: int) -> "Columns":
        runs = np.concatenate([np.empty((0, 2), np.intp), *(each.runs for each in sets)])
        if width > _SORT_COST * sum(len(each.scattered) for each in sets):
            listed = np.concatenate([_NONE, *(each.scattered for each in sets)])
            starts, stops = np.append(runs[:, 0], listed), np.append(runs[:, 1], listed + 1)
            return cls._of_runs(starts, stops, width)
        used = np.zeros(width, bool)
        for each in sets:
            used[each.scattered] = True
        for start, stop in runs.tolist():
            used[start:stop] = True
        return cls._of_mask(used, 0, width)

    @classmethod
    def _of_mask(cls, used: Array, first: int, width: int) -> "Columns":
        """``used`` says which columns, from ``first`` on. It is overwritten."""
        if np.count_nonzero(used) > _NEARLY_ALL * width:
            return cls.every(width)
        edges = np.flatnonzero(np.diff(used, prepend=False, append=False)).reshape(-1, 2)
        runs = edges[edges[:, 1] - edges[:, 0] >= _LONG_RUN]
        for start, stop in runs.tolist():
            used[start:stop] = False
        return cls(width, first + runs, first + np.flatnonzero(used)).or_every()

    @classmethod
    def _of_runs(cls, starts: Array, stops: Array, width: int) -> "Columns":
        """The runs may overlap, and come in any order."""
        starts = np.sort(starts, kind="stable")
        stops = np.sort(stops, kind="stable")
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        starts = np.append(starts[:1], starts[gaps + 1])
        stops = np.append(stops[gaps], stops[-1:])
        lengths = stops - starts
        long = lengths >= _LONG_RUN
        short = lengths[~long]
        scattered = np.repeat(stops[~long] - np.cumsum(short), short) + np.arange(short.sum())
        return cls(width, np.column_stack([starts[long], stops[long]]), scattered).or_every()

    def or_every(self) -> "Columns":
        """Return every column instead, if that is as cheap to send."""
        cost = self.size + (_SCATTERED_COST - 1) * len(self.scattered)
        return self.every(self.width) if cost > _NEARLY_ALL * self.width else self

    @property
    def size(self) -> int:
        return int(np.diff(self.runs).sum()) + len(self.scattered)

    @property
    def whole(self) -> bool:
        return len(self.runs) == 1 and self.runs[0].tolist() == [0, self.width]

    def widened(self, more: Array) -> "Columns":
        """Return these and ``more``, which are rising and distinct."""
        more = more[np.searchsorted(self.runs.ravel(), more, "right") % 2 == 0]
        places = np.searchsorted(self.scattered, more)
        new = places == np.searchsorted(self.scattered, more, "right")
        if not new.any():
            return self
        return self._replace(scattered=np.insert(self.scattered, places[new], more[new]))

    def pick(self, x: Array) -> list[Array]:
        """Return x's rows at these numbers, in several arrays. Most are views."""
        runs = [x[start:stop] for start, stop in self.runs.tolist()]
        return [*runs, x.take(self.scattered, axis=0, mode="clip")]

    def put(self, picked: list[Array], x: Array) -> None:
        """Undo `pick`."""
        for (start, stop), values in zip(self.runs.tolist(), picked, strict=False):
            x[start:stop] = values
        x[self.scattered] = picked[-1]

    def add(self, picked: list[Array], x: Array) -> None:
        for (start, stop), values in zip(self.runs.tolist(), picked, strict=False):
            x[start:stop] += values
        x[self.scattered] += picked[-1]
