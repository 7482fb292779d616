"""What a code for a nonlinear function must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np

from codedla._checks import Array

Function: TypeAlias = Callable[[Array], Array]


class Inaccurate(Exception):
    """A code cannot keep its accuracy on these inputs, so they must be sent as they are."""


class MapCode(ABC):
    """k blocks of inputs become n *queries*, one for each worker. A block is a batch."""

    n: int
    k: int
    plain: list[int]  # the queries that are the blocks as they are, by block; or none
    exact = False
    calibrated = False  # it knows how likely an approximate output is to be right

    @abstractmethod
    def encode(self, blocks: Array) -> list[Array]:
        """Return the queries, given blocks of shape (k, batch, ...)."""

    def function(self, query: int, func: Function) -> Function:
        """Return what answers this query. It is sent to a worker."""
        return func

    @abstractmethod
    def decodes(self, known: Collection[int]) -> bool:
        """Say whether the answers to these queries give all outputs."""

    @abstractmethod
    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
        """Return the outputs of the ``wanted`` blocks, shape (len(wanted), batch, ...)."""

    def reconstruct(
        self, answers: Mapping[int, Array], wanted: list[int], blocks: Array
    ) -> tuple[Array, Array]:
        """Decode, and give each output's confidence, or NaN. ``blocks`` are what was encoded."""
        found = self.decode(answers, wanted)
        return found, np.full(found.shape[:2], 1.0 if self.exact else np.nan)

    def check(self, shape: tuple[int, ...]) -> None:  # noqa: B027
        """Refuse inputs of this shape, if it cannot take them."""


class UsersCode(ABC):
    """A code that users hold, which keeps its `MapCode` from them."""

    @abstractmethod
    def _serving(self, func: object, call: Function) -> MapCode:
        """Return it for this function, or refuse that. ``call`` applies it to an array."""


def map_code(code: UsersCode, func: object, call: Function) -> MapCode:
    return code._serving(func, call)
