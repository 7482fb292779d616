"""A caller's right-hand sides, and what came of solving for them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import norms, over, unit
from codedla.linalg.operators import Operator, overflow
from codedla.linalg.solution import NotConverged, Solution

# How an option is written, given its name in Python and perhaps a value.
Spelling: TypeAlias = Callable[[str, str], str]

_ROUNDING = 1e-6  # a method that stalls below this has met the limit of its arithmetic


class Outcome(NamedTuple):
    """The arrays have an entry or a column for each right-hand side, which has norm 1."""

    x: Array
    relative: Array  # the 2-norm of the true residual
    judged: Array  # the relative residual that was held against the tolerance
    fitted: Array  # whether that is the normal equations', so that x need not solve A x = b
    converged: Array
    iterations: int
    stalled: bool  # more iterations would not help
    method: str
    preconditioner: str | None = None

    @property
    def title(self) -> str:
        if self.preconditioner is None:
            return self.method
        return f"{self.method} with the {self.preconditioner} preconditioner"

    @property
    def worst(self) -> int:
        return int(np.lexsort([self.judged, ~self.converged])[-1])

    def measures(self) -> str:
        """Describe the relative residual of the worst right-hand side."""
        relative, judged = self.relative[self.worst], self.judged[self.worst]
        text = f"relative residual {relative:.2g}"
        if self.fitted[self.worst]:
            text += f" ({judged:.2g} for the normal equations)"
        elif judged > 2 * relative:
            text += f" ({judged:.2g} with the rows scaled alike)"
        if len(self.judged) > 1:
            text += f" in the worst of {len(self.judged)} right-hand sides"
        return text

    def remedy(self, spelt: Spelling) -> str:
        """Say what probably stopped it, and what to try."""
        if self.method in ("lsqr", "lsmr"):
            other = f"try {spelt('method', 'sketch')}, which ill conditioning does not slow"
        elif self.method == "sketch":
            other = f"give {spelt('damp', '')}"
        else:
            other = f"try {spelt('method', 'sketch')}, which minimises the residual"
            if self.preconditioner is None:
                other = f"precondition it with {spelt('M', 'jacobi')}, or {other}"
        if not self.stalled:
            return (
                f"Raise {spelt('maxiter', '')}. If that does not help, the matrix may be singular "
                f"or ill-conditioned: {other}."
            )
        if self.judged[self.worst] <= _ROUNDING:
            return f"Rounding allows no less on this matrix: raise {spelt('rtol', '')}."
        return (
            f"The matrix may be singular or badly scaled: scale its rows and columns, or {other}."
        )


class Problem:
    """The methods see b as a block whose columns have norm 1 or are zero, and x scaled with it."""

    def __init__(self, A: Operator, B: Any, x0: Any = None, *dtypes: np.dtype[Any]) -> None:
        self.A = A
        self.given = A.block("B", B, 0)
        self.x0 = None if x0 is None else A.block("x0", x0, 1)
        if self.x0 is not None and self.x0.shape[1:] != self.given.shape[1:]:
            raise ValueError(
                f"B has shape {self.given.shape}, so x0 must have shape "
                f"{(A.shape[1], *self.given.shape[1:])}, not {self.x0.shape}"
            )
        if not (self.given.size and A.shape[1]):
            raise ValueError(
                f"there is nothing to solve: A has shape {A.shape}, and B {self.given.shape}"
            )
        arrays = [self.given] if self.x0 is None else [self.given, self.x0]
        dtype = np.result_type(np.float64, A.dtype, *dtypes, *(each.dtype for each in arrays))
        self.scales, self.b = unit(self.given.reshape(len(self.given), -1).astype(dtype))
        if self.x0 is not None:
            self.x0 = over(self.x0.reshape(len(self.x0), -1).astype(dtype), self.scales)

    def restored(self, x: Array) -> Array:
        """Return x for the caller's B. Any rows beyond A's columns are a method's own."""
        with np.errstate(over="ignore", invalid="ignore"):
            x = x[: self.A.shape[1]] * self.scales
        if not np.isfinite(x).all():
            raise overflow()
        return x if self.given.ndim == 2 else x[:, 0]

    def remeasured(self, outcome: Outcome) -> Outcome:
        """Replace the residual of a damped system by this one's."""
        return outcome._replace(relative=norms(self.b - self.A @ outcome.x[: self.A.shape[1]]))

    def solution(self, outcome: Outcome) -> Solution:
        residuals = self.scales * outcome.relative
        return Solution(
            x=self.restored(outcome.x),
            iterations=outcome.iterations,
            residual=residuals if self.given.ndim == 2 else float(residuals[0]),
            method=outcome.method,
            preconditioner=outcome.preconditioner,
        )

    def solved(self, outcome: Outcome) -> Solution:
        """Return the solution if it has converged, and otherwise raise it."""
        solution = self.solution(outcome)
        if outcome.converged.all():
            return solution
        ending = "stalled after" if outcome.stalled else "did not converge in"
        raise NotConverged(
            f"{outcome.title} {ending} {outcome.iterations} iterations, with "
            f"{outcome.measures()}. {outcome.remedy(_in_python)}",
            solution,
        )


def _in_python(name: str, value: str) -> str:
    if value == "sketch":
        return "lstsq with method='sketch'"
    return f"{name}={value!r}" if value else name
