"""The size of each row of a matrix, found without overflow. It also finds NaN and infinity."""

import numpy as np

from codedla._checks import Array
from codedla.drivers.operands import Operand
from codedla.drivers.scaling import largest_part, real_parts, rescale


def row_exponents(A: Operand) -> tuple[Array, Array]:
    """Return e, where a row's norm is from 2**(e-1) to 2**e, and which rows are not zero.

    Raises ValueError unless all entries are finite.
    """
    limits = np.finfo(A.dtype)

    def squares(tile: Array) -> Array:
        tile = tile.astype(A.dtype, copy=False)
        return np.sum([np.einsum("ij,ij->i", part, part) for part in real_parts(tile)], axis=0)

    with np.errstate(all="ignore"):
        sums = A.reduce_rows(squares, np.add)
    exponents, nonzero = np.frexp(np.sqrt(sums))[1], np.ones(len(sums), bool)
    # Zero, not finite, or so far from 1 that the squares may have overflowed or vanished.
    odd = np.flatnonzero(~((sums > float(limits.tiny / limits.eps**2)) & (sums < np.inf)))
    step = max(1, len(odd) if A.sparse else 2**20 // max(1, A.shape[1]))
    for start in range(0, len(odd), step):
        rows = odd[start : start + step]
        exponents[rows], nonzero[rows] = _careful_exponents(Operand(A.values[rows]), rows)
    return exponents.astype(np.int16), nonzero


def _careful_exponents(A: Operand, numbers: Array) -> tuple[Array, Array]:
    largest = A.reduce_rows(lambda tile: largest_part(tile.astype(A.dtype), axis=1), np.maximum)
    if not np.isfinite(largest).all():
        row = numbers[np.argmin(np.isfinite(largest))]
        raise ValueError(f"A holds NaN or infinity, first in row {row} (counting from 0)")
    first = np.frexp(largest)[1]
    values = A.values.astype(A.dtype)
    if A.sparse:
        rescale(values.data, -np.repeat(first, np.diff(values.indptr)), values.data)
    else:
        rescale(values, -first[:, None], values)
    sums = Operand(values).reduce_rows(lambda tile: (np.abs(tile) ** 2).sum(axis=1), np.add)
    return first + np.frexp(np.sqrt(sums))[1], largest > 0
