"""What solvers ask of a worker's pieces in place of a plain product."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.matrix.sparse.piece import Piece
from codedla.drivers.matrix.worker import Operation

_NONZEROS = 4  # in each row of a sketch
_TILE_ENTRIES = 2**16  # of a dense piece, so that a tile is still in the cache when it is used
_LEAST_TILE_ROWS = 32  # for each vector; fewer spend their time on the sums of the tiles


@dataclass
class Sketch(Operation):
    """A product with a sparse random matrix, which each worker draws for itself.

    The columns are cut into a few bands, and each row has a random sign at a random place in each
    band (Kane and Nelson). It is linear in the piece, so it is decoded like any product.
    """

    shape: tuple[int, int]
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Sketch, (self.shape, self.seed)

    @cached_property
    def matrix(self) -> Any:
        import scipy.sparse  # workers of a dense matrix otherwise do without

        rows, columns = self.shape
        band = columns // _NONZEROS
        draws = np.random.default_rng(self.seed).integers(2 * band, size=(rows, _NONZEROS))
        places = draws // 2 + band * np.arange(_NONZEROS)
        values = (draws % 2 * 2 - 1) / math.sqrt(_NONZEROS)
        starts = np.arange(0, values.size + 1, _NONZEROS)
        return scipy.sparse.csr_array((values.ravel(), places.ravel(), starts), self.shape)

    def on(self, part: Any) -> Array:
        return self._of_rows(part.T, 0).T

    def of_transpose(self, piece: Piece) -> Array:
        """Return a piece's term in the product of the whole matrix's transpose."""
        terms = (self._of_rows(segment, top) for top, segment in piece.placed())
        return reduce(np.add, terms).T

    def _of_rows(self, rows: Any, top: int) -> Any:
        count, width = rows.shape
        if _checks.sparse(rows):
            return (self.matrix[top : top + count].T @ rows).toarray()
        if rows.flags.c_contiguous:
            return self.matrix[top : top + count].T @ rows
        total = np.zeros((self.shape[1], width), np.promote_types(rows.dtype, np.float64))
        step = max(self.shape[1], _TILE_ENTRIES // max(1, width))
        for start in range(0, count, step):  # SciPy would transpose them all at once
            stop = min(start + step, count)
            total += self.matrix[top + start : top + stop].T @ rows[start:stop]
        return total


class Term(Operation):
    """A piece's term of a sum. It is not linear in the piece, so it needs plain copies."""

    def keep(self, results: list[Array], result: Array) -> None:
        results[:] = [self.total([*results, result])]

    @np.errstate(all="ignore")  # the solvers look at the result's range
    def total(self, terms: Iterable[Array]) -> Array:
        return reduce(np.add, terms)


class Gram(Term):
    """Of ``A^H A``, for a dense matrix."""

    def __init__(self, columns: int) -> None:
        self.shape = columns, columns

    def on(self, part: Any) -> Array:
        rows = part.astype(np.promote_types(part.dtype, np.float64), copy=False)
        with np.errstate(all="ignore"):
            return rows.conj().T @ rows


class Normal(Term):
    """Of ``A^H (A x)``."""

    def __init__(self, x: Array) -> None:
        self.x = x
        self.shape = x.shape

    def on(self, part: Any) -> Array:
        if not isinstance(part, np.ndarray):
            return self._term(part)
        step = max(_LEAST_TILE_ROWS * self.shape[1], _TILE_ENTRIES // self.shape[0])
        tops = range(0, max(1, len(part)), step)
        return self.total(self._term(part[top : top + step]) for top in tops)

    def _term(self, rows: Any) -> Array:
        if isinstance(rows, np.ndarray):
            rows = rows.astype(self.x.dtype, copy=False)
        return (rows.T @ (rows @ self.x).conj()).conj()
