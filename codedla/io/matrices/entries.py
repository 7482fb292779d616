"""What the entries of a sparse matrix must satisfy, whichever file lists them."""

from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io import limits
from codedla.io.plurals import counted

_LONG_SIDE, _LINES_AN_ENTRY = 2**27, 1000


def checked(matrix: Any) -> Any:
    limits.check_shape(matrix.shape, matrix.data.size)
    if max(matrix.shape) > max(_LONG_SIDE, _LINES_AN_ENTRY * matrix.data.size):
        raise ValueError(
            f"it declares {' x '.join(map(str, matrix.shape))} but lists only "
            f"{counted(matrix.data.size, 'entry', 'entries')}, and each vector of that length "
            "takes over 1 GiB; correct its sizes, or leave out the empty rows and columns"
        )
    if hasattr(matrix, "check_format"):  # SciPy's kernels trust the indices
        matrix.check_format(full_check=True)
    return matrix


def _places(rows: Array, columns: Array) -> Array:
    """Return one sorted number for each entry's place."""
    return np.sort(rows.astype(np.int64) * (limits.MOST_LINES + 1) + columns)


def summable(matrix: Any, notes: list[str]) -> Any:
    """Report repeated entries, and give them a type that their sum fits."""
    if getattr(matrix, "has_canonical_format", True):
        return matrix
    listed = matrix.tocoo(copy=False)
    repeats = np.count_nonzero(np.diff(_places(listed.row, listed.col)) == 0)
    if not repeats:
        return matrix
    notes.append(f"added up {counted(int(repeats), 'repeated entry', 'repeated entries')}")
    if matrix.dtype.kind in "fc":
        return matrix
    magnitudes = listed.data.astype(np.float64)
    values = listed.data.astype(np.int64) if np.abs(magnitudes).sum() < 2**63 else magnitudes
    # SciPy's astype would add them up first.
    return scipy.sparse.coo_array((values, (listed.row, listed.col)), listed.shape)


def mirrored(listed: Any, symmetry: str) -> Any:
    """Return the whole matrix, given the entries of one triangle."""
    off = listed.row != listed.col
    rows, columns, values = listed.row[off], listed.col[off], listed.data[off]
    _check_one_triangle(rows, columns, symmetry)
    check_diagonal(listed.data[~off], symmetry)
    images = -values if symmetry == "skew-symmetric" else values
    images = images.conj() if symmetry == "hermitian" else images
    places = np.append(listed.row, columns), np.append(listed.col, rows)
    return scipy.sparse.coo_array((np.append(listed.data, images), places), listed.shape)


def _check_one_triangle(rows: Array, columns: Array, symmetry: str) -> None:
    upper = rows < columns
    if upper.all() or not upper.any():
        return
    above, below = _places(rows[upper], columns[upper]), _places(columns[~upper], rows[~upper])
    if len(both := np.intersect1d(above, below)):
        i, j = (index + 1 for index in divmod(int(both[0]), limits.MOST_LINES + 1))
        raise ValueError(
            f"it is declared {symmetry}, but lists both ({i}, {j}) and ({j}, {i}); "
            "keep one triangle, or declare it general"
        )


def check_diagonal(values: Array, symmetry: str) -> None:
    if symmetry == "skew-symmetric" and values.any():
        raise ValueError(f"it is declared {symmetry}, but its diagonal is not zero")
    if symmetry == "hermitian" and (np.abs(values.imag) > 1e-12 * np.abs(values)).any():
        raise ValueError(f"it is declared {symmetry}, but its diagonal is not real")
