"""The sums over a part's rows that the solvers need: a gradient, a Hessian, or its product."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models import parts
from codedla.models.losses import Loss
from codedla.models.parts import Part

Sums: TypeAlias = Callable[[Array], Any]

DENSE_ENOUGH = 0.04  # from this share of entries, BLAS beats a sparse product of two matrices
_GRAM_ENTRIES = 2**16
_LEAST_GRAM_ROWS = 512
_NEGLIGIBLE = 1e-12  # of the largest curvature. Most rows have no bearing on most pairs of classes


class Slab(NamedTuple):
    X: Any  # in float64; or a CodedMatrix
    y: Array  # shape (rows, targets), or the classes' numbers
    weights: Array  # all above zero; those of the whole problem add up to 1


class Target(NamedTuple):
    """The loss sees ``(y - centre) / unit``, and the user a predictor ``centre + unit * eta``."""

    loss: Loss
    centre: Array  # by output
    unit: Array
    constant: Array  # the eta that is best with no features
    weight: float  # of all rows
    classes: Array | None = None
    class_weights: Array | None = None

    def read(self, part: Part) -> tuple[Array, Array]:
        """Return a part's y and weights, as the loss sees them."""
        weights = np.full(len(part.y), 1 / self.weight)
        if part.weights is not None:
            weights = part.weights / self.weight
        if self.classes is None or part.classes is None:
            y = part.y.reshape(len(part.y), len(self.unit))
            return (y - self.centre) / self.unit, weights
        y = np.searchsorted(self.classes, part.classes)[part.y] if len(part.y) else part.y
        return y, weights if self.class_weights is None else weights * self.class_weights[y]

    def slabs(self, part: Part, height: int | None = None) -> Iterator[Slab]:
        """Yield the rows that have weight. Whatever the others hold has no effect."""
        for run, X in parts.slabs(part.X, height):
            weights = None if part.weights is None else part.weights[run]
            y, weights = self.read(Part(X, part.y[run], weights, part.classes))
            if weights.all():
                yield Slab(X, y, weights)
            elif (kept := np.flatnonzero(weights)).size:
                yield Slab(X[kept], y[kept], weights[kept])

    def features(self, part: Part) -> Iterator[tuple[Any, Array]]:
        for X, _, weights in self.slabs(part):
            yield X, weights


class Reading(NamedTuple):
    """``X / power - offset`` is multiplied in place of X. Most data needs neither."""

    power: Array | None = None  # of two, where squares would be out of range
    offset: Array | None = None  # where a column's mean would drown its spread

    def of(self, X: Any) -> Any:
        if self.power is not None:
            X = by_column(np.divide, X, self.power)
        if self.offset is None:
            return X
        if not scipy.sparse.issparse(X):
            return X - self.offset
        ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1)))
        return X - ones @ scipy.sparse.csr_array(self.offset[None])  # such columns have few zeros


def by_column(operation: np.ufunc, X: Any, values: Array) -> Any:
    """Multiply or divide each column by its value."""
    if not scipy.sparse.issparse(X):
        return operation(X, values)
    data = operation(X.data, values[X.indices])
    return scipy.sparse.csr_array((data, X.indices, X.indptr), X.shape)


class Problem(NamedTuple):
    """A point has a row for each feature and then the intercept's, and a column for each output."""

    target: Target
    reading: Reading

    def slabs(self, part: Part, height: int | None = None) -> Iterator[Slab]:
        for X, y, weights in self.target.slabs(part, height):
            yield Slab(self.reading.of(X), y, weights)

    def sums(self, points: Array, part: Part) -> Any:
        """Return what `slopes` does for a stack of points, and `grams` for a bare one."""
        if points.ndim == 2:
            return self.grams(points, part)
        loss = self.target.loss
        values = np.zeros(loss.targets)
        total = np.zeros(points.shape[1:])
        for slab in self.slabs(part):
            more_values, more = slopes(loss, points, slab)
            values += more_values
            total += more
        return values, total

    def grams(self, point: Array, part: Part) -> Array:
        """Return the upper triangles of the Gram matrices that `Loss.hessian` takes."""
        loss = self.target.loss
        width = len(point)
        totals = np.zeros((loss.grams, width, width))
        dense = parts.entries(part.X) >= DENSE_ENOUGH * len(part.y) * (width - 1)
        height = max(_LEAST_GRAM_ROWS, _GRAM_ENTRIES // width) if dense else None
        for X, _, weights in self.slabs(part, height):
            whole = _with_ones(X, dense)
            for total, bends in zip(totals, loss.curvatures(_predictor(X, point)), strict=True):
                kept = np.flatnonzero(bends > _NEGLIGIBLE * bends.max())
                total += _gram(whole[kept], np.sqrt(bends[kept] * weights[kept]))
        return totals[:, upper(width)]


def upper(order: int) -> Array:
    return ~np.tri(order, k=-1, dtype=bool)


def _predictor(X: Any, point: Array) -> Array:
    """It is in Fortran's order, in which NumPy is far quicker at sums along short rows."""
    return np.add(X @ point[:-1], point[-1], order="F")


def slopes(loss: Loss, points: Array, slab: Slab) -> tuple[Array, Array]:
    """Return the losses and the gradient at one point.

    For two, return zeros, and the Hessian at the first times the second.
    """
    X, y, weights = slab
    eta = _predictor(X, np.concatenate(points, axis=1))
    if len(points) == 1:
        losses, slope = loss.values_and_slopes(eta, y)
        values = weights @ losses
    else:
        values = np.zeros(loss.targets)
        slope = loss.bend(*np.split(eta, 2, axis=1))
    slope = slope * weights[:, None]
    return values, np.vstack([X.T @ slope, slope.sum(axis=0)])


def _with_ones(X: Any, dense: bool) -> Any:
    ones = np.ones((X.shape[0], 1))
    if not dense:
        return scipy.sparse.hstack([scipy.sparse.csr_array(X), ones], format="csr")
    whole = np.empty((X.shape[0], X.shape[1] + 1))
    return np.concatenate([X.toarray() if scipy.sparse.issparse(X) else X, ones], 1, out=whole)


def _gram(rows: Any, factors: Array) -> Array:
    """It overwrites the rows."""
    if scipy.sparse.issparse(rows):
        rows.data *= np.repeat(factors, np.diff(rows.indptr))
        return (rows.T @ rows).toarray()
    rows *= factors[:, None]
    return rows.T @ rows
