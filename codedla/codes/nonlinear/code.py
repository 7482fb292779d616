"""What a code for a nonlinear function must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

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


class UsersCode(ABC):
    """A code that users hold, which keeps its `MapCode` from them."""

    @abstractmethod
    def _map_code(self) -> MapCode: ...


def map_code(code: object) -> MapCode | None:
    return code._map_code() if isinstance(code, UsersCode) else None
