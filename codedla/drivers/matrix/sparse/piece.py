"""A run of a matrix's rows, as the worker that holds a copy keeps it.

It is cut into *segments*, each about one step of work: CSR arrays, dense arrays or operators.
"""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.matrix.checksum import row_weights
from codedla.drivers.matrix.sparse.columns import Columns
from codedla.drivers.operands.scaling import rescale

_STEP_ENTRIES = 2**18


def stacked(blocks: list[Any]) -> Any:
    """Return arrays, or CSR arrays, one above another. A single one is not copied."""
    if len(blocks) == 1:
        return blocks[0]
    if not _checks.sparse(blocks[0]):
        return np.concatenate(blocks)
    import scipy.sparse  # workers of a dense matrix do without

    return scipy.sparse.vstack(blocks, format="csr")


def scaled(rows: Any, exponents: Array) -> Any:
    """Return a copy, with row i multiplied by ``2**exponents[i]``."""
    rows = rows.copy()
    if _checks.sparse(rows):
        rescale(rows.data, np.repeat(exponents, np.diff(rows.indptr)), rows.data)
    else:
        rescale(rows, exponents[:, None], rows)
    return rows


def cut_up(rows: Any) -> list[Any]:
    """Return the segments of an array or a CSR array."""
    sparse = _checks.sparse(rows)
    steps = min((rows.nnz if sparse else rows.size) // _STEP_ENTRIES, rows.shape[0])
    edges = np.linspace(0, rows.shape[0], max(1, steps) + 1).astype(int)
    segments = [rows[a:b] for a, b in itertools.pairwise(edges)] if steps > 1 else [rows]
    return [_narrowed(each) for each in segments] if sparse else segments


def _narrowed(rows: Any) -> Any:
    """A product's time goes by the bytes that it reads."""
    if max(*rows.shape, rows.nnz) < 2**31:
        rows.indices = rows.indices.astype(np.int32, copy=False)
        rows.indptr = rows.indptr.astype(np.int32, copy=False)
    return rows


class Piece:
    """An ``index`` lists rows of the whole matrix, rising."""

    def __init__(self, first: int, segments: list[Any]) -> None:
        self.first = first
        self.segments = segments

    @property
    def stop(self) -> int:
        return self.first + sum(segment.shape[0] for segment in self.segments)

    def placed(self) -> Iterator[tuple[int, Any]]:
        """Yield each segment after the number of its first row."""
        heights = (segment.shape[0] for segment in self.segments)
        return zip(itertools.accumulate(heights, initial=self.first), self.segments, strict=False)

    def _touched(self, index: Array) -> Iterator[tuple[int, slice, Array]]:
        """Yield a segment's number, its part of ``index``, and those rows' places in it."""
        for number, (top, segment) in enumerate(list(self.placed())):
            start, stop = np.searchsorted(index, [top, top + segment.shape[0]]).tolist()
            if start < stop:
                yield number, slice(start, stop), index[start:stop] - top

    @cached_property
    def columns(self) -> Columns:
        width = self.segments[0].shape[1]
        if not all(map(_checks.sparse, self.segments)):
            return Columns.every(width)
        return Columns.among([segment.indices for segment in self.segments], width)

    def used_columns(self) -> Columns:
        return self.columns

    def combination(self, exponents: Array) -> tuple[Columns, list[Array]]:
        """Return its part of the checksum."""
        index = np.arange(self.first, self.stop)
        weights = row_weights(exponents, self.segments[0].dtype, index)
        return self.transposed_product(weights[:, None])

    def transposed_product(self, y: Array) -> tuple[Columns, list[Array]]:
        """Return the columns that it uses, and ``piece.T @ y`` at those."""
        total: list[Array] = []
        for top, segment in self.placed():
            mine = y[top - self.first :][: segment.shape[0]]
            terms = self.columns.pick(segment.T @ mine)
            total = [a + b for a, b in zip(total, terms, strict=True)] if total else terms
        return self.columns, total

    def diagonal(self) -> Array:
        return np.concatenate([segment.diagonal(top) for top, segment in self.placed()])

    def read(self, index: Array) -> Any:
        found = [self.segments[number][rows] for number, _, rows in self._touched(index)]
        return stacked(found) if found else None

    def write(self, index: Array, rows: Any) -> None:
        """Replace rows, or add them at the end. Doing it twice changes nothing more."""
        vars(self).pop("columns", None)
        for number, given, places in self._touched(index):
            self.segments[number] = _replaced(self.segments[number], places, rows[given])
        if (start := int(np.searchsorted(index, self.stop))) < len(index):
            self.segments[-1:] = cut_up(stacked([self.segments[-1], rows[start:]]))


def _replaced(segment: Any, places: Array, rows: Any) -> Any:
    if not _checks.sparse(segment):
        segment[places] = rows
        return segment
    starts, lengths = segment.indptr[places], np.diff(rows.indptr)
    if (segment.indptr[places + 1] - starts == lengths).all() and segment.data.flags.writeable:
        entries = np.repeat(starts - rows.indptr[:-1], lengths) + np.arange(rows.nnz)
        segment.data[entries] = rows.data
        segment.indices[entries] = rows.indices
        return segment
    order = np.arange(segment.shape[0])
    order[places] = len(order) + np.arange(len(places))
    return _narrowed(stacked([segment, rows])[order])
