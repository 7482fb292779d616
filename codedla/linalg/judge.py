"""Whether an x is a solution, going by its true residual r.

A norm sees only the largest terms. If a few rows or columns of A are huge, the usual relative
residuals are tiny as soon as those are dealt with, however wrong the rest of x is. So each is
measured a second time, with rows or columns scaled to one size. Their sizes are estimated from
products with random vectors, which any operator has.
"""

import functools
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.linalg.method import norm

_PROBES = 8
_LEEWAY = 10  # a scaled measure may be so much larger, which spares matrices that are scaled well


class Judge:
    """For an operator A and a b of norm 1, or zero."""

    def __init__(self, A: Any, b: Array) -> None:
        self._A = A
        self._b = b

    def of_system(self, r: Array) -> float:
        """Return |r| / |b|, or more if that hides equations with small coefficients."""
        sizes = self._rows
        if len(r) > self._A.shape[1] and sizes.any():  # in a fit, a small row is meant to be weak
            sizes = np.maximum(sizes, np.median(sizes[sizes > 0]))
        whole = norm(_over(self._b, sizes))
        scaled = norm(_over(r, sizes)) / whole if whole else 0.0
        return max(norm(r), scaled / _LEEWAY)

    def of_normal_equations(self, r: Array, size: float) -> float:
        """Return |A' r| / (size |r|), or more if that hides small columns or rows."""
        if not r.any():
            return 0.0
        direction = r / norm(r)
        gradient = self._A.H @ direction
        if not gradient.any():
            return 0.0
        cosines = np.abs(_over(gradient, self._columns))
        # At a minimum, the rows' terms in A' r cancel. Rounding in a heavy row spoils that
        # early, so this counts squared, as it does in the sum of squares.
        uncancelled = norm(cosines) / norm(self._balanced_rows * direction)
        return max(norm(gradient) / size, float(cosines.max()) / _LEEWAY, min(uncancelled, 1) ** 2)

    @functools.cached_property
    def _rows(self) -> Array:
        return _row_norms(self._A, np.ones(self._A.shape[1]))

    @functools.cached_property
    def _columns(self) -> Array:
        return _row_norms(self._A.H, np.ones(self._A.shape[0]))

    @functools.cached_property
    def _balanced_rows(self) -> Array:
        """The rows' norms once each column has norm 1. Nothing can reduce r in a row of zeros."""
        count = len(self._columns)
        norms = _row_norms(self._A, _over(np.ones(count), self._columns))
        return np.where(norms > 0, np.minimum(norms, np.sqrt(count)), 1.0)


def _row_norms(A: Any, column_weights: Array) -> Array:
    probes = np.random.default_rng(0).standard_normal((len(column_weights), _PROBES))
    images = A @ (column_weights[:, None] * probes)
    return np.hypot.reduce(np.abs(images), axis=1) / np.sqrt(_PROBES)


def _over(values: Array, sizes: Array) -> Array:
    """Divide, and give zero where a size is too small to divide by."""
    usable = sizes > 1e-300
    return np.where(usable, values / np.where(usable, sizes, 1.0), 0.0)
