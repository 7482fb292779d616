"""What drivers implement: a `Block` on each worker, and a `Collector` for each round."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from codedla._checks import Array


class Step(NamedTuple):
    """A finished piece."""

    piece: int
    value: Any
    cost: float  # in shares of 1/n of the job
    last: bool


class Post(NamedTuple):
    """Send another worker a value, which must not change afterwards."""

    address: int  # from `Crew.addresses`
    value: Any
    guarded: bool = False  # rounds go on without that worker, so its letters could pile up


class Collect(NamedTuple):
    """Wait for so many values from other workers, and append all that have come to a list."""

    letters: int
    into: list[Any]
    seconds: float = math.inf  # the longest wait


# The worker reads its messages after each yield. So a long piece also yields on the way: None, or
# the cost of what it has just done, which its Step then leaves out.
Work: TypeAlias = Iterator[Step | float | Post | Collect | None]


class Block(Protocol):
    """What a worker keeps for a driver."""

    def own(self, request: Any) -> Work: ...

    def extra(self, request: Any, wanted: list[int]) -> Work: ...


class DirectBlock:
    """A block that can write its pieces in place, which spares a planned round many calls."""

    def writers(self, request: Array, rooms: dict[int, Array]) -> list[Callable[[], object]]:
        """Return calls that together put these pieces in their rooms, whatever the request holds.

        They are good until the block's next update.
        """
        raise NotImplementedError


Update: TypeAlias = Callable[[Any], Block]  # takes None the first time


class PerWorker(NamedTuple):
    """A request that differs by worker. It is made only for those who are free to take it."""

    request: Callable[[int], Any]


class Collector(ABC):
    """A driver's side of one round."""

    # When the round ends without an error, on the monotonic clock. If that is finite, it also ends
    # when no more can come.
    due = math.inf
    costly_extras = False  # a redundant piece costs as much traffic as a whole share
    mails = False  # workers wait for each other's letters
    stray_mail = False  # when the round ended, some of those were still on their way
    lingers = False  # workers go on until the round ends, so that does not make them late
    heard: int | None = None  # only the first so many get the request and reply; the rest help them

    @abstractmethod
    def add(self, worker: int, piece: int, value: Any) -> bool:
        """Take a piece, and say whether it is of use."""

    @abstractmethod
    def enough(self, finished: int) -> bool:
        """Say whether the round can end, now that ``finished`` workers have no more to give."""

    def wanted(self, worker: int) -> list[int]:
        """Return the redundant pieces that a worker should compute, most urgent first."""
        return []


class Adder(Collector):
    """A collector that only looks at which pieces have come, and whose answer is their sum."""

    @abstractmethod
    def terms(self) -> list[list[int]]:
        """After the round: the pieces of each group are added in order, and then the groups."""


class Added(NamedTuple):
    """The sum of an `Adder`'s terms, which a team's ranks have made among themselves."""

    total: Array | tuple[Array, ...]
    overflowed: bool


class Errand(ABC):
    """One call for whichever worker is free. It belongs to no round."""

    call: tuple[Any, ...]  # a function that raises nothing, and its arguments, for plain pickle
    kind: str  # errands of one kind are expected to take similar times
    nbytes: int  # roughly
    backups: bool  # it may run more than once

    @abstractmethod
    def start(self) -> bool:
        """Learn that its turn has come, and return False to withdraw. It must not block."""

    @abstractmethod
    def finish(self, value: Any) -> None:
        """Take the first value. Either this or `fail` is called once, with no lock held."""

    @abstractmethod
    def fail(self, error: BaseException) -> None: ...
