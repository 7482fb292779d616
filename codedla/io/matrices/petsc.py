"""PETSc's binary files, which hold one object after another, in big-endian numbers.

An object is its class's number, its sizes, its indices and its values. The file does not say how
long an integer or a value is: the first number shows the one, and the file's length the other.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io import limits
from codedla.io.matrices import entries
from codedla.io.sources import Content

_CLASSES = {1211216: "Mat", 1211214: "Vec", 1211218: "IS"}
_DENSE = -1  # in place of a matrix's count of entries
# Builds with complex single or real quadruple precision are rare, and cannot be told from these.
_SCALARS = np.dtype(">f4"), np.dtype(">f8"), np.dtype(">c16")


class _Object(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    listed: int | None  # how many entries, if it is sparse
    indices_at: int
    values_at: int
    end: int


class _Misfit(ValueError):
    """The file cannot be read with values of some length."""


class _File:
    def __init__(self, content: Content, scalar: np.dtype[Any]) -> None:
        self._content, self._scalar = content, scalar
        self._integer = np.dtype(">i4" if any(content[:4]) else ">i8")
        self.objects: list[_Object] = []

    def scan(self) -> None:
        at = 0
        while at < len(self._content):
            self.objects.append(self._object(at))
            at = self.objects[-1].end
        if at > len(self._content):
            raise _Misfit("it is truncated: its header promises more data")

    def _integers(self, at: int, count: int) -> Array:
        if at + count * self._integer.itemsize > len(self._content):
            raise _Misfit("it is truncated, or has bytes left over after its last object")
        return np.frombuffer(self._content, self._integer, count, at)

    def _object(self, at: int) -> _Object:
        size = self._integer.itemsize
        if (kind := _CLASSES.get(int(self._integers(at, 1)[0]))) is None:
            raise _Misfit(f"no Mat, Vec or IS starts at byte {at}; it may be truncated or damaged")
        sizes = self._integers(at + size, 3 if kind == "Mat" else 1).tolist()
        at += size * (1 + len(sizes))
        shape = tuple(sizes[:2])
        listed = sizes[2] if kind == "Mat" and sizes[2] != _DENSE else None
        if min(*shape, listed or 0) < 0:
            raise _Misfit(f"its {kind} declares a negative size")
        indices, values = 0, shape[0] * (shape[1] if kind == "Mat" else 1)
        if kind == "IS":
            indices, values = values, 0
        elif listed is not None:
            indices, values = shape[0] + listed, listed
        values_at = at + size * indices
        return _Object(
            kind, shape, listed, at, values_at, values_at + values * self._scalar.itemsize
        )

    def load(self, found: _Object, notes: list[str]) -> Any:
        limits.check_shape(found.shape, found.listed, self._scalar.itemsize)
        count = (found.end - found.values_at) // self._scalar.itemsize
        stored = np.frombuffer(self._content, self._scalar, count, found.values_at)
        values = stored.astype(self._scalar.newbyteorder("="))
        if found.listed is None:
            return values.reshape(found.shape)
        rows, columns = found.shape
        lengths, indices = np.split(self._integers(found.indices_at, rows + count), [rows])
        if ((lengths < 0) | (lengths > count)).any() or lengths.sum(dtype=np.int64) != count:
            raise ValueError(f"its rows' lengths do not add up to the {count} entries it declares")
        if count and not 0 <= indices.min() <= indices.max() < columns:
            raise ValueError(f"it has a column index outside its {columns} columns")
        index_type = np.int32 if count <= limits.MOST_LINES else np.int64
        starts = np.append(0, np.cumsum(lengths)).astype(index_type)
        matrix = scipy.sparse.csr_array((values, indices.astype(index_type), starts), found.shape)
        entries.checked(matrix)
        if rows == columns and _is_upper_triangle(matrix):
            notes.append(
                "it has no entries below the diagonal. If it was saved from a symmetric (SBAIJ) "
                "matrix, that half is missing; convert the matrix to AIJ and save it again"
            )
        return matrix


def _is_upper_triangle(matrix: Any) -> bool:
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    return bool((matrix.indices >= rows).all() and (matrix.indices > rows).any())


def members(content: Content, notes: list[str]) -> dict[str, Callable[[], Any]]:
    """Return what loads each matrix and vector. Their names are Mat, Mat2, Vec and so on."""
    file = _scanned(content, notes)
    found: dict[str, Callable[[], Any]] = {}
    counts = Counter[str]()
    for each in file.objects:
        counts[each.kind] += 1
        number = counts[each.kind] if counts[each.kind] > 1 else ""
        if each.kind == "IS":
            notes.append("left out an index set")
        else:
            found[f"{each.kind}{number}"] = partial(file.load, each, notes)
    return found


def _scanned(content: Content, notes: list[str]) -> _File:
    misfits = []
    for scalar in _SCALARS:
        file = _File(content, scalar)
        try:
            file.scan()
        except _Misfit as misfit:
            misfits.append((len(file.objects), scalar.itemsize == 8, str(misfit)))
            continue
        if scalar.itemsize == 4 and any(each.end > each.values_at for each in file.objects):
            notes.append("took its values to be of single precision, going by its length")
        return file
    raise ValueError(max(misfits)[2])
