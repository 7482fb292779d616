"""What the solvers return and raise."""

from dataclasses import dataclass
from typing import Any

from codedla._checks import Array
from codedla._errors import CodedlaError


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve` or `lstsq`.

    Attributes
    ----------
    x : ndarray, shape (n,) or (n, v)
    iterations : int
        Those before a checkpoint count too.
    residual : float, or ndarray of shape (v,)
        The 2-norm of ``b - A @ x`` for each right-hand side, from a product with x itself.
    method : str
        The method that ran, which is never ``"auto"``.
    preconditioner : str or None
        ``"jacobi"``, ``"nystrom"``, or ``"given"`` for the caller's operator.
    """

    x: Array
    iterations: int
    residual: Any
    method: str
    preconditioner: str | None = None


class NotConverged(CodedlaError):
    """A method stopped short of its tolerance.

    Attributes
    ----------
    solution : Solution or tuple
        What the call would have returned, as far as it got.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
