"""Features, centred and scaled. That conditions the solvers.

The data itself stays as it is: the coefficients are transformed instead, on their way to it. That
would lose digits where a column's mean dwarfs its spread, so such a column is centred when read.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.sums import Reading

# It yields slabs of a part's columns, with weights whose sum over all parts is 1.
Columns: TypeAlias = Callable[[Part], Iterator[tuple[Any, Array]]]

_FAR = 32  # a mean, in deviations
_MOST_EXPONENT = 200  # of two, in a column's size


class Moments(NamedTuple):
    size: Array  # the mean of the absolute values
    mean: Array
    deviation: Array


class Standard(NamedTuple):
    """``(reading.of(X) - shift) * factor`` is ``(X - centre) / scale``, or 0 for a constant."""

    reading: Reading
    shift: Array
    factor: Array
    centre: Array
    scale: Array


def moments(rows: Rows, columns: Columns, width: int) -> Moments:
    """Take two passes, of which the second corrects the first one's mean."""
    size, mean = rows.total(partial(_first_pass, columns, width))
    power = _power(size)
    unit = 1.0 if power is None else power
    error, square = rows.total(partial(_second_pass, columns, Reading(power), mean / unit))
    return Moments(size, mean + error * unit, np.sqrt(np.maximum(square - error**2, 0)) * unit)


def _power(size: Array) -> Array | None:
    """A power of two rounds nothing, and keeps the squares in range."""
    exponents = np.frexp(size)[1] - 1
    return np.ldexp(1.0, exponents) if np.abs(exponents).max() > _MOST_EXPONENT else None


def _first_pass(columns: Columns, width: int, part: Part) -> Array:
    total = np.zeros((2, width))
    for X, weights in columns(part):
        total += weights @ abs(X), weights @ X
    return total


def _second_pass(columns: Columns, reading: Reading, mean: Array, part: Part) -> Array:
    total = np.zeros((2, len(mean)))
    for given, weights in columns(part):
        X = reading.of(given)
        if scipy.sparse.issparse(X):
            total += _sparse_deviations(X, weights, mean)
        else:
            deviations = X - mean
            total[0] += weights @ deviations
            total[1] += weights @ np.square(deviations, out=deviations)
    return total


def _sparse_deviations(X: Any, weights: Array, mean: Array) -> tuple[Array, Array]:
    def by_column(values: Array | None) -> Array:
        return np.bincount(X.indices, values, len(mean))

    each = np.repeat(weights, np.diff(X.indptr))
    deviations = X.data - mean[X.indices]
    zeros = np.where(by_column(None) < len(weights), weights.sum() - by_column(each), 0.0)
    first = by_column(each * deviations) - zeros * mean
    return first, by_column(each * deviations**2) + zeros * mean**2


def standardise(found: Moments, centred: bool, ridge: float, constant: Array) -> Standard:
    """Scale so that each column's variance and its share of ``ridge`` add up to 1."""
    centre = found.mean if centred else np.zeros_like(found.mean)
    spread = np.where(constant, 0.0, np.hypot(found.deviation, found.mean - centre))
    scale = np.hypot(spread, np.sqrt(ridge))
    scale[scale == 0] = 1.0
    power = _power(found.size)
    unit = 1.0 if power is None else power
    far = (spread > 0) & (np.abs(centre) / _FAR > spread)
    reading = Reading(power, np.where(far, centre / unit, 0.0) if far.any() else None)
    factor = np.divide(unit, scale, out=np.zeros_like(scale), where=spread > 0)
    return Standard(reading, np.where(far, 0.0, centre / unit), factor, centre, scale)
