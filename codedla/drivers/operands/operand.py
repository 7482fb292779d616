"""Users' matrices, checked, and read a tile at a time so that none is copied whole."""

import mmap
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.operands import batches
from codedla.io.matrices.raw import RawFile

_TILE_ENTRIES = 2**20


class Operand:
    """A 2-D array or a canonical CSR array, which is never written to. The latter is its own."""

    def __init__(
        self, values: Any, mapping: mmap.mmap | None = None, file: RawFile | None = None
    ) -> None:
        self.values = values
        self._mapping = mapping
        self.file = file
        self.shape: tuple[int, int] = (int(values.shape[0]), int(values.shape[1]))
        self.sparse = _checks.sparse(values)
        self.in_memory = mapping is None and not self.sparse
        self.dtype = _checks.floating("A", values.dtype)

    @staticmethod
    def read(name: str, A: Any) -> Any:
        """Return an array or a sparse matrix, from one of those or from a path."""
        if isinstance(A, str | os.PathLike):
            from codedla.io.inputs import read_matrix  # workers have no use for the file formats

            return read_matrix(A)
        if isinstance(A, np.memmap) or (_checks.sparse(A) and A.ndim == 2):
            return A
        if hasattr(A, "matvec"):
            raise TypeError(
                f"{name} is a linear operator ({type(A).__name__}), but its entries are needed; "
                "give an array, a sparse matrix or a path, or multiply by the operator with @"
            )
        if isinstance(A, list | tuple):
            batches.warn_of_labels(name, A, stacklevel=3)
        return dense(name, A)

    @classmethod
    def of(cls, A: Any, name: str = "A") -> "Operand":
        A = cls.read(name, A)
        shared = isinstance(A, np.memmap) and A.mode == "r" and isinstance(A.base, mmap.mmap)
        _checks.floating(name, A.dtype)
        if A.ndim != 2:
            raise ValueError(f"{name} must have 2 dimensions, but has shape {A.shape}")
        if shared:
            return cls(np.asarray(A), A.base, RawFile.of(A))
        return cls(_canonical(A) if _checks.sparse(A) else np.asarray(A))

    def transposed(self) -> "Operand":
        return Operand(self.values.T.tocsr() if self.sparse else self.values.T, self._mapping)

    def tile(self, rows: slice, columns: slice) -> Array:
        """Return these entries as a dense array, which may be a view."""
        tile = self.values[rows, columns]
        if self._mapping is not None:  # or a file's pages would add up in the root's memory
            tile = np.array(tile)
            self._mapping.madvise(mmap.MADV_DONTNEED)
        return tile.toarray() if self.sparse else tile

    def reduce_rows(self, measure: Any, combine: np.ufunc) -> Array:
        """Return ``combine`` over each row of ``measure(entries)``, in float64.

        ``measure`` maps a 2-D tile to one number for each of its rows.
        """
        result = np.zeros(self.shape[0])
        if self.sparse:
            filled = np.flatnonzero(np.diff(self.values.indptr))
            each = measure(self.values.data[:, None]).astype(np.float64, copy=False)
            if len(filled):
                result[filled] = combine.reduceat(each, self.values.indptr[filled])
            return result
        for rows, columns in self._tiles():
            combine(result[rows], measure(self.tile(rows, columns)), out=result[rows])
        return result

    def combine_rows(self, weights: Array) -> Array:
        """Return ``weights @ A`` in double precision."""
        if self.sparse:
            return weights @ self.values
        total = np.zeros(self.shape[1], np.promote_types(self.dtype, np.float64))
        for rows, columns in self._tiles():
            total[columns] += weights[rows] @ self.tile(rows, columns)
        return total

    def checksum(self) -> int:
        """Of a dense matrix's bytes."""
        total = 0
        for rows, columns in self._tiles():
            total = zlib.crc32(self.tile(rows, columns).ravel("K").view(np.uint8).data, total)
        return total

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        """Cover the matrix in the order of its memory."""
        by_column = abs(self.values.strides[0]) < abs(self.values.strides[1])
        lines, length = self.shape[::-1] if by_column else self.shape
        width = max(1, min(length, _TILE_ENTRIES))
        height = _TILE_ENTRIES // width
        for top in range(0, lines, height):
            for left in range(0, length, width):
                major, minor = slice(top, top + height), slice(left, left + width)
                yield (minor, major) if by_column else (major, minor)


def dense(name: str, values: Any) -> Array:
    """Return an array, also for a sparse matrix or vector."""
    if not _checks.sparse(values):
        return _checks.array(name, values)
    matrix = values if values.ndim == 2 else values.reshape(1, -1)
    return _canonical(matrix).toarray().reshape(values.shape)


def _canonical(A: Any) -> Any:
    """Return a CSR copy, with repeated entries added up as in a product: not in a narrow type."""
    import scipy.sparse

    if A.format != "coo":  # on the way from which SciPy would add them up
        A = scipy.sparse.csr_array(A, copy=A.format == "csr")
        if A.has_canonical_format:
            return A
    entries = A.tocoo(copy=False)

    def summed(dtype: DTypeLike) -> Any:
        data = entries.data.astype(dtype, copy=False)
        return scipy.sparse.csr_array((data, (entries.row, entries.col)), A.shape)

    wide = summed(np.promote_types(A.dtype, np.float64))
    if A.dtype.kind in "fc":
        return wide.astype(A.dtype, copy=False)
    whole = summed(np.uint64 if A.dtype.kind == "u" else np.int64)
    wrapped = (np.abs(wide.data - whole.data) > 2**63).any()
    return wide if wrapped else whole
