"""Newton's method, which takes a few dozen rounds however badly the features are conditioned.

A Hessian costs several gradients, so each serves for several steps, and BFGS corrects it in
between. Damping in proportion to the gradient (Levenberg) keeps the steps short where there is no
curvature: along collinear features, and towards classes that can be separated.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from codedla._checks import Array
from codedla.models.objective import Objective
from codedla.models.solvers import active_set, gradient
from codedla.models.solvers.gradient import ROUNDING_FLOOR, Result, Seen

_DAMPING = 0.01  # times the gradient
# Times the Hessian's diagonal. Less would blow rounding up, in the directions that are flat.
_LEAST_DAMPING = 1e-9
_CG_DAMPING = 1e-6
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_STILL_STEEP = 0.6  # of the slope at the start
_MOST_DOUBLINGS = 10
_VALUE_NOISE = 1e-10
_PROGRESS = 0.75  # the share of the gradient that a step may leave, where values cannot tell
_MOST_CORRECTIONS = 20


def newton(f: Objective, x: Array, tol: float, max_iter: int, seen: Seen) -> Result:
    """Take one step more after ``tol`` is met, which adds many digits at little cost."""
    if f.quadratic and not f.constrained:
        return gradient.cg(f, x, tol, max_iter, seen, _preconditioner(f, x))
    tol = max(tol, ROUNDING_FLOOR)
    curvature = _Curvature(f)
    for _ in range(max_iter):
        met = f.stationarity(x) <= tol
        new = curvature.advance(x, last=met)
        if new is None:
            return x, gradient.converged(f, x, tol, stalled=True)
        if met and f.stationarity(new) > tol:
            return x, True
        x = new
        seen(x)
        if met:
            break
    return x, f.stationarity(x) <= tol


def _preconditioner(f: Objective, x: Array) -> scipy.sparse.linalg.LinearOperator:
    solve = _solver(f.hessian(x), _CG_DAMPING)

    def apply(residual: Array) -> Array:
        return solve(residual.reshape(-1, f.loss.targets)).ravel()

    return scipy.sparse.linalg.LinearOperator((len(x), len(x)), apply, dtype=float)


def _solver(hessian: Array, damping: float) -> Callable[[Array], Array]:
    return partial(scipy.linalg.cho_solve, active_set.factor(hessian, damping), check_finite=False)


class _Curvature:
    """The latest Hessian, and what the steps since then have shown."""

    def __init__(self, f: Objective) -> None:
        self._f = f
        self._hessian: Array = np.empty((0, 0))
        self._corrections: list[tuple[Array, Array]] = []
        self._steps_left = 0

    def advance(self, x: Array, last: bool) -> Array | None:
        """Return a better point, or None if there is none that rounding lets one see."""
        if self._hessian.size and (self._steps_left > 0 or last):
            new = self._step(x)
            if new is not None or last:
                return new
        self._refresh(x)
        return self._step(x)

    def _refresh(self, x: Array) -> None:
        f = self._f
        if not (f.quadratic and self._hessian.size):
            self._hessian = np.kron(f.hessian(x), np.eye(f.loss.targets))
        self._corrections = []
        self._steps_left = 1
        if not f.constrained:
            self._solve = _solver(self._hessian, self._damping(x))
            self._steps_left = min(round(f.hessian_cost / 2), _MOST_CORRECTIONS)

    def _damping(self, x: Array) -> float:
        least = _LEAST_DAMPING * self._hessian.diagonal().mean()
        size = self._f.stationarity(x)
        far = 0 if self._f.quadratic else min(size, 1)  # where rare features would overshoot
        return max((_DAMPING + far) * size, least, ROUNDING_FLOOR**2)

    def _step(self, x: Array) -> Array | None:
        f = self._f
        self._steps_left -= 1
        slope = f.smooth(x)[1]
        if f.constrained:
            return _search(f, x, active_set.minimise(f, x, self._hessian, self._damping(x)))
        new = _search(f, x, x - self._corrected(slope))
        if new is not None:
            change = f.smooth(new)[1] - slope
            if (new - x) @ change > 0:
                self._corrections.append((new - x, change))
        return new

    def _corrected(self, slope: Array) -> Array:
        """Apply the inverse Hessian, by Nocedal's two loops."""
        shares = []
        for move, change in reversed(self._corrections):
            shares.append(move @ slope / (move @ change))
            slope = slope - shares[-1] * change
        step = self._solve(slope)
        for move, change in self._corrections:
            step = step + (shares.pop() - change @ step / (move @ change)) * move
        return step


def _search(f: Objective, x: Array, goal: Array) -> Array | None:
    """Return a better point on the line from x through the goal."""
    step = goal - x
    size = f.stationarity(x)
    start = _whole(f, x)
    promised = f.smooth(x)[1] @ step + f.l1 @ (np.abs(goal) - np.abs(x))
    noise = _VALUE_NOISE * abs(start)
    length = 1.0
    new = goal
    while step.any():
        reached = _whole(f, new)
        if -length * promised <= noise:  # only the gradients can tell
            return (
                new if reached <= start + noise and f.stationarity(new) < _PROGRESS * size else None
            )
        if reached <= start + _SUFFICIENT * length * promised:
            return new if length < 1 or f.constrained else _stretched(f, x, new, promised)
        length /= 4
        new = np.clip(x + length * step, f.lower, f.upper)
    return None


def _stretched(f: Objective, x: Array, new: Array, promised: float) -> Array:
    """Double a step for as long as it pays. Damping, or an old Hessian, makes it short."""
    step = new - x
    for _ in range(_MOST_DOUBLINGS):
        value, slope = f.smooth(new)
        if slope @ step > _STILL_STEEP * promised:
            break
        further = 2 * new - x
        if not f.smooth(further)[0] < value:
            break
        new = further
    return new


def _whole(f: Objective, x: Array) -> float:
    return f.smooth(x)[0] + float(f.l1 @ np.abs(x))
