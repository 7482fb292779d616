"""The size of each row of a matrix, found without overflow. It also finds NaN and infinity."""

from functools import partial
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.drivers.operands.operand import Operand
from codedla.drivers.operands.scaling import largest_part, real_parts, rescale

# Norms travel as int16, in sixteenths of a power of two.
_UNITS = 16
_ZERO = -(2**15)
_NOT_FINITE = 2**15 - 1

_LONG_ROW = 256  # for which a call to BLAS pays


def squares(dtype: np.dtype[Any], tile: Array) -> Array:
    """Return the sum of each row's squares, in this dtype's precision."""
    tile = tile.astype(dtype, copy=False)
    if tile.shape[1] >= _LONG_ROW and tile.strides[1] == tile.itemsize:
        reals = tile.view(tile.real.dtype)
        return (reals[:, None, :] @ reals[:, :, None]).ravel()
    return np.sum([np.einsum("ij,ij->i", part, part) for part in real_parts(tile)], axis=0)


def log_norms(A: Operand, sums: Array | None = None) -> Array:
    """Return log2 of each row's 2-norm: -inf for zeros, and NaN unless the row is finite.

    ``sums`` are the rows' `squares` in float64, if they are known. They are overwritten.
    """
    limits = np.finfo(A.dtype)
    with np.errstate(all="ignore"):
        if sums is None:
            sums = A.reduce_rows(partial(squares, A.dtype), np.add)
        # Zero, not finite, or so far from 1 that the squares may have overflowed or vanished.
        odd = np.flatnonzero(~((sums > float(limits.tiny / limits.eps**2)) & (sums < np.inf)))
        logs = np.log2(np.sqrt(sums, out=sums), out=sums)
        step = max(1, len(odd) if A.sparse else 2**20 // max(1, A.shape[1]))
        for start in range(0, len(odd), step):
            rows = odd[start : start + step]
            logs[rows] = _careful_logs(Operand(A.values[rows]))
    return logs


def exponents(logs: Array, name: str = "A", line: str = "row") -> tuple[Array, Array]:
    """Return e, where a row's norm is from 2**(e-1) to 2**e, and which rows are not zero."""
    if (bad := np.isnan(logs)).any():
        raise ValueError(
            f"{name} holds NaN or infinity, first in {line} {np.argmax(bad)} (counting from 0)"
        )
    nonzero = logs > -np.inf
    return np.floor(logs, where=nonzero, out=np.full_like(logs, -1)).astype(np.int16) + 1, nonzero


def _careful_logs(A: Operand) -> Array:
    largest = A.reduce_rows(lambda tile: largest_part(tile.astype(A.dtype), axis=1), np.maximum)
    first = np.frexp(largest)[1]
    values = A.values.astype(A.dtype)
    if A.sparse:
        rescale(values.data, -np.repeat(first, np.diff(values.indptr)), values.data)
    else:
        rescale(values, -first[:, None], values)
    sums = Operand(values).reduce_rows(lambda tile: (np.abs(tile) ** 2).sum(axis=1), np.add)
    return np.where(np.isfinite(largest), first + np.log2(sums) / 2, np.nan)


def packed(logs: Array) -> Array:
    return np.nan_to_num(np.floor(logs * _UNITS), nan=_NOT_FINITE, neginf=_ZERO).astype(np.int16)


def unpacked(units: Array) -> Array:
    logs = units / np.float32(_UNITS)
    logs[units == _ZERO] = -np.inf
    logs[units == _NOT_FINITE] = np.nan
    return logs
