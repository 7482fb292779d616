"""Encodes a matrix as dense pieces, a slab at a time, so that the root never holds a copy.

Row ``r * K + d`` of the matrix is row r of data piece d, where K counts the data pieces. So a
slab of neighbouring rows holds whole codewords, and a file is read from front to back.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Code
from codedla.codes.layout import Layout
from codedla.drivers.blocks import DenseBlock, Share, Tile
from codedla.drivers.operands import Operand
from codedla.drivers.product import Batch
from codedla.pools.protocol import Update

_SLAB_BYTES = 2**23
_WHOLE_ROW_BYTES = 2**25  # a slab of one row to a piece may be this large before it is cut


class Layer(NamedTuple):
    """One encoding of the matrix. A piece's rows hold one layer after another."""

    code: Code
    load: Callable[[Array, slice, int, Array], object]  # (entries, their rows, data piece, out)


class Storage(NamedTuple):
    kind: type[DenseBlock]
    work: np.dtype[Any]  # what is encoded in
    copies: np.dtype[Any]  # what plain pieces are kept in
    parity: np.dtype[Any]


def piece_rows(rows: int, layout: Layout) -> int:
    return max(1, math.ceil(rows / layout.data_pieces))


def in_row_order(z: Array) -> Array:
    """View (data piece, row, ...) as (row, data piece, ...), which flattens to the matrix's."""
    return z.swapaxes(0, 1)


def encode(
    A: Operand, layout: Layout, shares: list[Share], layers: list[Layer], storage: Storage
) -> Iterator[Batch]:
    height, columns = piece_rows(A.shape[0], layout), A.shape[1]
    count = layout.data_pieces
    pieces = [piece for held in layout.held for piece in held]  # a worker's lie together
    place_of = {piece: place for place, piece in enumerate(pieces)}
    copy_of = [layout.copy_of(piece) for piece in pieces]
    edges = np.cumsum([0, *map(len, layout.held)]).tolist()
    # Data pieces that no worker holds as they are get rows of their own, after the rest.
    spare = itertools.count(len(pieces))
    first_copy = {d: place for place, d in reversed(list(enumerate(copy_of))) if d is not None}
    homes = [first_copy[d] if d in first_copy else next(spare) for d in range(count)]
    slots = next(spare)

    width = max(1, min(columns, _WHOLE_ROW_BYTES // (slots * storage.work.itemsize)))
    depth = max(1, min(height, _SLAB_BYTES // (slots * width * storage.work.itemsize)))
    slabs = list(
        itertools.product(range(0, height, depth), range(0, columns, width), range(len(layers)))
    )
    # While one buffer is on its way, the other is filled.
    buffers = [np.empty(slots * depth * width, storage.work) for _ in slabs[:2]]

    for number, (top, left, layer) in enumerate(slabs):
        code, load = layers[layer]
        rows = slice(top, min(top + depth, height))
        entries = A.tile(slice(top * count, rows.stop * count), slice(left, left + width))
        shape = (slots, rows.stop - top, entries.shape[1])
        slab = buffers[number % 2][: math.prod(shape)].reshape(shape)
        for d, home in enumerate(homes):
            source = entries[d::count]
            load(source, slice(top, top + len(source)), d, slab[home, : len(source)])
            slab[home, len(source) :] = 0
        flat = slab.reshape(slots, -1)
        for place, original in enumerate(copy_of):
            if original is not None and place != homes[original]:
                flat[place] = flat[homes[original]]
        for codeword in range(layout.codewords):
            parity = (np.flatnonzero(code._copy_of < 0) + codeword * code.n).tolist()
            if parity:
                data = homes[codeword * code.k : (codeword + 1) * code.k]
                code._parity([flat[place_of[p]] for p in parity], [flat[home] for home in data])
        updates: dict[int, Update] = {}
        for worker, (start, stop) in enumerate(itertools.pairwise(edges)):
            middle = start + sum(d is not None for d in copy_of[start:stop])  # copies come first
            stacks = [
                slab[start:middle].astype(storage.copies, copy=False),
                slab[middle:stop].astype(storage.parity, copy=False),
            ]
            size, corner = (height, columns * len(layers)), (top, layer * columns + left)
            updates[worker] = Tile(storage.kind, shares[worker], size, corner, stacks)
        yield Batch(updates, (number + 1) / len(slabs))
