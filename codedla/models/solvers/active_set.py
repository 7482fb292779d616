"""A Newton step with bounds or an L1 penalty: the minimum of a quadratic model that keeps them.

After Moré and Toraldo. A proximal step chooses a face: which variables rest at zero or at a bound,
and the signs of the others. On that face the model is a plain quadratic. It all runs on the root.
"""

from typing import Any

import numpy as np
import scipy.linalg

from codedla._checks import Array
from codedla.models.objective import Objective

_MOST_FACTORINGS = 100
_ENOUGH = 1e-3  # of the gradient at the start


def factor(hessian: Array, damping: float) -> Any:
    """Return the Cholesky factor of the damped matrix; with more damping, if rounding needs it."""
    while True:
        damped = hessian + damping * np.eye(len(hessian))
        try:
            return scipy.linalg.cho_factor(damped.T, overwrite_a=True)
        except np.linalg.LinAlgError:
            damping *= 100


def minimise(f: Objective, x: Array, hessian: Array, damping: float) -> Array:
    """Return a point at which the model of f around x is lower, and usually least."""
    model = _Model(f, x, hessian, damping)
    length = 1 / (np.abs(hessian).sum(axis=1).max() + damping)
    enough = _ENOUGH * f.stationarity(x)
    z = x
    settled = True
    for _ in range(_MOST_FACTORINGS):
        if settled:
            slope = model.slope(z)
            if np.abs(z - f.prox(z - slope, 1.0)).max() <= enough:
                break
            z = f.prox(z - length * slope, length)
        z, settled = model.down_the_face(z)
    return z


class _Model:
    def __init__(self, f: Objective, x: Array, hessian: Array, damping: float) -> None:
        self._f = f
        self._x = x
        self._gradient = f.smooth(x)[1]
        self._hessian = hessian
        self._damping = damping

    def _bend(self, move: Array) -> Array:
        return self._hessian @ move + self._damping * move

    def slope(self, z: Array) -> Array:
        return self._gradient + self._bend(z - self._x)

    def down_the_face(self, z: Array) -> tuple[Array, bool]:
        """Return the face's minimum and True, or else a lower point on its edge."""
        f = self._f
        kinked = f.l1 > 0
        lower = np.where(kinked & (z >= 0), np.maximum(f.lower, 0), f.lower)
        upper = np.where(kinked & (z <= 0), np.minimum(f.upper, 0), f.upper)
        free = (lower < z) & (z < upper)
        if not free.any():
            return z, True
        slope = self.slope(z) + f.l1 * np.sign(z)
        step = np.zeros_like(z)
        factored = factor(self._hessian[np.ix_(free, free)], self._damping)
        step[free] = -scipy.linalg.cho_solve(factored, slope[free], check_finite=False)
        edge = np.where(step > 0, upper, lower)
        room = np.divide(edge - z, step, out=np.full_like(z, np.inf), where=step != 0)
        nearest = room.min()
        if nearest >= 1:
            return np.clip(z + step, lower, upper), True
        length = 1.0
        while length > nearest:  # a long step may bring many variables to rest at once
            projected = np.clip(z + length * step, lower, upper)
            move = projected - z
            if slope @ move + move @ self._bend(move) / 2 < 0:
                return projected, False
            length /= 2
        return np.where(room == nearest, edge, np.clip(z + nearest * step, lower, upper)), False
