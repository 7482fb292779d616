"""A worker's side of a parallel set-up: it reads slabs of the matrix, and deals out their pieces.

All slabs are read first, since a row cannot be scaled until its norm is known. Each is freed as it
is dealt out, so a worker's memory peaks at about what it keeps.
"""

import mmap
import pickle
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes.codec import Codec
from codedla.codes.layout import Layout
from codedla.drivers.matrix.checksum import row_weights
from codedla.drivers.matrix.slabs import Layer, Slab, parity_pieces, tiles
from codedla.drivers.matrix.worker import DenseBlock, NewBlock, Tile
from codedla.drivers.operands.operand import Operand
from codedla.drivers.operands.row_norms import log_norms, packed
from codedla.drivers.operands.scaling import RowScales
from codedla.io.matrices.raw import RawFile
from codedla.pools.work import Collect, Post, Step, Work


class Computed(Protocol):
    """A matrix that users' code gives in whole rows; or with ``by_column``, its transpose."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def by_column(self) -> bool: ...

    def opened(self) -> Any: ...


Reader: TypeAlias = RawFile | Computed


class Span(NamedTuple):
    """Where a slab lies."""

    rows: range  # within each data piece
    columns: range


class FileCheck(NamedTuple):
    """A block for one round, which says whether the worker sees a file."""

    file: RawFile

    def own(self, request: object) -> Work:
        yield Step(0, self.file.is_here(), 0.0, True)


class Read(NamedTuple):
    slabs: slice
    last: bool


class Combine:
    """Asks the first worker for the checksum, to which the others mail their parts."""


class Distribute(NamedTuple):
    slab: int
    letters: int  # how many other workers deal one out in this round


class SetUpBlock:
    """Stands in for a worker's block until that is filled. As an update, it is its own block."""

    def __init__(
        self,
        worker: int,
        addresses: dict[int, int],
        reader: Reader,
        layout: Array,
        room: NewBlock,
        slabs: list[Span],
    ) -> None:
        self._worker = worker
        self._addresses = addresses
        self._reader = reader
        self._pickled = layout
        self._room = room
        self._slabs = slabs
        self._dtype = _checks.floating("A", reader.dtype)
        self._values: dict[int, Array] = {}

    def __call__(self, before: None) -> "SetUpBlock":
        self._layout: Layout = pickle.loads(self._pickled.data)
        self._block = self._room(None)
        reader = self._reader
        self._read: Any = reader.read if isinstance(reader, RawFile) else reader.opened()
        self._rows = rows_of(self._slabs)
        self._logs = np.full((self._layout.data_pieces, len(self._rows)), -np.inf)
        return self

    def take_scales(self, exponents: Array, signs: Array | None, copies_too: bool) -> "SetUpBlock":
        """Without signs, rows are not scaled."""
        self._exponents = exponents
        self._signs = signs
        self._copies_too = copies_too
        return self

    def finish(self) -> DenseBlock:
        return self._block

    def own(self, request: Read | Combine | Distribute) -> Work:
        result: Any = None
        if isinstance(request, Combine):
            result = yield from self._combination()
        elif isinstance(request, Distribute):
            letters: list[Tile] = []
            if request.slab in self._values:
                for worker, tile in self._tiles(request.slab):
                    if worker == self._worker:
                        letters.append(tile)
                    else:
                        yield Post(self._addresses[worker], tile)
            yield Collect(request.letters, letters)
            for tile in letters:
                tile(self._block)
        else:
            for number in range(len(self._slabs))[request.slabs]:
                yield from self._fill(number)
                self._measure(number)
            result = packed(self._logs) if request.last else None
        yield Step(0, result, 0.0, True)

    def extra(self, request: Any, wanted: list[int]) -> Work:
        return iter(())

    def _within(self, slab: Span) -> slice:
        start = int(np.searchsorted(self._rows, slab.rows.start))
        return slice(start, start + len(slab.rows))

    def _slab_values(self, number: int) -> Array:
        """Return them, shape (data pieces, rows, columns). At first they are zeros."""
        if number not in self._values:
            slab = self._slabs[number]
            shape = self._layout.data_pieces, len(slab.rows), len(slab.columns)
            # A mapping of its own goes back to the system when it is freed.
            memory = mmap.mmap(-1, int(np.prod(shape)) * self._dtype.itemsize, mmap.MAP_PRIVATE)
            self._values[number] = np.ndarray(shape, self._dtype, memory)
        return self._values[number]

    def _fill(self, number: int) -> Iterator[None]:
        slab, values = self._slabs[number], self._slab_values(number)
        height = self._room.shape[0]
        total = self._reader.shape[0]
        if len(slab.rows) == height:
            values.reshape(-1, len(slab.columns))[:total] = self._read(range(total), slab.columns)
            return
        for piece, start in zip(values, range(slab.rows.start, total, height), strict=False):
            rows = range(start, min(start + len(slab.rows), total))
            piece[: len(rows)] = self._read(rows, slab.columns)
            yield None

    def _measure(self, number: int) -> None:
        values, rows = self._slab_values(number), self._within(self._slabs[number])
        logs = log_norms(Operand(values.reshape(-1, values.shape[2]))).reshape(values.shape[:2])
        self._logs[:, rows] = joined(self._logs[:, rows], logs)

    def _combination(self) -> Generator[Post | Collect, None, Array | None]:
        if self._worker != (first := min(self._addresses)):
            yield Post(self._addresses[first], self._sums())
            return None
        letters = [self._sums()]
        yield Collect(len(self._addresses) - 1, letters)
        total = np.zeros(self._reader.shape[1], np.promote_types(self._dtype, np.float64))
        for sums in letters:
            for run, part in sums.items():
                total[run.start : run.stop] += part
        return total

    def _sums(self) -> dict[range, Array]:
        """Return the slabs' part of the checksum, by run of columns."""
        sums: dict[range, Array] = {}
        starts = np.arange(self._layout.data_pieces) * self._room.shape[0]
        for number, slab in enumerate(self._slabs):
            rows = np.add.outer(starts, slab.rows).ravel()
            weights = row_weights(self._exponents[:, self._within(slab)].ravel(), self._dtype, rows)
            values = self._values[number].reshape(len(rows), -1)
            sums[slab.columns] = sums.get(slab.columns, 0) + weights @ values
        return sums

    def _tiles(self, number: int) -> Iterator[tuple[int, Tile]]:
        span = self._slabs[number]
        values = self._values.pop(number)
        layout = self._layout
        rows = self._within(span)
        depth = len(span.rows)
        scales = None
        if self._signs is not None:
            scales = RowScales.of(-self._exponents[:, rows].ravel(), self._signs[:, rows].ravel())
        layer = Layer.scaled(Codec(layout.code).encoder, scales, self._copies_too)
        slab = Slab(list(values), range(0, len(values) * depth, depth))
        where = slice(span.rows.start, span.rows.stop), slice(span.columns.start, span.columns.stop)
        work = np.promote_types(self._dtype, float)
        room = np.empty((len(parity_pieces(layout)), *values.shape[1:]), work)
        found = tiles(layout, layer, slab, where, room, work)
        return ((worker, found[worker]) for worker in self._addresses)


def rows_of(slabs: list[Span]) -> Array:
    """Return the rows of a data piece that the slabs touch, in order."""
    runs = sorted({(slab.rows.start, slab.rows.stop) for slab in slabs})
    return np.concatenate([np.arange(*run) for run in [(0, 0), *runs]])


def joined(logs: Array, more: Array) -> Array:
    """Return log2 of the norms of rows, from those of two parts of them."""
    with np.errstate(invalid="ignore"):
        return np.logaddexp2(2 * logs, 2 * more) / 2
