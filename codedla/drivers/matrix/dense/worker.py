"""A worker's side of reading and editing the rows of its dense pieces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.worker import DenseBlock, Share
from codedla.pools.work import Step

_NO_OFFSETS = np.empty(0, np.int64)


class Stripes(NamedTuple):
    """Asks for the same rows of all the pieces of some codewords."""

    length: int  # of a codeword
    offsets: dict[int, Array]  # by codeword, rising
    columns: dict[int, Array] | None = None  # likewise, a row of them for each offset; or all


class Plain(NamedTuple):
    """Asks for some rows of some pieces. A worker answers once, for those in its own share."""

    offsets: dict[int, Array]  # by piece, rising


class EditableBlock(DenseBlock):
    """Rows that are appended to a piece lie in a tail, so that the piece need not be copied."""

    def __init__(self, share: Share, shape: tuple[int, int], dtypes: list[np.dtype[Any]]) -> None:
        super().__init__(share, shape, dtypes)
        self.version = 0
        self._tails: dict[int, Array] = {}  # by place, with room to grow

    def own(self, request: Any) -> Iterator[Step | None]:
        if not isinstance(request, Plain):
            return super().own(request)
        asked = request.offsets.keys() & self._share.pieces[: self._share.own]
        found = {piece: self._read(self._place[piece], request.offsets[piece]) for piece in asked}
        return iter([Step(0, found, 0.0, True)])

    def _steps(self, request: Any, pieces: list[int], least_bytes: int) -> Iterator[Step | None]:
        if not isinstance(request, Stripes):
            return super()._steps(request, pieces, least_bytes)
        return (Step(p, self._stripes(request, p), 0.0, p == pieces[-1]) for p in pieces)

    def _stripes(self, request: Stripes, piece: int) -> Array:
        codeword = piece // request.length
        columns = None if request.columns is None else request.columns.get(codeword)
        return self._read(self._place[piece], request.offsets.get(codeword, _NO_OFFSETS), columns)

    def _parts(self, place: int, request: Any, least_bytes: int) -> list[Any]:
        parts = super()._parts(place, request, least_bytes)
        if place in self._tails:
            parts += self._cut(self._tail(place), request, least_bytes)
        return parts

    def _tail(self, place: int) -> Array:
        assert self._share.heights is not None
        return self._tails[place][: self._share.heights[place] - len(self.pieces[place])]

    def _spans(self, place: int, offsets: Array) -> Iterator[tuple[Array, Array, slice]]:
        """Yield each array of a piece, the offsets within it, and which of ``offsets`` they are."""
        start = 0
        for array in [self.pieces[place], *([self._tail(place)] if place in self._tails else [])]:
            span = slice(*np.searchsorted(offsets, [start, start + len(array)]))
            yield array, offsets[span] - start, span
            start += len(array)

    def _read(self, place: int, offsets: Array, columns: Array | None = None) -> Array:
        piece = self.pieces[place]
        found = np.zeros(
            (len(offsets), (piece if columns is None else columns).shape[1]), piece.dtype
        )
        for array, within, span in self._spans(place, offsets):
            if columns is None:
                array.take(within, 0, found[span], "clip")  # any other mode goes through a buffer
            else:
                found[span] = array[within[:, None], columns[span]]
        return found

    def put(self, place: int, offsets: Array, rows: Array) -> None:
        for array, within, span in self._spans(place, offsets):
            array[within] = rows[span]

    def add(self, place: int, offsets: Array, rows: Array) -> None:
        for array, within, span in self._spans(place, offsets):
            array[within] += rows[span]

    def mix(self, place: int, offsets: list[int], rows: Array, weights: list[float]) -> None:
        """Add a multiple of each row, one at a time: offsets may repeat, in any order."""
        piece, term = self.pieces[place], np.empty_like(rows[0])
        for offset, row, weight in zip(offsets, rows, weights, strict=True):
            within = offset < len(piece)
            target = piece[offset] if within else self._tails[place][offset - len(piece)]
            target += np.multiply(row, weight, term)

    def grow(self, share: Share) -> "EditableBlock":
        """An update that adds zeros to the pieces, up to the share's heights."""
        assert share.heights is not None
        for place, (piece, height) in enumerate(zip(self.pieces, share.heights, strict=True)):
            tail = self._tails.get(place, piece[:0])
            if (needed := height - len(piece)) > len(tail):
                room = np.zeros((max(needed, 3 * len(tail) // 2), piece.shape[1]), piece.dtype)
                room[: len(tail)] = tail
                self._tails[place] = room
        self._share = share
        return self


@dataclass
class Patch:
    """An update that edits rows: it lists the arguments for the block's methods.

    It may come twice. So the sums, whose arrays it owns, are done only the first time.
    """

    version: int
    puts: list[tuple[int, Array, Array]] = field(default_factory=list)
    adds: list[tuple[int, Array, Array]] = field(default_factory=list)
    mixes: list[tuple[int, list[int], Array, list[float]]] = field(default_factory=list)

    def __call__(self, block: EditableBlock) -> EditableBlock:
        for put in self.puts:
            block.put(*put)
        if self.version > block.version:
            block.version = self.version
            for add in self.adds:
                block.add(*add)
            for mix in self.mixes:
                block.mix(*mix)
        return block
