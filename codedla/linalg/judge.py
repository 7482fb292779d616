"""Whether an x is a solution, going by its true residual r.

A norm sees only the largest terms. If a few rows or columns of A are huge, the usual relative
residuals are tiny as soon as those are dealt with, however wrong the rest of x is. So each is
measured a second time, with rows or columns scaled to one size. Their sizes are estimated from
products with random vectors, which any operator has.
"""

import functools

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import EPS, PROBES, gaussian, norms, over, row_norms, unit
from codedla.linalg.operators import Operator

ROUNDINGS = 100  # in a residual, as a multiple of EPS times the size of its terms
_LEEWAY = 10  # a scaled measure may be so much larger, which spares matrices that are scaled well


class Judge:
    """For a block b whose columns have norm 1, or are zero. It gives a figure for each.

    ``columns`` are the norms of A's columns, as a column, if they are known. ``benign`` says that A
    is known to be conditioned so well that no row can hide the others, which spares a round.
    """

    def __init__(
        self,
        A: Operator,
        b: Array,
        enough: Array,
        columns: Array | None = None,
        benign: bool = False,
    ) -> None:
        self._A = A
        self._b = b
        self._enough = enough
        self._known = columns
        self._benign = benign

    def of_system(self, r: Array) -> Array:
        """Return |r| / |b|, or more if that hides equations with small coefficients."""
        misfit = len(r) > self._A.shape[1] and (norms(r) > self._enough).all()
        if misfit or self._benign:
            return norms(r)
        sizes = self._A.row_norms
        if len(r) > self._A.shape[1] and sizes.any():  # in a fit, a small row is meant to be weak
            sizes = np.maximum(sizes, np.median(sizes[sizes > 0]))
        scaled = over(norms(over(r, sizes)), norms(over(self._b, sizes)))
        return np.maximum(norms(r), scaled / _LEEWAY)

    def of_normal_equations(self, r: Array, size: Array, gradient: Array | None = None) -> Array:
        """Return |A' r| / (size |r|), or more if that hides small columns or rows."""
        lengths, direction = unit(r)
        gradient = self._A.H @ direction if gradient is None else over(gradient, lengths)
        cosines = np.abs(over(gradient, self._columns))
        measures = [over(norms(gradient), size), cosines.max(axis=0) / _LEEWAY]
        if not self._benign:
            # At a minimum, the rows' terms in A' r cancel. Rounding in a heavy row spoils that
            # early, so this counts squared, as it does in the sum of squares.
            uncancelled = over(norms(cosines), norms(self._balanced_rows * direction))
            measures.append(np.minimum(uncancelled, 1) ** 2)
        return np.max(measures, axis=0)

    def only_rounding(self, x: Array, r: Array) -> bool:
        """Say whether each entry of one column's r is as small as the rounding of its own terms."""
        terms = row_norms(self._A @ (x[:, None] * gaussian(len(x), PROBES, 0)))
        return bool((np.abs(r) <= ROUNDINGS * EPS * terms[:, 0]).all())

    @functools.cached_property
    def _columns(self) -> Array:
        return self._A.H.row_norms if self._known is None else self._known

    @functools.cached_property
    def _balanced_rows(self) -> Array:
        """The rows' norms once each column has norm 1. Nothing can reduce r in a row of zeros."""
        count = len(self._columns)
        sizes = row_norms(self._A @ over(gaussian(count, PROBES, 0), self._columns))
        return np.where(sizes > 0, np.minimum(sizes, np.sqrt(count)), 1.0)
