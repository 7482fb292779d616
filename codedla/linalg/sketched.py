"""Least squares by sketching and preconditioning, in iterations that the condition does not add to.

Block CG on the preconditioned normal equations gives a correction to x, and each cycle starts again
from the true residual. That refinement makes it backward stable, which one run of a preconditioned
method is not (Epperly, Meier and Nakatsukasa). An iteration is one round where workers hold plain
copies, and otherwise two.

The *gap* is the right-hand side of those equations. For a tall matrix its norm is about that of
``A @ (x - solution)``, and for a wide one that of ``x - solution``.
"""

from abc import ABC, abstractmethod

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import EPS, inner, norms, over, unit
from codedla.linalg.cg import Cg
from codedla.linalg.control import Control
from codedla.linalg.judge import ROUNDINGS, Judge
from codedla.linalg.operators import Damped, Operator
from codedla.linalg.preconditioners import NotDefinite
from codedla.linalg.problem import Outcome, Problem
from codedla.linalg.sketches import Image

_MOST_STEPS = 100  # in a cycle; a sketch of the least height needs about 50
_LEAST_GOAL = EPS / 4
_NOISE = 2 * EPS  # in a residual along a singular vector, relative to x
_LEAST_GAIN = 0.01  # of a cycle, in the gap
_BENIGN = 1e-7  # a least singular value, relative to the largest, that rounding hardly touches
_MOST_EXCUSED = 1e-2


class _Normal(Operator):
    """``P^H T^H T P``, which is near the identity."""

    def __init__(self, T: Operator, P: Array) -> None:
        self._T = T
        self._P = P
        self.shape = P.shape[1], P.shape[1]
        self.dtype = P.dtype

    def _times(self, X: Array) -> Array:
        return inner(self._P, self._T.normal(self._P @ X))


class _Sketched(ABC):
    """Minimises the norm of ``b - A x``, where A or its adjoint is the tall matrix T."""

    A: Operator
    b: Array
    _judge: Judge

    def __init__(self, problem: Problem, control: Control, T: Operator, image: Image) -> None:
        self._problem = problem
        self._control = control
        self._T = T
        self._image = image
        self._P = image.preconditioner()
        self._least = image.s[0] / image.condition
        self._aim, self._enough = control.tolerances(problem.scales)

    @abstractmethod
    def _guess(self) -> Array: ...

    @abstractmethod
    def _gap(self, x: Array, residual: Array) -> tuple[Array, Array | None]:
        """Return the gap, and ``A^H r`` if that was needed for it."""

    @abstractmethod
    def _corrected(self, x: Array, pending: Array) -> Array:
        """Apply ``pending``, which is P times a solution of the normal equations."""

    @abstractmethod
    def _goals(self, x: Array, left: Array, gaps: Array, aim: Array) -> tuple[Array, Array]:
        """Return the gap that meets the tolerance, and the least that rounding lets count.

        ``left`` is the norm of the residual.
        """

    @abstractmethod
    def _terms(self, x: Array) -> Array:
        """Return the size of the terms that are summed in ``A @ x``."""

    def run(self) -> Outcome:
        stored = self._control.state
        x = self._guess() if stored is None else self._corrected(stored["x"], stored["pending"])
        aim = self._aim
        claimed = before = np.full(x.shape[1], np.inf)
        while True:
            residual = self.b - self.A @ x
            gap, gradient = self._gap(x, residual)
            gaps, directions = unit(gap)
            goal = np.maximum(*self._goals(x, norms(residual), gaps, aim))
            stuck = ~(gaps < before / 2)
            polished = (np.minimum(gaps, claimed) <= 2 * goal) | stuck
            spent = self._control.spent(self.A.shape[1])
            if polished.all() or spent:
                outcome = self._outcome(x, residual, gradient, polished, spent)
                if outcome.converged.all() or spent or not aim.any():
                    return outcome
                aim = 0 * aim  # the judge wants more, so go as far as rounding allows
                goal = np.maximum(*self._goals(x, norms(residual), gaps, aim))
            # The normal equations carry rounding of EPS times the condition number.
            claimed = np.maximum(goal, min(EPS * self._image.condition, _LEAST_GAIN) * gaps)
            before = np.minimum(before, gaps)
            x = self._cycle(x, gaps, directions, over(claimed, gaps))

    def _cycle(self, x: Array, gaps: Array, directions: Array, wanted: Array) -> Array:
        control, cg = self._control, Cg(_Normal(self._T, self._P))
        inner_state = cg.start(0 * directions, directions, {})
        state = {"method": "sketch", "x": x, "iterations": control.iterations}
        pending = np.zeros((len(self._P), len(gaps)), x.dtype)
        control.see(state | {"pending": pending, "estimate": gaps})
        for _ in range(_MOST_STEPS):
            active = inner_state["estimate"] > wanted
            if control.spent(self.A.shape[1]) or not active.any():
                break
            try:
                inner_state = cg.step(inner_state, active)
            except NotDefinite:  # rounding has overcome it, and the true residual will tell
                break
            pending = self._P @ (gaps * inner_state["x"])
            news = {"pending": pending, "estimate": gaps * inner_state["estimate"]}
            control.see(state | news | {"iterations": control.iterations + 1})
            if control.callback is not None:
                control.callback(self._problem.restored(self._corrected(x, pending)))
        return self._corrected(x, pending)

    def _outcome(
        self, x: Array, residual: Array, gradient: Array | None, polished: Array, spent: bool
    ) -> Outcome:
        relative = norms(residual)
        judged = self._judge.of_system(residual)
        passed = judged <= self._enough
        fitted = np.zeros_like(passed)
        if not passed.all():
            normal = self._judge.of_normal_equations(residual, self._image.norms.max(), gradient)
            # No x has a residual that is more orthogonal to A than its own rounding allows.
            rounding = over(ROUNDINGS * EPS * self._terms(x), relative)
            minimal = normal <= np.maximum(self._enough, np.minimum(rounding, _MOST_EXCUSED))
            fitted = ~passed & (minimal | (normal < judged))
            judged = np.where(fitted, normal, judged)
            passed |= minimal
        for column in np.flatnonzero(polished & ~passed & (relative <= _MOST_EXCUSED)):
            passed[column] = self._judge.only_rounding(x[:, column], residual[:, column])
        converged = polished & passed
        iterations = self._control.iterations
        return Outcome(x, relative, judged, fitted, converged, iterations, not spent, "sketch")


