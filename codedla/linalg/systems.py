"""`solve`, and how it chooses a method and a preconditioner."""

import os
from collections.abc import Callable
from typing import Any

from codedla import _checks
from codedla._checks import Array
from codedla.linalg import adapters, preconditioners, traits
from codedla.linalg.blocks import Preconditioner
from codedla.linalg.cg import Cg
from codedla.linalg.control import Control
from codedla.linalg.cycles import Cycles
from codedla.linalg.gmres import Gmres
from codedla.linalg.method import Method
from codedla.linalg.minres import Minres
from codedla.linalg.operators import Operator
from codedla.linalg.preconditioners import NotDefinite
from codedla.linalg.problem import Outcome, Problem
from codedla.linalg.saving import saving
from codedla.linalg.solution import Solution

METHODS = ("auto", "cg", "minres", "gmres")
PRECONDITIONERS = ("jacobi", "nystrom")


def solve(
    A: Any,
    B: Any,
    *,
    method: str = "auto",
    M: Any = None,
    x0: Any = None,
    rtol: float = 1e-8,
    atol: float = 0.0,
    maxiter: int | None = None,
    restart: int | None = None,
    callback: Callable[[Array], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
) -> Solution:
    """Solve ``A @ x = B`` for a square A. An iteration is one round, for all of B's columns.

    Parameters
    ----------
    A : CodedMatrix, LinearOperator, array or sparse matrix, shape (n, n)
    B : array_like, shape (n,) or (n, v)
    method : {"auto", "cg", "minres", "gmres"}
        cg is for a positive definite A, minres for a Hermitian one, and gmres for any. auto tests
        A with random vectors, and without ``M`` it also chooses the preconditioner.
    M : {"jacobi", "nystrom"} or operator, optional
        An operator approximates the inverse of A. For cg and minres it must be positive definite.
    x0 : array_like, optional
        A first guess, of the solution's shape.
    rtol, atol : float
        A column is solved when ``norm(b - A @ x) <= max(rtol * norm(b), atol)``, and nearly so
        with the equations scaled to one size.
    maxiter : int, optional
        The default is 20 n, and at least 10,000.
    restart : int, optional
        The steps in a cycle of gmres. The default is 500, or fewer for a large B.
    callback : callable, optional
        Called with x after each iteration.
    checkpoint : path, optional
        The state is saved here, and a later call for the same problem goes on from it.
    checkpoint_every : int
        The iterations between saves.

    Returns
    -------
    Solution
        Its x is of double precision, whatever A and B are.

    Raises
    ------
    NotConverged
        If it stalls, as on a singular system, or reaches ``maxiter``.

    Examples
    --------
    >>> found = solve([[2, 1], [1, 2]], [4, 5])
    >>> found.x.round(6), found.method
    (array([1., 2.]), 'cg')
    """
    _checks.choice("method", method, METHODS)
    control = Control.checked(rtol, maxiter, atol, callback)
    if restart is not None:
        restart = _checks.integer("restart", restart, 1)
        if method in ("cg", "minres"):
            raise ValueError(f"restart is for gmres, and {method} does not restart")
    A = adapters.of(A)
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"solve needs a square matrix, but A has shape {A.shape}; use lstsq")
    if isinstance(M, str):
        _checks.choice("preconditioner", M, PRECONDITIONERS)
    elif M is not None and (M := adapters.of(M, "M")).shape != A.shape:
        raise ValueError(f"A has shape {A.shape}, so M must too, but it has shape {M.shape}")
    given = isinstance(M, Operator)
    problem = Problem(A, B, x0, M.dtype if given else A.dtype)
    settings = {"method": method, "preconditioner": "given" if given else M, "B": problem.given}
    with saving(checkpoint, checkpoint_every, A, control, call="solve", **settings):
        return problem.solved(run(problem, method, M, restart, control))


def run(
    problem: Problem, method: str, M: Operator | str | None, restart: int | None, control: Control
) -> Outcome:
    A = problem.A

    def attempt(name: str, kind: str | None) -> Outcome:
        inverse = _inverse(A, M, kind, definite=name != "gmres")
        methods: dict[str, Method] = {
            "cg": Cg(A, inverse),
            "minres": Minres(A, inverse),
            "gmres": Gmres(A, inverse, restart),
        }
        return Cycles(methods[name], problem.b, problem, control).run(kind)

    kind = "given" if isinstance(M, Operator) else M
    if method in ("cg", "minres") and not traits.hermitian(A):
        raise ValueError(
            f"{method} needs a symmetric or Hermitian matrix, and this is not one; use gmres"
        )
    if method != "auto":
        return attempt(method, kind)
    if control.state is None:
        method = _choose_method(A, M)
        chosen = kind or _choose_preconditioner(A, method)
    else:
        method, chosen = str(control.state["method"]), str(control.state["preconditioner"]) or None
    try:
        return attempt(method, chosen)
    except NotDefinite:
        if kind == "nystrom":
            raise
    return attempt("minres", kind or _choose_preconditioner(A, "minres"))


def _choose_method(A: Operator, M: Operator | str | None) -> str:
    if isinstance(M, Operator) and not (traits.surely_hermitian(M) and traits.positive(M)):
        return "gmres"
    if not traits.surely_hermitian(A):
        return "gmres"
    return "cg" if traits.positive(A) else "minres"


def _choose_preconditioner(A: Operator, method: str) -> str | None:
    diagonal = A.diagonal if traits.uneven(A) else None
    if diagonal is not None and (
        (diagonal.real > 0).all() if method == "cg" else traits.dominant(A, diagonal)
    ):
        return "jacobi"
    return "nystrom" if method == "cg" and traits.concentrated(A) else None


def _inverse(
    A: Operator, M: Operator | str | None, kind: str | None, definite: bool
) -> Preconditioner | None:
    if isinstance(M, Operator):
        return M.__matmul__
    if kind == "jacobi":
        return preconditioners.jacobi(A.diagonal, definite)
    return preconditioners.nystrom(A) if kind == "nystrom" else None
