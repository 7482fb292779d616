"""A linear model's objective in standard variables, where its Hessian's diagonal is about 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.models.losses import Loss
from codedla.models.standard import Standard


class Penalty(NamedTuple):
    """On the coefficients as the user sees them. The bounds are (features, outputs)."""

    l1: float
    l2: float
    lower: Array
    upper: Array


class Target(NamedTuple):
    """The loss sees ``y``, for a predictor that the user sees as ``centre + unit * eta``."""

    loss: Loss
    y: Array
    centre: float = 0.0
    unit: float = 1.0


class Objective:
    """A smooth part, plus ``l1 @ abs(x)``, within bounds. x is flat: features, then intercepts."""

    def __init__(
        self,
        sums: Callable[[Array], Array],
        standard: Standard,
        target: Target,
        penalty: Penalty,
        intercept: bool,
    ) -> None:
        loss = target.loss
        scale = standard.scale[:, None] / target.unit
        self.loss = loss
        self._sums = sums
        self._target = target
        self._penalty = penalty
        self._intercept = intercept
        self._shift = standard.shift
        self._centre = standard.centre
        self._weight = 1 / (len(target.y) * loss.curvature)
        self._scale = scale
        self._l2 = self._flat(np.square(np.sqrt(penalty.l2 / loss.curvature) / target.unit / scale))
        self.l1 = self._flat(penalty.l1 / loss.curvature / target.unit / (target.unit * scale))
        self.lower = self._flat(penalty.lower * scale, -np.inf)
        self.upper = self._flat(penalty.upper * scale, np.inf)
        self._last: tuple[Array, float, Array] | None = None

    def _flat(self, by_feature: Array, intercept: Array | float = 0.0) -> Array:
        full = np.empty((len(self._shift) + 1, self.loss.outputs))
        full[:-1] = by_feature
        full[-1] = intercept
        return (full if self._intercept else full[:-1]).ravel()

    def _split(self, x: Array) -> tuple[Array, Array]:
        rows = x.reshape(-1, self.loss.outputs)
        return (rows[:-1], rows[-1]) if self._intercept else (rows, np.zeros(self.loss.outputs))

    def start(self, model: tuple[Array, Array] | None) -> Array:
        """Return the variables for a coef and intercept, or else for the best constant."""
        if model is None:
            x = self._flat(np.zeros(1), self.loss.best_constant(self._target.y))
        else:
            coef, intercept = model
            intercept = (intercept + coef @ self._centre - self._target.centre) / self._target.unit
            x = self._flat(coef.T * self._scale, intercept)
        return np.clip(x, self.lower, self.upper)

    def model(self, x: Array) -> tuple[Array, Array]:
        """Return the coef, shape (outputs, features), and the intercept."""
        weights, intercept = self._split(x)
        coef = np.clip(weights / self._scale, self._penalty.lower, self._penalty.upper).T.copy()
        return coef, self._target.centre + self._target.unit * intercept - coef @ self._centre

    def value(self, x: Array) -> float:
        """Return the whole objective in the user's units."""
        standard = self.smooth(x)[0] + float(self.l1 @ np.abs(x))
        return standard * self.loss.curvature * self._target.unit * self._target.unit

    def smooth(self, x: Array) -> tuple[float, Array]:
        """Return the smooth part's value and gradient."""
        if self._last is None or not np.array_equal(x, self._last[0]):
            value, gradient = self._mean(x)
            ridge = self._l2 * x
            self._last = x.copy(), value + float(ridge @ x) / 2, gradient + ridge
        return self._last[1], self._last[2].copy()

    def hessian_product(self, x: Array, direction: Array) -> Array:
        return self._mean(x, direction)[1] + self._l2 * direction

    def _mean(self, *xs: Array) -> tuple[float, Array]:
        points = [np.vstack([w, b - self._shift @ w]) for w, b in map(self._split, xs)]
        total = self._weight * self._sums(np.array(points))
        rows = total[1:].reshape(-1, self.loss.outputs)
        return float(total[0]), self._flat(rows[:-1] - np.outer(self._shift, rows[-1]), rows[-1])

    def prox(self, x: Array, step: float) -> Array:
        shrunk = x - np.clip(x, -step * self.l1, step * self.l1)
        return np.clip(shrunk, self.lower, self.upper)

    def stationarity(self, x: Array) -> float:
        """Return the largest entry of the gradient, less what the L1 term and bounds can meet."""
        return float(np.abs(x - self.prox(x - self.smooth(x)[1], 1.0)).max())
