"""A worker's side of a parallel set-up from parts.

Parity mixes rows from all over the matrix, so a slab has a little of many parts. The worker that
loads a part therefore first mails its entries to those who encode them.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.parallel.worker import SetUpBlock
from codedla.drivers.matrix.parts.source import Loader, Part
from codedla.drivers.operands.operand import dense
from codedla.pools.wire.payloads import Carried
from codedla.pools.work import Collect, Post, Step, Work


class Stack(NamedTuple):
    """The parts one above another; or with ``by_column``, the transpose of that."""

    load: Carried
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    by_column: bool = False

    def transposed(self) -> "Stack":
        return self._replace(shape=self.shape[::-1], by_column=not self.by_column)

    def opened(self) -> Any:
        return Loader(self.load)


class Deal(NamedTuple):
    parts: list[tuple[Part, int]]  # each with its first row
    # A row for each of everyone's slabs: its worker and number, and the bounds of its `Span`.
    slabs: Array
    letters: int  # how many other workers deal in this round


class _Cutting(NamedTuple):
    slab: int
    where: tuple[int, slice, slice]  # the data piece, rows and columns
    entries: Array


class DealingBlock(SetUpBlock):
    def own(self, request: Any) -> Work:
        return self._deal(request) if isinstance(request, Deal) else super().own(request)

    def _fill(self, number: int) -> Iterator[None]:
        """The letters have done that."""
        return iter(())

    def _deal(self, deal: Deal) -> Work:
        mail: dict[int, list[_Cutting]] = defaultdict(list)
        for part, first in deal.parts:
            for worker, cutting in self._cuttings(self._read(part).values, first, deal.slabs):
                mail[worker].append(cutting)
            yield None
        letters = [mail.pop(self._worker, [])]
        for worker, address in self._addresses.items():
            if deal.parts and worker != self._worker:
                yield Post(address, mail.pop(worker, []))
        yield Collect(deal.letters, letters)
        for letter in letters:
            for slab, where, entries in letter:
                self._slab_values(slab)[where] = entries
        yield Step(0, None, 0.0, True)

    def _cuttings(self, values: Any, first: int, slabs: Array) -> Iterator[tuple[int, _Cutting]]:
        height, by_column = self._room.shape[0], self._reader.by_column
        values = values.T if by_column else values
        corner = np.array([0, first] if by_column else [first, 0])
        starts, stops = slabs[:, [2, 4]], slabs[:, [3, 5]]
        for piece in range(corner[0] // height, (corner[0] + values.shape[0] - 1) // height + 1):
            origin = corner - [piece * height, 0]  # of the part, in this data piece
            lows, highs = np.maximum(starts, origin), np.minimum(stops, origin + values.shape)
            for i in np.flatnonzero((lows < highs).all(axis=1)):
                found = dense("a part", values[_box(lows[i] - origin, highs[i] - origin)])
                where = piece, *_box(lows[i] - starts[i], highs[i] - starts[i])
                entries = np.array(found, self._dtype, order="C")  # the next load may reuse it
                yield int(slabs[i, 0]), _Cutting(int(slabs[i, 1]), where, entries)


def _box(low: Array, high: Array) -> tuple[slice, slice]:
    return slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1]))
