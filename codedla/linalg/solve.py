"""Running a method to the end, which its true residual decides and not its recurrence.

A *cycle* runs until the recurrence claims success. If the true residual disagrees, another cycle
starts from it, and its claims are multiplied by the *doubt*: how far out they were at its start.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.linalg.judge import Judge
from codedla.linalg.least_squares import Lsmr, Lsqr
from codedla.linalg.method import Method, State, norm, unit
from codedla.linalg.square import Cg, Gmres

METHODS: dict[str, type[Method]] = {"lsqr": Lsqr, "lsmr": Lsmr, "cg": Cg, "gmres": Gmres}
# Without a tolerance, go on to the first, and settle for the second if rounding intervenes.
AIM = 1e-12
ENOUGH = 1e-8
_MARGIN = 10  # after a false claim, so that the next cycle does not end at its first step
_MOST_DOUBT = 1e50  # beyond it, a recurrence would underflow before it is believed


class Solution(NamedTuple):
    x: Array
    iterations: int
    residual: float  # the 2-norm of b - A x
    relative: float  # that, over the 2-norm of b
    judged: float  # the relative residual that was held against the tolerance
    least_squares: bool  # that is the normal equations', so x need not solve A x = b
    converged: bool
    stalled: bool  # more iterations would not help


@np.errstate(over="ignore", invalid="ignore")  # `_check_finite` reports them
def iterate(
    name: str,
    A: Any,
    b: Array,
    *,
    rtol: float | None,
    max_iter: int,
    state: State | None = None,
    seen: Callable[[State], object] = lambda state: None,
    **options: Any,
) -> Solution:
    """Solve from zero, or go on from a ``state`` that was ``seen`` for the same problem."""
    aim, enough = (AIM, ENOUGH) if rtol is None else (rtol, rtol)
    scale, b = unit(b.astype(np.result_type(A.dtype, b.dtype, np.float64)))
    method = METHODS[name](A, b, **options)
    judge = Judge(A, b)
    if state is None:
        state = method.start(np.zeros(A.shape[1], b.dtype), b, {})
        state |= {"iterations": 0, "before": math.inf}
    while True:
        seen(state)
        reached = state["estimate"] * state.get("doubt", 1.0) <= aim
        spent = state["iterations"] >= max_iter
        if not (reached or spent or method.exhausted(state)):
            state = {**state, **method.step(state), "iterations": state["iterations"] + 1}
            _check_finite(name, state["estimate"])
            continue
        x = method.solution(state)
        _check_finite(name, scale * norm(x))
        residual = b - A @ x
        _check_finite(name, norm(residual))
        fresh = method.start(x, residual, state)
        of_system = judge.of_system(residual)
        judged = of_system
        # The normal equations' residual also dips on the way, so it counts only at a cycle's end.
        if method.needs_adjoint and reached and judged > aim:
            judged = min(judged, judge.of_normal_equations(residual, fresh["size"]))
        settled = judged <= enough and (reached or judged > state["before"] / 2)
        stuck = not (judged < 0.999 * state["before"] and fresh["estimate"] > 0)
        if judged <= aim or settled or spent or stuck:
            return Solution(
                x=scale * x,
                iterations=int(state["iterations"]),
                residual=scale * norm(residual),
                relative=norm(residual),
                judged=judged,
                least_squares=judged < of_system,
                converged=judged <= enough,
                stalled=not spent,
            )
        doubt = min(max(judged / fresh["estimate"], 1.0), _MOST_DOUBT)
        if reached:
            doubt *= _MARGIN
        state = fresh | {"iterations": state["iterations"], "before": judged, "doubt": doubt}


def _check_finite(name: str, size: float) -> None:
    if not math.isfinite(size):
        raise ValueError(
            f"{name} overflowed: the matrix is singular, or the solution is too large for "
            "floating point; scale the matrix and the vector, or use lsqr if it is singular"
        )
