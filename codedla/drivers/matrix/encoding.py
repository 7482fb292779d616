"""Encodes a matrix as dense pieces, a slab at a time, so that the root never holds a copy.

Data piece d is the d-th run of rows, padded with zeros. A slab is the same few rows of every
piece. Plain pieces are sent as they are in the matrix, and their workers load them.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Code, DenseCode
from codedla.codes.layout import Layout
from codedla.drivers.matrix.product import Batch
from codedla.drivers.matrix.worker import DenseBlock, Load, NewBlock, Share, Tile, copy
from codedla.drivers.operands.operand import Operand
from codedla.kernels.rows import combine
from codedla.pools.wire.messages import Update

_SLAB_BYTES = 36 * 2**20
_STRIP_BYTES = 2**22  # of data that is loaded and encoded while in cache


class Layer(NamedTuple):
    """One encoding of the matrix. A piece's rows hold one layer after another."""

    code: Code
    loader: Callable[[slice], Load]  # for these rows of the matrix
    factors: Array | None = None  # if loading only multiplies each row by a number
    loads_copies: bool = True  # or else plain pieces are kept as they are

    def copy_loader(self, rows: slice) -> Load:
        return self.loader(rows) if self.loads_copies else copy


class Storage(NamedTuple):
    kind: type[DenseBlock]
    work: np.dtype[Any]  # what is encoded in
    copies: np.dtype[Any]  # what plain pieces are kept in
    parity: np.dtype[Any]


def piece_rows(rows: int, layout: Layout) -> int:
    return max(1, math.ceil(rows / layout.data_pieces))


class Encoder:
    def __init__(self, A: Operand, layout: Layout, layers: list[Layer], storage: Storage) -> None:
        self._A, self._layout, self._layers, self._storage = A, layout, layers, storage
        self._height = piece_rows(A.shape[0], layout)
        self._copy_of = {piece: layout.copy_of(piece) for held in layout.held for piece in held}
        # The parity's order in a slab, in which each worker's lies together.
        parity = [piece for piece, original in self._copy_of.items() if original is None]
        self._place = {piece: place for place, piece in enumerate(parity)}
        # Where a piece lies in memory as its worker will keep it, it is sent whole and not copied.
        direct = A.in_memory and A.values.flags.c_contiguous and A.values.dtype == storage.copies
        self._whole = A.shape[0] // self._height if direct and len(layers) == 1 else 0
        # Whole pieces take no room in a slab, but a strip of them is loaded to be encoded.
        room = max(layout.data_pieces - self._whole, layout.data_pieces // 2, 1) + len(parity)
        entries = _SLAB_BYTES // storage.work.itemsize // room
        self._width = max(1, min(A.shape[1], entries))
        self._depth = max(1, min(self._height, entries // self._width))
        strip = _STRIP_BYTES // storage.work.itemsize // (layout.code.k * self._width)
        self._strip = max(1, min(self._depth, strip))
        self._scratch = np.empty((layout.code.k, self._strip * self._width), storage.work)

    def batches(self, shares: list[Share]) -> Iterator[Batch]:
        storage, height, columns = self._storage, self._height, self._A.shape[1]
        rooms: dict[int, Update] = {}
        for worker, share in enumerate(shares):
            dtypes = [storage.parity if p in self._place else storage.copies for p in share.pieces]
            rooms[worker] = NewBlock(
                storage.kind, share, (height, columns * len(self._layers)), dtypes
            )
        yield Batch(rooms, 0.0)
        if self._whole:
            yield Batch(dict(enumerate(map(self._whole_pieces, self._layout.held))), 0.0)

        tops, lefts = range(0, height, self._depth), range(0, columns, self._width)
        slabs = list(itertools.product(tops, lefts, range(len(self._layers))))
        # While one buffer is on its way, the other is filled.
        size = len(self._place) * self._depth * self._width
        buffers = [np.empty(size, storage.work) for _ in slabs[:2]]
        for number, corner in enumerate(slabs):
            yield Batch(self._slab(*corner, buffers[number % 2]), (number + 1) / len(slabs))

    def _whole_pieces(self, held: list[int]) -> Tile:
        parts = {}
        for place, piece in enumerate(held):
            if (d := self._copy_of[piece]) is not None and d < self._whole:
                rows = slice(d * self._height, (d + 1) * self._height)
                parts[place] = self._A.values[rows], self._layers[0].copy_loader(rows)
        return Tile((slice(None), slice(None)), parts)

    def _slab(self, top: int, left: int, index: int, buffer: Array) -> dict[int, Update]:
        layer, height, columns = self._layers[index], self._height, self._A.shape[1]
        depth, width = min(self._depth, height - top), min(self._width, columns - left)
        starts = range(top, height * self._layout.data_pieces, height)
        data = [self._A.tile(slice(s, s + depth), slice(left, left + width)) for s in starts]
        parity = buffer[: len(self._place) * depth * width].reshape(-1, depth, width)
        if self._place:
            self._encode(layer, data, starts, parity)
        parity = parity.astype(self._storage.parity, copy=False)
        plain = {
            d: (
                np.ascontiguousarray(data[d]),
                layer.copy_loader(slice(starts[d], starts[d] + len(data[d]))),
            )
            for d in set(self._copy_of.values())
            if d is not None and d >= self._whole
        }
        first, updates = index * columns + left, dict[int, Update]()
        for worker, held in enumerate(self._layout.held):
            parts: dict[int, tuple[Array, Load]] = {}
            for place, piece in enumerate(held):
                if (d := self._copy_of[piece]) is None:
                    parts[place] = parity[self._place[piece]], copy
                elif d in plain:
                    parts[place] = plain[d]
            if parts:
                updates[worker] = Tile(
                    (slice(top, top + depth), slice(first, first + width)), parts
                )
        return updates

    def _encode(self, layer: Layer, data: list[Array], starts: range, parity: Array) -> None:
        code, (_, depth, width) = layer.code, parity.shape
        indices = np.flatnonzero(code._copy_of < 0).tolist()
        for codeword in range(self._layout.codewords):
            members = slice(codeword * code.k, (codeword + 1) * code.k)
            out = [parity[self._place[codeword * code.n + index]] for index in indices]
            if (
                isinstance(code, DenseCode)
                and layer.factors is not None
                and _foldable(data[members], out)
            ):
                # Scaling the weights, and not the rows, saves a pass over the matrix.
                factors = layer.factors[np.add.outer(np.arange(depth), starts[members]), 0]
                combine(code._weights * factors[:, None, :], out, data[members])
                continue
            for top in range(0, depth, self._strip):
                strip = slice(top, min(top + self._strip, depth))
                loaded = self._scratch[:, : (strip.stop - top) * width]
                for entries, start, flat in zip(
                    data[members], starts[members], loaded, strict=True
                ):
                    part, rows = entries[strip], flat.reshape(-1, width)
                    layer.loader(slice(start + top, start + top + len(part)))(
                        part, rows[: len(part)]
                    )
                    rows[len(part) :] = 0
                code._parity([piece[strip].reshape(-1) for piece in out], loaded)


def _foldable(data: list[Array], out: list[Array]) -> bool:
    """Say whether the kernel can read the data as it lies, and its rows outweigh their weights."""
    shape, dtype = out[0].shape, out[0].dtype
    return shape[1] >= 32 * len(out) and all(
        x.shape == shape and x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned
        for x in data
    )
