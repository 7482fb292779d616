"""Testing a product against one random combination of the matrix's rows (Freivalds, 1977).

With weights w and c = w A, a right y = A x has w y = c x. Each weight is a random sign, times a
random size from 1/2 to 1, over about its row's norm. So if y keeps the accuracy promise, each term
of w (y - A x) is at most the promise times the norm of x, and has a random sign. By Hoeffding's
inequality, their sum exceeds 8 sqrt(m) times that with a chance of under 1e-13.
"""

import math
import time
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.codes import accuracy
from codedla.drivers.operands.scaling import written

_DEVIATIONS = 8
_SHARE = 0.02  # of the time, at most, unless every product is to be tested
_SPLITMIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def row_weights(exponents: Array, dtype: np.dtype[Any], rows: Array | None = None) -> Array:
    """Return the weights of ``rows``, or of all, whose norms are under 2**exponents.

    They are a hash of the row's number (SplitMix64), so any process can find any of them.
    """
    bits = np.arange(len(exponents), dtype=np.uint64) if rows is None else rows.astype(np.uint64)
    bits += np.uint64(1)
    for factor, shift in zip(_SPLITMIX, (30, 27, 31), strict=True):
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(shift)
    weights = bits.view(np.int64) * 2.0**-64
    weights += np.copysign(0.5, weights)
    # The products of other rows may overflow or lose digits, through no fault of a worker.
    moderate = np.abs(exponents) <= np.finfo(dtype).maxexp // 2
    weights *= moderate
    return np.ldexp(weights, -exponents * moderate, out=weights)


class Checksum:
    """``combination`` is ``weights @ A``, in double precision, for a matrix A of this dtype."""

    def __init__(self, weights: Array, combination: Array, dtype: np.dtype[Any]) -> None:
        self.weights, self.combination = weights, combination
        self._dtype = dtype
        self._skipped = np.flatnonzero(weights == 0)
        self._largest_square = 4.0 ** (np.finfo(dtype).maxexp // 4)

    def add(self, index: Array, rows: Array, sign: int) -> None:
        """Put these rows of the matrix into the combination, or with -1 take them out."""
        self.combination = self.combination + sign * (self.weights[index] @ rows)

    def reweigh(self, index: Array, exponents: Array) -> None:
        """Take the norms of rows that are new, or have been taken out."""
        weights = row_weights(exponents, self._dtype, index)
        self.weights = written(self.weights, index, weights)
        self._skipped = np.union1d(np.setdiff1d(self._skipped, index), index[weights == 0])

    def misfit(self, x: Array, y: Array) -> float:
        """Return how far a block y is from A @ x. Rounding stays under 1."""
        allowed = _DEVIATIONS * math.sqrt(len(y)) * accuracy.promise(y.dtype)
        x = x.astype(np.promote_types(x.dtype, np.float64), copy=False)
        if len(self._skipped):
            y = y.copy()
            y[self._skipped] = 0
        with np.errstate(all="ignore"):
            gaps = (self.weights.dot(y) - self.combination.dot(x)).tolist()
            squares = [float(np.vdot(column, column).real) for column in x.T]
        worst = 0.0
        for column, (gap, square) in enumerate(zip(gaps, squares, strict=True)):
            if 1 / self._largest_square < square < self._largest_square:
                size = math.hypot(gap.real, gap.imag) / (allowed * math.sqrt(square))
                worst = math.inf if math.isnan(size) else max(worst, size)
            elif not x[:, column].any() and gap != 0:
                worst = math.inf
        return worst


class Sampler:
    """Tests as many products as a small share of the time allows, or else ``always``."""

    def __init__(self, always: bool) -> None:
        self.always = always
        self._next = 0.0
        self._costs: dict[int, float] = {}  # typical seconds, by the number of vectors

    def passes(self, checksum: Checksum, x: Array, y: Array) -> bool:
        start = time.monotonic()
        if start < self._next and not self.always:
            return True
        right = checksum.misfit(x, y) <= 1
        seconds = time.monotonic() - start
        # The first is slowed by imports, so it earns no rest. Nor does one that lost its core.
        usual = self._costs.get(x.shape[1], 0.0)
        cost = min(seconds, 2 * usual)
        self._costs[x.shape[1]] = (usual + cost) / 2 or seconds
        self._next = start + cost / _SHARE
        return right
