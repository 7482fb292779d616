"""Minimisers that form no Hessian. Each calls ``seen(x)`` after every iteration."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from codedla._checks import Array
from codedla.models.objective import Objective

Seen: TypeAlias = Callable[[Array], None]
Result: TypeAlias = tuple[Array, bool]  # x, and whether it converged

# A line search compares values, whose rounding hides gradients not far below this.
_LINE_SEARCH_FLOOR = 1e-6
ROUNDING_FLOOR = 1e-14
_POWER_STEPS = 20


def cg(f: Objective, x: Array, tol: float, max_iter: int, seen: Seen, M: Any = None) -> Result:
    """Conjugate gradients, for a quadratic. Restarts from the true gradient refine the answer."""
    shape = (len(x), len(x))
    count = 0
    hessian = scipy.sparse.linalg.LinearOperator(shape, partial(f.hessian_product, x), dtype=float)

    def advance(step: Array) -> None:
        nonlocal count
        count += 1
        seen(x + step)

    before = math.inf
    tol = max(tol, ROUNDING_FLOOR)
    while tol < (size := f.stationarity(x)) < before / 2 and count < max_iter:
        before = size
        gradient = f.smooth(x)[1]
        # Asking for less than the noise would blow up where the Hessian is singular.
        step, _ = scipy.sparse.linalg.cg(
            hessian,
            -gradient,
            rtol=1e-10,
            atol=tol,
            maxiter=max_iter - count,
            M=M,
            callback=advance,
        )
        x = x + step
    return x, converged(f, x, tol, count < max_iter)


def lbfgs(f: Objective, x: Array, tol: float, max_iter: int, seen: Seen) -> Result:
    result = scipy.optimize.minimize(
        f.smooth,
        x,
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(f.lower, f.upper),
        callback=seen,
        options={"gtol": tol, "ftol": 0, "maxiter": max_iter, "maxfun": 2**31 - 1, "maxls": 50},
    )
    return result.x, converged(f, result.x, tol, result.get("nit", 0) < max_iter)


def newton_cg(f: Objective, x: Array, tol: float, max_iter: int, seen: Seen) -> Result:
    def advance(x: Array) -> None:
        seen(x)
        if f.stationarity(x) <= tol:
            raise StopIteration

    result = scipy.optimize.minimize(
        f.smooth,
        x,
        jac=True,
        hessp=f.hessian_product,
        method="Newton-CG",
        callback=advance,
        options={"xtol": 1e-16, "maxiter": max_iter},
    )
    return result.x, converged(f, result.x, tol, result.nit < max_iter)


def converged(f: Objective, x: Array, tol: float, stalled: bool) -> bool:
    return f.stationarity(x) <= (max(tol, _LINE_SEARCH_FLOOR) if stalled else tol)


def proximal(f: Objective, x: Array, tol: float, max_iter: int, seen: Seen) -> Result:
    """Beck and Teboulle's FISTA with backtracking, and O'Donoghue and Candès's restarts."""
    ahead = x
    momentum = 1.0
    step = 1.0
    for _ in range(max_iter):
        value, gradient = f.smooth(ahead)
        while True:
            new = f.prox(ahead - step * gradient, step)
            move = new - ahead
            new_value, new_gradient = f.smooth(new)
            bend = float(move @ move) / step
            # Near the minimum, the values are all rounding and only the gradients can tell.
            highest = value + gradient @ move + bend / 2 + 1e-11 * abs(value)
            if not bend or (new_value <= highest and (new_gradient - gradient) @ move <= bend):
                break
            step /= 2
        seen(new)
        if f.stationarity(new) <= tol:
            return new, True
        ahead, momentum = _extrapolate(x, ahead, new, momentum)
        x = new
        step *= 1.05
    return x, False


def descent(
    f: Objective, x: Array, tol: float, max_iter: int, seen: Seen, *, accelerated: bool
) -> Result:
    """A fixed step and one gradient an iteration, so the gradients may be estimates."""
    start = ahead = x
    momentum = 1.0
    step = 1 / _steepest(f, len(x))
    ceiling = 2 * f.smooth(x)[0] + 1
    for _ in range(max_iter):
        value, gradient = f.smooth(ahead)
        if not value <= ceiling:  # Poisson's curvature has no bound
            x = ahead = start
            momentum = 1.0
            step /= 4
            continue
        new = f.prox(ahead - step * gradient, step)
        seen(new)
        if np.abs(new - ahead).max() <= tol * step:
            return new, True
        ahead, momentum = _extrapolate(x, ahead, new, momentum) if accelerated else (new, 1.0)
        x = new
    return x, False


def _extrapolate(old: Array, ahead: Array, new: Array, momentum: float) -> tuple[Array, float]:
    if (ahead - new) @ (new - old) > 0:  # going uphill
        return new, 1.0
    following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
    return new + (momentum - 1) / following * (new - old), following


def _steepest(f: Objective, size: int) -> float:
    """Estimate the Hessian's largest eigenvalue anywhere, by the power method at zero."""
    direction = np.random.default_rng(0).standard_normal(size)
    norm = 0.0
    for _ in range(_POWER_STEPS):
        direction = f.hessian_product(np.zeros(size), direction / np.linalg.norm(direction))
        before = norm
        norm = float(np.linalg.norm(direction))
        if norm <= 1.001 * before or not norm:
            break
    return max(1.1 * norm * f.loss.steepening, 1.0)