class Tall(_Sketched):
    def __init__(self, problem: Problem, damp: float, control: Control) -> None:
        self.A, self.b = Damped.system(problem.A, problem.b, damp)
        image = Image(problem.A, damp, problem.b)
        super().__init__(problem, control, self.A, image)
        self._smallest = image.norms.min(where=image.norms > 0, initial=image.norms.max())
        self._evenness = over(self._smallest, image.norms.max())
        benign = image.s[-1] * self._evenness > _BENIGN * image.s[0]
        self._judge = Judge(self.A, self.b, self._enough, image.norms[:, None], benign)

    def _guess(self) -> Array:
        """Without the caller's, it is the solution of the sketched problem."""
        if self._problem.x0 is not None:
            return self._problem.x0
        return self._P @ self._image.projected[: self._image.rank]

    def _gap(self, x: Array, residual: Array) -> tuple[Array, Array]:
        gradient = self.A.gradient(residual)
        return inner(self._P, gradient), gradient

    def _corrected(self, x: Array, pending: Array) -> Array:
        return x + pending

    def _goals(self, x: Array, left: Array, gaps: Array, aim: Array) -> tuple[Array, Array]:
        # Both are at most the length of x times the smallest column, now or after the correction.
        size = np.maximum(self._smallest * norms(x), over(self._evenness * gaps, self._image.s[0]))
        goal = aim * np.minimum(self._least * size, np.where(left > aim, left / 4, 1.0))
        return goal, _LEAST_GOAL * (self._terms(x) + left)

    def _terms(self, x: Array) -> Array:
        return norms(self._image.norms[:, None] * x)


class Wide(_Sketched):
    """Finds the x of least norm. With damping, that is the top of ``[A, damp I]``'s solution."""

    def __init__(self, problem: Problem, damp: float, control: Control) -> None:
        T = Damped(problem.A.H, damp) if damp else problem.A.H
        self.A, self.b = T.H, problem.b
        self._x0 = None if damp else problem.x0  # it would have to include the rest
        super().__init__(problem, control, T, Image(problem.A.H, damp))
        self._judge = Judge(self.A, self.b, self._enough)

    def _guess(self) -> Array:
        zero = np.zeros((self.A.shape[1], self.b.shape[1]), self.b.dtype)
        return zero if self._x0 is None else self._x0

    def _gap(self, x: Array, residual: Array) -> tuple[Array, None]:
        """Leave out the rounding in r. Correcting for it would bring in more."""
        gap = inner(self._P, residual)
        rounding = _NOISE * norms(x) / self._image.s[: len(gap), None]
        return np.where(np.abs(gap) > rounding, gap, 0.0), None

    def _corrected(self, x: Array, pending: Array) -> Array:
        return x + self._T @ pending

    def _goals(self, x: Array, left: Array, gaps: Array, aim: Array) -> tuple[Array, Array]:
        size = np.maximum(norms(x), gaps)
        largest = self._image.s[0] * self._image.norms.max()
        return aim * np.minimum(size, over(0.25, largest)), _LEAST_GOAL * size

    def _terms(self, x: Array) -> Array:
        return self._image.norms.max() * norms(x)
