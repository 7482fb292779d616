"""Scaling rows to about unit norm before they are coded, by powers of two, which is exact.

Parity mixes rows. Without this, a row of norm 1 beside one of norm 1e8 would decode as noise.
"""

from functools import cached_property

import numpy as np

from codedla._checks import Array
from codedla.drivers.operands import Operand


def row_exponents(A: Operand) -> tuple[Array, Array]:
    """Return e, where a row's norm is from 2**(e-1) to 2**e, and which rows are not zero.

    Raises ValueError unless all entries are finite.
    """
    limits = np.finfo(A.dtype)

    def squares(tile: Array) -> Array:
        tile = tile.astype(A.dtype, copy=False)
        return np.sum([np.einsum("ij,ij->i", part, part) for part in _real_parts(tile)], axis=0)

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


def largest_part(x: Array, axis: int) -> Array:
    """Return the largest size of a real or imaginary part along an axis; NaN if there is one."""
    return np.max([np.abs(part).max(axis=axis, initial=0) for part in _real_parts(x)], axis=0)


def rescale(x: Array, exponents: Array, out: Array) -> None:
    """Set ``out`` to ``x * 2**exponents``, however large they are."""
    with np.errstate(over="ignore", under="ignore"):
        for part, target in zip(_real_parts(x), _real_parts(out), strict=True):
            np.ldexp(part.astype(np.result_type(part, target), copy=False), exponents, out=target)


def _real_parts(x: Array) -> tuple[Array, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


class RowScales:
    """Row i is ``signs[i] * 2**exponents[i]`` times a row of about unit norm.

    A zero row has the sign 0, so that it gives exactly zero. Methods take the rows as an index
    into these arrays, and the values with one more axis.
    """

    def __init__(self, exponents: Array, signs: Array) -> None:
        self.exponents, self.signs = exponents, signs
        self._moderate = np.abs(exponents).max(initial=0) < 1000

    @cached_property
    def _factors(self) -> Array:
        return np.ldexp(self.signs.astype(np.float64), self.exponents)[..., None]

    def divide(self, x: Array, rows: slice | tuple[slice, int], out: Array) -> None:
        exponents, signs = -self.exponents[rows][:, None], self.signs[rows][:, None]
        if self._moderate:
            np.multiply(x, np.ldexp(signs.astype(np.float64), exponents), out=out)
        else:
            rescale(x * signs, exponents, out)

    def multiply(self, z: Array, more: Array | None, out: Array) -> None:
        """Undo the scaling of all rows, and multiply each column by ``2**more``."""
        if self._moderate and more is None:
            with np.errstate(over="ignore", under="ignore"):
                np.multiply(z, self._factors, out=out, casting="same_kind")
        else:
            exponents = self.exponents[..., None] + (0 if more is None else more)
            rescale(z * self.signs[..., None], exponents, out)
