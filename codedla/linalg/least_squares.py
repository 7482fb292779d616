"""`lstsq`, and how it chooses a method."""

import math
import os
from collections.abc import Callable
from typing import Any

from codedla import _checks
from codedla._checks import Array
from codedla.linalg import adapters, sketched
from codedla.linalg.bidiagonal import Lsmr, Lsqr
from codedla.linalg.control import Control
from codedla.linalg.cycles import Cycles
from codedla.linalg.operators import Damped
from codedla.linalg.problem import Outcome, Problem
from codedla.linalg.saving import saving
from codedla.linalg.sketches import MOST_COLUMNS
from codedla.linalg.solution import Solution

METHODS = ("auto", "sketch", "lsqr", "lsmr")
_NARROW = 1024  # the root factors the sketch of such a matrix in a second or so
_OBLONG = 16  # a wider one repays that if it is so many times as long


def lstsq(
    A: Any,
    B: Any,
    *,
    damp: float = 0,
    method: str = "auto",
    x0: Any = None,
    rtol: float = 1e-8,
    atol: float = 0.0,
    maxiter: int | None = None,
    callback: Callable[[Array], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
) -> Solution:
    """Minimise ``norm(B - A @ x)**2 + damp**2 * norm(x)**2``, for each of B's columns.

    Where many x do, it finds the one of least norm, or the one nearest to ``x0``.

    Parameters
    ----------
    A : CodedMatrix, LinearOperator, array or sparse matrix, shape (m, n)
        Of any shape and rank. A `CodedMatrix` needs ``adjoint=True``.
    B : array_like, shape (m,) or (m, v)
    damp : float
    method : {"auto", "sketch", "lsqr", "lsmr"}
        sketch needs a few dozen iterations at most, however ill-conditioned A is, but the root
        factors a matrix as wide as A's shorter side. auto takes it if that side is at most 1,024,
        or at most 4,096 and a sixteenth of the other. Otherwise it takes lsmr.
    x0 : array_like, optional
        A first guess, of the solution's shape. ``damp`` still draws x towards zero.
    rtol, atol : float
        With ``r = b - A @ x``, a column is solved when ``norm(r) <= max(rtol * norm(b), atol)``,
        or ``norm(A.H @ r) <= rtol * norm(A) * norm(r)``. sketch also goes on until x itself changes
        by less than rtol, or only by rounding.
    maxiter, callback, checkpoint, checkpoint_every
        As for `solve`.

    Returns
    -------
    Solution

    Raises
    ------
    NotConverged
        If it stalls, or reaches ``maxiter``.

    Examples
    --------
    >>> found = lstsq([[1, 0], [1, 1], [1, 2]], [1, 2, 6])
    >>> found.x.round(6), round(found.residual, 4)
    (array([0.5, 2.5]), 1.2247)
    """
    _checks.choice("method", method, METHODS)
    control = Control.checked(rtol, maxiter, atol, callback)
    damp = _checks.amount("damp", damp, zero=True)
    A = adapters.of(A)
    problem = Problem(A, B, x0)
    settings = {"method": method, "damp": damp, "B": problem.given}
    with saving(checkpoint, checkpoint_every, A, control, call="lstsq", **settings):
        return problem.solved(run(problem, method, damp, control))


def run(problem: Problem, method: str, damp: float, control: Control) -> Outcome:
    if math.isinf(damp):
        raise ValueError("damp must be finite")
    problem.A.require_adjoint()
    rows, columns = problem.A.shape
    short, long = sorted(problem.A.shape)
    if method == "auto":
        repays = short <= _NARROW or short <= min(MOST_COLUMNS, long // _OBLONG)
        method = "sketch" if repays else "lsmr"
    if method != "sketch":
        A, b = Damped.system(problem.A, problem.b, damp)
        outcome = Cycles(Lsqr(A) if method == "lsqr" else Lsmr(A), b, problem, control).run()
    elif short > MOST_COLUMNS:
        raise ValueError(
            f"the sketch method takes a matrix whose shorter side is at most {MOST_COLUMNS}, "
            f"not one of shape {problem.A.shape}; use lsmr"
        )
    else:
        outcome = (sketched.Tall if rows >= columns else sketched.Wide)(
            problem, damp, control
        ).run()
    return problem.remeasured(outcome) if damp else outcome
