"""All that a driver may ask of a pool or a team. Nothing here says who, if anyone, is the root.

On a team every rank runs the driver. So all that it decides must follow from its arguments and
from the results of its rounds, which are the same everywhere.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from threading import RLock
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from codedla._checks import Array
from codedla._errors import WorkerError
from codedla.pools.hosts import Place
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.link import Route
from codedla.pools.wire.payloads import Carried
from codedla.pools.work import Added, Adder, Collector, Errand, Update

C = TypeVar("C", bound=Collector)
A = TypeVar("A", bound=Adder)
T = TypeVar("T")


class Coding(NamedTuple):
    """What the report says of a code in use."""

    driver: str
    code: str
    rate: float
    tolerance: tuple[int, int, int] = (0, 0, 0)  # stragglers, slow nodes and errors
    pieces: int = 1


class Tolerance(Protocol):
    def tolerates(self, workers: Collection[int]) -> bool:
        """Say whether rounds can do without all of these."""


class Crew(Protocol):
    """The workers that were in use when it was made, numbered from 0, with a block on each.

    The blocks are freed by `close`, or when the crew is no longer referred to.
    """

    addresses: list[int]  # by worker, for a `Post`

    def store(
        self,
        batches: Iterable[dict[int, Update]],
        what: str = "set-up",
        demand: Tolerance | None = None,
    ) -> bool:
        """Build the blocks from updates by worker, and say whether all have been applied.

        When a batch is asked for, the memory of the batch before last is free.

        It waits for no workers that ``demand`` tolerates. They get copies of their updates during
        later calls, and are stragglers until then. One that was on its way with large arrays is
        applied twice in a row, the first time with whatever those arrays then hold.
        """

    def present(self, demand: Tolerance) -> list[int]:
        """Return the workers that answer, and leave the rest out of all later rounds."""

    def run(self, request: Any, collector: Collector, *, again: bool = False) -> None:
        """Put ``request`` to the blocks, until ``collector`` has enough.

        If none was stored, the request is itself a block. With ``again`` it repeats the last round,
        and is counted as part of it. A team has no such rounds.
        """

    def ask(
        self, request: Any, new: Callable[[], C], finish: Callable[[C], T], *, again: bool = False
    ) -> T:
        """Like `run` with the collector ``new()``, and return ``finish(collector)``.

        On a team only some rank calls those two, perhaps in another thread, and all ranks get a
        copy of the result. So ``finish`` must start no round, and nothing may need its effects.
        """

    def repeat(self, request: Array, new: Callable[[], C], finish: Callable[[C], T]) -> T:
        """Like `ask`, but faster where rounds recur.

        ``request`` is a C-ordered array of numbers, and its shape and dtype alone decide what
        collector ``new()`` makes. One collector may serve many rounds, with the memory of its
        pieces rewritten: ``finish`` must neither keep that, nor change the collector.
        """

    def replan(self) -> None:
        """Forget the collectors and the forms of the pieces that `repeat` has kept."""

    def expects_late(self) -> bool:
        """Say whether recent rounds suggest that a worker will be late. A team always says no."""

    def dead(self) -> set[int]: ...

    def death_error(self) -> WorkerError:
        """Return what to raise when too many are dead."""

    def blame(self, workers: Iterable[int]) -> None:
        """Record that these workers' replies were wrong."""

    def exclude(self, workers: Iterable[int]) -> str:
        """Leave these workers out of all later rounds, and return their names."""

    def close(self) -> None: ...


class Movable(Protocol):
    """A driver that keeps blocks, as a resize sees it."""

    def _plan(self, hosts: list[str]) -> Any:
        """Check that it suits workers on these hosts, and send nothing."""

    def _moving(self, plan: Any) -> AbstractContextManager[None]:
        """Set up on the workers now in use. If that or the body fails, stay as before."""


class Change(NamedTuple):
    workers: list[int]  # for `Runtime.using`
    shares: tuple[float, ...] | None  # of the plain work, if unequal; their mean is 1


class Keeper(Protocol):
    """Tells one driver when a move would pay."""

    def watch(self, crews: list[Crew], demand: Tolerance, set_up_seconds: float) -> None:
        """Follow these crews from now on. They have the same workers."""

    def restless(self) -> bool:
        """Say, at almost no cost, whether it is time to ask for advice."""

    def advise(self) -> Change | None: ...

    def moved(self, change: Change) -> None: ...

    def refuse(self, change: Change) -> None: ...


