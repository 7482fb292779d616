"""Running a method to the end, which its true residual decides and not its recurrence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.linalg.least_squares import Lsmr, Lsqr
from codedla.linalg.method import Method, State, norm, unit
from codedla.linalg.square import Cg, Gmres

METHODS: dict[str, type[Method]] = {"lsqr": Lsqr, "lsmr": Lsmr, "cg": Cg, "gmres": Gmres}
# Without a tolerance, go on to the first, and settle for the second if rounding intervenes.
AIM, ENOUGH = 1e-12, 1e-8


class Solution(NamedTuple):
    x: Array
    iterations: int
    residual: float  # the 2-norm of b - A x
    error: float  # as the method defines it
    converged: bool
    stalled: bool  # more iterations would not help


def solve(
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
    if state is None:
        state = method.start(np.zeros(A.shape[1], b.dtype), b, {})
        state |= {"iterations": 0, "before": state["estimate"]}
    while True:
        seen(state)
        reached, spent = state["estimate"] <= aim, state["iterations"] >= max_iter
        if not (reached or spent or method.exhausted(state)):
            state = {**state, **method.step(state), "iterations": state["iterations"] + 1}
            continue
        x = method.solution(state)
        residual = b - A @ x
        fresh = method.start(x, residual, state)
        error, before = fresh["estimate"], state["before"]
        settled = error <= enough and (reached or error > before / 2)
        if error <= aim or settled or spent or not error < 0.999 * before:
            count, size = int(state["iterations"]), scale * norm(residual)
            return Solution(scale * x, count, size, error, error <= enough, not spent)
        state = fresh | {"iterations": state["iterations"], "before": error}
