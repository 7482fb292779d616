"""Running a Krylov method to the end, which its true residual decides and not its recurrence.

A *cycle* runs until the recurrence claims success. If the true residual disagrees, another cycle
starts from it, and its claims are multiplied by the *doubt*: how far out they were at its start.
A right-hand side that is *finished*, whether solved or stuck, takes no part in later cycles.
Rounding can ruin x on a singular system, so one that stalls gets the *best* x that was seen.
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
                return self._outcome(state, relative, not spent)

    def _outcome(self, state: State, relative: Array, stalled: bool) -> Outcome:
        x: Array = state["x"]
        judged: Array = state["judged"]
        converged = judged <= self._enough
        worse = ~converged & (state["least"] < relative / 2) & stalled
        return Outcome(
            x=np.where(worse, state["best"], x),
            relative=np.where(worse, state["least"], relative),
            judged=np.where(worse, state["least"], judged),
            fitted=state["fitted"] & ~worse,
            converged=converged,
            iterations=self._control.iterations,
            stalled=stalled,
            method=self._method.name,
            preconditioner=state["preconditioner"] or None,
        )

    def _first(self) -> State:
        method, stored, count = self._method, self._control.state, self._b.shape[1]
        verdicts = {
            "iterations": self._control.iterations,
            "judged": np.full(count, np.inf),
            "doubt": np.ones(count),
            "fitted": np.zeros(count, bool),
            "finished": np.zeros(count, bool),
            "best": np.zeros((self._A.shape[1], count)),
            "least": norms(self._b),
        }
        if stored is not None and "method" not in stored:
            return method.from_first_format(stored) | verdicts
        if stored is not None and stored["method"] == method.name:
            # The tolerance may have changed, so what was finished is judged afresh.
            judged = np.where(stored["finished"], np.inf, stored["judged"])
            return verdicts | stored | {"judged": judged, "finished": verdicts["finished"]}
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
        relative = norms(residual)
        verdicts = {
            "x": x,
            "best": np.where(relative < state["least"], x, state["best"]),
            "least": np.minimum(relative, state["least"]),
            "judged": np.where(state["finished"], before, judged),
            "fitted": np.where(state["finished"], state["fitted"], fitted),
            "finished": finished,
        }
        if finished.all():
            return state | verdicts, relative
        fresh = method.start(x, residual * ~finished, state)
        doubt = np.clip(over(judged, fresh["estimate"]), 1.0, _MOST_DOUBT)
        verdicts["doubt"] = np.where(reached, _MARGIN * doubt, doubt)
        return state | fresh | verdicts, relative
