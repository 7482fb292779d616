"""Features, centred and scaled.

That conditions the solvers, and keeps coding noise small beside every column. A sparse column is
centred only if it has no zeros. The others' means stay in ``shift``, to be taken off the
intercept: a zero keeps a column's mean within sqrt(rows) of its spread, so few digits are lost.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models.rounding import extremes


class Standard(NamedTuple):
    """``X - shift`` is ``(given - centre) / scale``."""

    X: Any
    shift: Array
    centre: Array
    scale: Array


def standardise(given: Any, centred: bool, ridge: float, noise: Array | bool = False) -> Standard:
    """Scale so that each column's variance and its share of ``ridge`` add up to 1.

    The columns marked as ``noise`` become zero, as constant ones do.
    """
    X, values, spread, total = _entries(given)
    rows = X.shape[0]
    low, high = extremes(X)
    # A power of two rounds nothing, and keeps the squares in range.
    peak = np.ldexp(1.0, np.frexp(np.maximum(-low, high))[1] - 1)
    values /= spread(peak)
    zeros = np.zeros(X.shape[1]) if values is X else rows - total(np.ones_like(values))
    mean = np.zeros_like(peak)
    if centred:
        mean = np.where(low == high, low / peak, total(values) / rows)
    deviation = np.sqrt((total((values - spread(mean)) ** 2) + zeros * mean**2) / rows)
    deviation = np.where(noise, 0.0, deviation)
    scale = np.hypot(deviation * peak, np.sqrt(ridge))
    scale[scale == 0] = 1.0
    shift = np.where(zeros > 0, mean, 0.0)
    factor = np.divide(peak, scale, out=np.zeros_like(peak), where=deviation > 0)
    values -= spread(mean - shift)
    values *= spread(factor)
    return Standard(X, shift * factor, mean * peak, scale)


def _entries(given: Any) -> tuple[Any, Array, Any, Any]:
    """Return a copy, its stored values, and functions from columns to values and back."""
    if not scipy.sparse.issparse(given):
        X = np.array(given, np.float64, order="C")
        return X, X, lambda by_column: by_column, lambda values: values.sum(axis=0)
    S = scipy.sparse.csr_array(given, dtype=np.float64, copy=True)
    S.sum_duplicates()
    return (
        S,
        S.data,
        lambda by_column: by_column[S.indices],
        lambda values: np.bincount(S.indices, values, S.shape[1]),
    )