class Loan(NamedTuple):
    """Values that the ranks of a team lend each other."""

    tickets: list[tuple[int, int]]  # a rank, and a place in its list
    fetch: Callable[[tuple[int, int]], Any]  # gives a copy


class Peers(Protocol):
    """What only a team can do. Every rank makes the same calls."""

    rank: int
    size: int
    host_rank: int  # among the team's ranks on this host

    def allgather(self, value: Any) -> list[Any]:
        """Return every rank's value. It waits for all, so it is for a set-up."""

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """Likewise return one rank's value."""

    def lending(self, values: list[Any]) -> AbstractContextManager[Loan]:
        """Within this, any rank may fetch any other's values. Both ends wait for all."""

    def add_up(
        self, crew: Crew, request: Any, new: Callable[[], A], finish: Callable[[A], T]
    ) -> T | Added:
        """Like `Crew.ask`, but the ranks may add up large pieces among themselves."""


class Runtime(Protocol):
    turn: RLock  # while a thread holds it, no other uses the workers or changes them

    @property
    def route(self) -> Route: ...

    @property
    def peers(self) -> Peers | None:
        """None on a pool."""

    def carry(self, value: Any) -> Carried:
        """Wrap a user's function or value for the blocks, which call `payloads.restore`."""

    def declare(self, what: str, *arguments: Any) -> None:
        """Name the user's call that is beginning, so that a team can tell if its ranks differ."""

    def tolerate(self, lost: int) -> None:
        """Be ready to do without so many workers, or raise ValueError."""

    def places(self) -> list[Place]:
        """Return where each worker in use runs."""

    def emulated_share(self) -> float | None:
        """Return the usual seconds for a worker's share, if they are emulated."""

    def surround(self, surroundings: Surroundings) -> None:
        """Have users' code run in these from now on."""

    def follow_caller(self) -> None:
        """Likewise with the present ones. It is quick if they have not changed."""

    def crew(self) -> Crew: ...

    def keeper(self) -> Keeper | None:
        """Return None if workers are neither lost nor steadily slow on this kind of pool."""

    def sound(self) -> tuple[list[int], int]:
        """Return the workers in use that are not known to be lost, and how many are."""

    def using(self, workers: list[int] | None) -> AbstractContextManager[None]:
        """Within this, only these workers are in use. Hold the ``turn``."""

    def setting_up(self) -> AbstractContextManager[None]:
        """Rounds within this are part of a set-up: not paced, counted or recorded."""

    def interruptibly(self, work: Callable[[], T]) -> T:
        """Do long work within `setting_up`, which otherwise holds Ctrl-C back."""

    def record(self, codings: Iterable[Coding], setup_seconds: float) -> None: ...

    def admit(self, driver: Movable) -> None:
        """Move this driver whenever other workers come into use."""

    def dismiss(self, driver: Movable) -> None: ...


class TaskRuntime(Runtime, Protocol):
    """What only a pool can do."""

    def submit(self, errand: Errand) -> None:
        """Queue an errand, to run in the caller's present surroundings. It needs no ``turn``."""

    def record_shuffle(self, facts: dict[str, Any]) -> None: ...


def of(pool: Any) -> Runtime:
    if not hasattr(pool, "_runtime"):
        raise TypeError(f"the first argument must be a pool, not {type(pool).__name__}")
    return pool._runtime


def require_pool(pool: object, what: str) -> None:
    if of(pool).peers is not None:
        raise TypeError(f"{what} needs a pool, from codedla.run or LocalPool, and not a Team")


def peers_of(team: object) -> Peers:
    peers = of(team).peers if hasattr(team, "_runtime") else None
    if peers is None:
        raise TypeError(f"from_local needs a Team, not {type(team).__name__}")
    return peers


def hosts(runtime: Runtime) -> list[str]:
    return [place.host for place in runtime.places()]


def require_mail(pool: object, what: str) -> None:
    if of(pool).route is None:
        raise ValueError(
            f"{what} needs workers that can send each other messages, "
            f"and those of a {type(pool).__name__} cannot"
        )


def for_tasks(pool: object, what: str) -> TaskRuntime:
    require_pool(pool, what)
    if of(pool).route is None:
        raise ValueError(
            f"{what} needs workers that stay running between calls, "
            f"and those of a {type(pool).__name__} do not"
        )
    return cast(TaskRuntime, of(pool))
