"""What a Krylov method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import Preconditioner
from codedla.linalg.operators import Operator

# Numbers and arrays by name, with at least "estimate": the recurrence's own view of each column's
# relative residual. A step returns a new state, and changes nothing in the old one. Checkpoints
# store these names.
State: TypeAlias = dict[str, Any]


class Method(ABC):
    """Solves ``A x = b``, for a block b whose columns have norm 1 or are zero."""

    name: str
    least_squares = False

    def __init__(self, A: Operator, M: Preconditioner | None = None) -> None:
        self.A = A
        self.M = M

    @abstractmethod
    def start(self, x: Array, residual: Array, last: State) -> State:
        """Begin at x, whose true residual is given. ``last`` is empty the first time."""

    @abstractmethod
    def step(self, state: State, active: Array) -> State:
        """Improve at least the ``active`` columns."""

    def from_first_format(self, state: State) -> State:
        """Convert what the first release stored, which was for a single vector."""
        raise ValueError(f"the checkpoint is damaged: it holds no state of {self.name}")

    def solution(self, state: State) -> Array:
        return state["x"]

    def exhausted(self, state: State) -> bool:
        """Say whether it must start again before it can go on."""
        return False


def on_columns(step: Callable[[State], State], state: State, active: Array) -> State:
    """Step some columns of a state in which each array has a last axis for the right-hand sides."""
    if active.all():
        return step(state)
    changed = {}
    for name, value in step({k: v[..., active] for k, v in state.items() if np.ndim(v)}).items():
        changed[name] = state[name].copy()
        changed[name][..., active] = value
    return changed
