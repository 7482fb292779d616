"""Where each row of a dense matrix lies: in which data piece, and at what offset.

At set-up each data piece takes the next run of rows. Rows that are appended later go to the ends of
all of them. A data piece that is shorter than the parity is taken to end in zeros.
"""

from functools import cached_property

import numpy as np

from codedla._checks import Array
from codedla.codes.layout import Layout


class Placement:
    """Data piece d holds ``counts[d]`` rows, and is stored with zeros up to ``heights[d]``.

    ``weights`` are the pieces' shares of the rows. ``appended`` is each row's piece and offset, if
    the rows are no longer in order.
    """

    def __init__(
        self,
        weights: Array,
        counts: Array,
        heights: Array,
        appended: tuple[Array, Array] | None = None,
    ) -> None:
        self._weights = weights
        self._appended = appended
        self.counts = counts
        self.heights = heights
        self.height = int(heights.max())  # of the parity
        self.edges: list[int] = [0, *np.cumsum(counts).tolist()]

    @classmethod
    def equal(cls, rows: int, layout: Layout) -> "Placement":
        pieces = layout.data_pieces
        height = max(1, -(-rows // pieces))
        counts = np.clip(rows - height * np.arange(pieces), 0, height)
        return cls(np.ones(pieces), counts, np.full(pieces, height))

    @classmethod
    def shared(cls, rows: int, owned: list[list[int]], shares: tuple[float, ...]) -> "Placement":
        """Give each worker's own data pieces its share of the rows between them."""
        weights = np.zeros(sum(map(len, owned)))
        counts = np.zeros(len(weights), np.int64)
        totals = _apportioned(rows, np.array(shares))
        for pieces, share, total in zip(owned, shares, totals, strict=True):
            weights[pieces] = share / len(pieces)
            counts[pieces] = _apportioned(total, np.ones(len(pieces)))
        return cls(weights, counts, np.maximum(counts, 1))

    def grown(self, rows: int) -> "Placement":
        """Place so many more rows, in the pieces that are furthest below their shares."""
        due = (self.edges[-1] + rows) * self._weights / self._weights.sum()
        more = _apportioned(rows, np.maximum(0, due - self.counts))
        pieces, offsets = _runs(more)
        offsets += self.counts[pieces]
        old_pieces, old_offsets = self._places()
        appended = np.concatenate([old_pieces, pieces]), np.concatenate([old_offsets, offsets])
        counts = self.counts + more
        return Placement(self._weights, counts, np.maximum(self.heights, counts), appended)

    def locate(self, index: Array) -> tuple[Array, Array]:
        """Return the data pieces and the offsets of these rows."""
        if self._appended is not None:
            return self._appended[0][index], self._appended[1][index]
        pieces = np.searchsorted(self.edges, index, "right") - 1
        return pieces, index - np.array(self.edges)[pieces]

    def rows_at(self, pieces: Array, offsets: Array) -> Array:
        """Return the rows in these places, which broadcast; -1 where there is none."""
        if self._appended is not None:
            return self._table[pieces, offsets]
        return np.where(offsets < self.counts[pieces], np.array(self.edges)[pieces] + offsets, -1)

    def rows_in(self, piece: int) -> slice | Array:
        if self._appended is not None:
            return self._table[piece, : self.counts[piece]]
        return slice(*self.edges[piece : piece + 2])

    def among(self, heights: Array) -> Array | None:
        """Return where each row is in a stack of pieces so high; None if they lead it, in order."""
        starts = np.cumsum(heights) - heights
        if self._appended is None and (starts == self.edges[:-1])[self.counts > 0].all():
            return None
        pieces, offsets = self._places()
        return starts[pieces] + offsets

    def _places(self) -> tuple[Array, Array]:
        return self._appended or _runs(self.counts)

    @cached_property
    def _table(self) -> Array:
        table = np.full((len(self.counts), self.height), -1)
        table[self._places()] = np.arange(self.edges[-1])
        return table


def owned_pieces(layout: Layout) -> list[list[int]] | None:
    """Return each worker's own data pieces, if all have some and each piece has one owner."""
    owned = [held[:own] for held, own in zip(layout.held, layout.own, strict=True)]
    plain = [[d for piece in each if (d := layout.copy_of(piece)) is not None] for each in owned]
    once = sorted(d for each in plain for d in each) == list(range(layout.data_pieces))
    return plain if once and all(plain) and sum(layout.own) == layout.data_pieces else None


def _apportioned(total: int, weights: Array) -> Array:
    """Return whole numbers with this sum, each within one of its share."""
    marks = np.cumsum(weights)
    return np.diff(np.rint(marks / marks[-1] * total).astype(np.int64), prepend=0)


def _runs(counts: Array) -> tuple[Array, Array]:
    """Return, for items in runs of these lengths, each one's run and its offset in that."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
