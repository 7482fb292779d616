"""Running a Krylov method to the end, which its true residual decides and not its recurrence.

A *cycle* runs until the recurrence claims success. If the true residual disagrees, another cycle
starts from it, and its claims are multiplied by the *doubt*: how far out they were at its start.
A right-hand side that is *finished*, whether solved or stuck, takes no part in later cycles.
"""

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import norms, over
from codedla.linalg.control import Control
from codedla.linalg.judge import Judge
from codedla.linalg.method import Method, State
from codedla.linalg.operators import overflow
from codedla.linalg.problem import Outcome, Problem

_MARGIN = 10  # after a false claim, so that the next cycle does not end at its first step
_MOST_DOUBT = 1e50  # beyond it, a recurrence would underflow before it is believed
_LEAST_AIM = 1e-30  # likewise


class Cycles:
    """Solves ``method.A x = b``, which is the problem's system or a damped form of it."""

    def __init__(self, method: Method, b: Array, problem: Problem, control: Control) -> None:
        self._method = method
        self._A = method.A
        self._b = b
        self._problem = problem
        self._control = control
        self._aim, self._enough = control.tolerances(problem.scales)
        self._judge = Judge(self._A, b, self._enough)

    @np.errstate(over="ignore", invalid="ignore")  # `overflow` reports them
    def run(self, preconditioner: str | None = None) -> Outcome:
        method, control = self._method, self._control
        state: State = self._first() | {
            "method": method.name,
            "preconditioner": preconditioner or "",
        }
        while True:
            control.see(state)
            reached = state["estimate"] * state["doubt"] <= np.maximum(self._aim, _LEAST_AIM)
            spent = control.spent(self._A.shape[1])
            if not (reached.all() or spent or method.exhausted(state)):
                state = self._step(state, ~reached)
                continue
            state, relative = self._next_cycle(state, reached)
            if spent or state["finished"].all():
                return Outcome(
                    x=state["x"],
                    relative=relative,
                    judged=state["judged"],
                    fitted=state["fitted"],
                    converged=state["judged"] <= self._enough,
                    iterations=control.iterations,
                    stalled=not spent,
                    method=method.name,
                    preconditioner=preconditioner,
                )

    def _first(self) -> State:
        method, stored, count = self._method, self._control.state, self._b.shape[1]
        verdicts = {
            "iterations": self._control.iterations,
            "judged": np.full(count, np.inf),
            "doubt": np.ones(count),
            "fitted": np.zeros(count, bool),
            "finished": np.zeros(count, bool),
        }
        if stored is not None and "method" not in stored:
            return method.from_first_format(stored) | verdicts
        if stored is not None and stored["method"] == method.name:
            # The tolerance may have changed, so what was finished is judged afresh.
            judged = np.where(stored["finished"], np.inf, stored["judged"])
            return stored | {"judged": judged, "finished": verdicts["finished"]}
        if (x := self._problem.x0) is not None:
            return verdicts | method.start(x, self._b - self._A @ x, {})
        x = np.zeros((self._A.shape[1], count), self._b.dtype)
        return verdicts | method.start(x, self._b, {})

    def _step(self, state: State, active: Array) -> State:
        state = state | self._method.step(state, active) | {"iterations": state["iterations"] + 1}
        if not np.isfinite(state["estimate"]).all():
            raise overflow()
        if self._control.callback is not None:
            self._control.callback(self._problem.restored(self._method.solution(state)))
        return state

    def _next_cycle(self, state: State, reached: Array) -> tuple[State, Array]:
        """Judge the solution so far. Return the state that goes on from it, and its residuals."""
        method, before = self._method, state["judged"]
        x = method.solution(state)
        residual = self._b - self._A @ x
        judged = self._judge.of_system(residual)
        fitted = np.zeros_like(reached)
        # The normal equations' residual also dips on the way, so it counts only at a cycle's end.
        if method.least_squares and (doubtful := reached & (judged > self._aim)).any():
            normal = self._judge.of_normal_equations(residual, state["size"])
            fitted = doubtful & (normal < judged)
            judged = np.where(fitted, normal, judged)
        settled = (judged <= self._enough) & (reached | (judged > before / 2))
        stuck = ~(judged < 0.999 * before)
        finished = state["finished"] | (judged <= self._aim) | settled | stuck
        verdicts = {
            "x": x,
            "judged": np.where(state["finished"], before, judged),
            "fitted": np.where(state["finished"], state["fitted"], fitted),
            "finished": finished,
        }
        if finished.all():
            return state | verdicts, norms(residual)
        fresh = method.start(x, residual * ~finished, state)
        doubt = np.clip(over(judged, fresh["estimate"]), 1.0, _MOST_DOUBT)
        verdicts["doubt"] = np.where(reached, _MARGIN * doubt, doubt)
        return state | fresh | verdicts, norms(residual)
