"""A linear model's objective in standard variables, where its Hessian's diagonal is about 1."""

from collections import deque
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.models import losses
from codedla.models.standard import Standard
from codedla.models.sums import Sums, Target, upper


class Penalty(NamedTuple):
    """On the coefficients as the user sees them. The bounds are (features, outputs)."""

    l1: float
    l2: float
    lower: Array
    upper: Array

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())


class _Evaluation(NamedTuple):
    x: Array
    losses: Array  # by target
    gradient: Array


class Objective:
    """A smooth part, plus ``l1 @ abs(x)``, within bounds. x is flat: features, then intercepts.

    Several targets count alike, each in its own unit. That leaves the best x as it is.
    """

    def __init__(
        self,
        sums: Sums,
        standard: Standard,
        target: Target,
        penalty: Penalty,
        intercept: bool,
        hessian_cost: float,
    ) -> None:
        loss = target.loss
        scale = standard.scale[:, None] / target.unit
        self.loss = loss
        self.quadratic = isinstance(loss, losses.Squared)
        self.constrained = penalty.bounded or penalty.l1 > 0
        self.hessian_cost = hessian_cost  # in gradients
        self._sums = sums
        self._target = target
        self._penalty = penalty
        self._intercept = intercept
        self._shift = standard.shift
        self._factor = standard.factor[:, None]
        self._centre = standard.centre
        self._scale = scale
        self._l2 = self._flat(np.square(np.sqrt(penalty.l2 / loss.curvature) / target.unit / scale))
        self.l1 = self._flat(penalty.l1 / loss.curvature / target.unit / (target.unit * scale))
        self.lower = self._flat(penalty.lower * scale, -np.inf)
        self.upper = self._flat(penalty.upper * scale, np.inf)
        self._recent: deque[_Evaluation] = deque(maxlen=2)  # a line search may go back one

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
            x = self._flat(np.zeros(1), self._target.constant)
        else:
            coef, intercept = model
            intercept = (intercept + coef @ self._centre - self._target.centre) / self._target.unit
            x = self._flat(coef.T * self._scale * (self._factor > 0), intercept)
        return np.clip(x, self.lower, self.upper)

    def model(self, x: Array) -> tuple[Array, Array]:
        """Return the coef, shape (outputs, features), and the intercept."""
        weights, offset = self._split(x)
        coef = np.clip(weights / self._scale, self._penalty.lower, self._penalty.upper).T.copy()
        if not self._intercept:
            return coef, offset
        intercept = self._target.centre + self._target.unit * offset - coef @ self._centre
        # Only the differences of several classes' intercepts matter.
        return coef, intercept - intercept.mean() if self.loss.coupled > 1 else intercept

    def value(self, x: Array) -> float:
        """Return the whole objective in the user's units."""
        unit = self._target.unit
        penalties = (self._l2 * x * x / 2 + self.l1 * np.abs(x)).reshape(-1, len(unit)).sum(axis=0)
        mean_losses = self._evaluated(x).losses
        with np.errstate(over="ignore"):
            total = np.sum(mean_losses * unit[: len(mean_losses)] * unit[: len(mean_losses)])
            return float((total + np.sum(penalties * unit * unit)) * self.loss.curvature)

    def knows(self, x: Array) -> bool:
        """Say whether its value and gradient take no round."""
        return any(np.array_equal(x, each.x) for each in self._recent)

    def smooth(self, x: Array) -> tuple[float, Array]:
        """Return the smooth part's value and gradient."""
        found = self._evaluated(x)
        ridge = self._l2 * x
        return float(found.losses.sum() + ridge @ x / 2), found.gradient + ridge

    def _evaluated(self, x: Array) -> _Evaluation:
        for each in reversed(self._recent):
            if np.array_equal(x, each.x):
                return each
        self._recent.append(_Evaluation(x.copy(), *self._mean(x)))
        return self._recent[-1]

    def hessian_product(self, x: Array, direction: Array) -> Array:
        return self._mean(x, direction)[1] + self._l2 * direction

    def hessian(self, x: Array) -> Array:
        """Return the smooth part's Hessian. For several targets it is that of any one of them."""
        width = len(self._shift) + 1
        grams = np.empty((self.loss.grams, width, width))
        triangles = self._sums(self._point(x)) / self.loss.curvature
        grams[:, upper(width)] = grams.transpose(0, 2, 1)[:, upper(width)] = triangles
        blocks = self.loss.hessian(grams)
        for _ in range(2):  # the rows, and then the columns
            flat = self._standard(blocks.reshape(width, -1))
            blocks = flat.reshape(len(flat), *blocks.shape[1:]).transpose(2, 3, 0, 1)
        order = len(x) // self.loss.targets
        return blocks.reshape(order, order) + np.diag(self._l2[:: self.loss.targets])

    def _point(self, x: Array) -> Array:
        weights, intercept = self._split(x)
        weights = weights * self._factor
        return np.vstack([weights, intercept - self._shift @ weights])

    def _standard(self, sums: Array) -> Array:
        """Turn sums over the columns as they are read, and then ones, into standard ones."""
        by_feature = (sums[:-1] - np.outer(self._shift, sums[-1])) * self._factor
        return np.vstack([by_feature, sums[-1]]) if self._intercept else by_feature

    def _mean(self, *xs: Array) -> tuple[Array, Array]:
        values, sums = self._sums(np.array([self._point(x) for x in xs]))
        return values / self.loss.curvature, self._standard(sums).ravel() / self.loss.curvature

    def prox(self, x: Array, step: float) -> Array:
        shrunk = x - np.clip(x, -step * self.l1, step * self.l1)
        return np.clip(shrunk, self.lower, self.upper)

    def stationarity(self, x: Array) -> float:
        """Return the largest entry of the gradient, less what the L1 term and bounds can meet."""
        gradient = self.smooth(x)[1]
        unmet = x - self.prox(x - gradient, 1.0) if self.constrained else gradient
        return float(np.abs(unmet).max())
