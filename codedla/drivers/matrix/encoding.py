"""Encodes a matrix as dense pieces, a slab at a time, so that the root never holds a copy.

Data piece d is the d-th run of rows, padded with zeros. A `Placement` may make them unequal.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.layout import Layout
from codedla.drivers.matrix import slabs
from codedla.drivers.matrix.dense.placement import Placement
from codedla.drivers.matrix.product import Batch
from codedla.drivers.matrix.slabs import Layer, Slab
from codedla.drivers.matrix.worker import DenseBlock, NewBlock, Share, Tile
from codedla.drivers.operands.operand import Operand
from codedla.pools.work import Update

_SLAB_BYTES = 36 * 2**20


class Storage(NamedTuple):
    kind: type[DenseBlock]
    work: np.dtype[Any]  # what is encoded in
    copies: np.dtype[Any]  # what plain pieces are kept in
    parity: np.dtype[Any]

    def room(self, layout: Layout, share: Share, shape: tuple[int, int]) -> NewBlock:
        dtypes = [self.parity if layout.copy_of(p) is None else self.copies for p in share.pieces]
        return NewBlock(self.kind, share, shape, dtypes)


def piece_rows(rows: int, layout: Layout) -> int:
    return Placement.equal(rows, layout).height


class Encoder:
    def __init__(
        self,
        A: Operand,
        layout: Layout,
        layers: list[Layer],
        storage: Storage,
        placement: Placement | None = None,
    ) -> None:
        self._A, self._layout, self._layers, self._storage = A, layout, layers, storage
        placement = placement or Placement.equal(A.shape[0], layout)
        self._height, self._edges = placement.height, placement.edges
        self._parity = len(slabs.parity_pieces(layout))
        # Where a piece lies in memory as its worker will keep it, it is sent whole and not copied.
        direct = A.in_memory and A.values.flags.c_contiguous and A.values.dtype == storage.copies
        unpadded = np.logical_and.accumulate(placement.counts == placement.heights)
        self._whole = int(unpadded.sum()) if direct and len(layers) == 1 else 0
        # Whole pieces take no room in a slab, but a strip of them is loaded to be encoded.
        room = max(layout.data_pieces - self._whole, layout.data_pieces // 2, 1) + self._parity
        entries = _SLAB_BYTES // storage.work.itemsize // room
        self._width = max(1, min(A.shape[1], entries))
        self._depth = max(1, min(self._height, entries // self._width))

    def batches(self, shares: list[Share]) -> Iterator[Batch]:
        return itertools.chain(self.rooms(shares), self.whole_pieces(), self.slabs())

    def rooms(self, shares: list[Share]) -> Iterator[Batch]:
        storage, height, columns = self._storage, self._height, self._A.shape[1]
        rooms: dict[int, Update] = {}
        for worker, share in enumerate(shares):
            rooms[worker] = storage.room(self._layout, share, (height, columns * len(self._layers)))
        yield Batch(rooms, 0.0)

    def whole_pieces(self) -> Iterator[Batch]:
        if self._whole:
            yield Batch(dict(enumerate(map(self._whole_pieces, self._layout.held))), 0.0)

    def slabs(self) -> Iterator[Batch]:
        storage, height, columns = self._storage, self._height, self._A.shape[1]
        tops, lefts = range(0, height, self._depth), range(0, columns, self._width)
        corners = list(itertools.product(tops, lefts, range(len(self._layers))))
        # While one buffer is on its way, the other is filled.
        size = self._parity * self._depth * self._width
        buffers = [np.empty(size, storage.work) for _ in corners[:2]]
        for number, corner in enumerate(corners):
            yield Batch(self._slab(*corner, buffers[number % 2]), (number + 1) / len(corners))

    def _whole_pieces(self, held: list[int]) -> Tile:
        parts = {}
        for place, piece in enumerate(held):
            if (d := self._layout.copy_of(piece)) is not None and d < self._whole:
                rows = slice(*self._edges[d : d + 2])
                parts[place] = self._layers[0].plain(self._A.values[rows], rows.start)
        return Tile((slice(None), slice(None)), parts)

    def _slab(self, top: int, left: int, index: int, buffer: Array) -> dict[int, Update]:
        layer, height, columns = self._layers[index], self._height, self._A.shape[1]
        depth, width = min(self._depth, height - top), min(self._width, columns - left)
        starts = [start + top for start in self._edges[:-1]]
        spans = map(slice, starts, np.minimum(np.add(starts, depth), self._edges[1:]).tolist())
        data = [self._A.tile(rows, slice(left, left + width)) for rows in spans]
        room = buffer[: self._parity * depth * width].reshape(-1, depth, width)
        first = index * columns + left
        where = slice(top, top + depth), slice(first, first + width)
        tiles = slabs.tiles(
            self._layout, layer, Slab(data, starts), where, room, self._storage.parity, self._whole
        )
        return {worker: tile for worker, tile in tiles.items() if tile.parts}
