"""What a Krylov method provides."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg

from codedla._checks import Array

# Numbers and arrays by name, with at least "estimate": the recurrence's own view of its
# relative residual. A step returns a new state, and changes nothing in the old one. Checkpoints
# store these names.
State: TypeAlias = dict[str, Any]


class Method(ABC):
    """Solves ``A x = b``, for an operator A and a b of norm 1."""

    needs_adjoint = False

    def __init__(self, A: Any, b: Array) -> None:
        self.A = A
        self.b = b

    @abstractmethod
    def start(self, x: Array, residual: Array, last: State) -> State:
        """Begin at x, whose true residual is given. ``last`` is empty the first time."""

    @abstractmethod
    def step(self, state: State) -> State: ...

    def solution(self, state: State) -> Array:
        return state["x"]

    def exhausted(self, state: State) -> bool:
        """Say whether it must start again before it can go on."""
        return False


def norm(vector: Array) -> float:
    return float(scipy.linalg.norm(vector, check_finite=False))


def unit(vector: Array) -> tuple[float, Array]:
    """Return a vector's length and direction."""
    length = norm(vector)
    return length, vector / length if length else np.zeros_like(vector)
