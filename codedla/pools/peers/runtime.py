"""The runtime of a team, on one of its ranks."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from codedla.pools.hosts import Place
from codedla.pools.peers.caller import Caller
from codedla.pools.peers.calls import Call
from codedla.pools.peers.chair import death_error
from codedla.pools.peers.crew import RollCall, Say, TeamCrew
from codedla.pools.peers.leaving import Leaving
from codedla.pools.peers.lending import Lending
from codedla.pools.peers.member import Member
from codedla.pools.peers.round import Habits
from codedla.pools.runtime import A, Coding, Crew, Loan, Movable, T
from codedla.pools.settings import usual_pace
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.digest import digest
from codedla.pools.wire.link import Route
from codedla.pools.wire.payloads import Kept
from codedla.pools.work import Added

_UNDECLARED = "a set-up", None, "", 0


class TeamRuntime:
    """See `runtime.Runtime` and `runtime.Peers`. Nothing moves, and nothing is pickled but data."""

    route: Route = "direct"
    carry = Kept

    def __init__(self, member: Member, leaving: Leaving) -> None:
        self._member, self._leaving = member, leaving
        self.caller = Caller(member, leaving)
        self._lending = Lending(member)
        self.turn = threading.RLock()
        self.rank, self.size = member.rank, member.size
        here = member.places[self.rank].machine
        self.host_rank = sum(place.machine == here for place in member.places[: self.rank])
        self.counts = True  # rounds are no part of a set-up
        self._declared: tuple[str, Any, Any, int] = _UNDECLARED

    @property
    def peers(self) -> "TeamRuntime":
        return self

    def declare(self, what: str, *arguments: Any) -> None:
        first = arguments[0] if arguments else None
        total = 0
        for argument in arguments:
            total = digest(argument, total, paths=True)
        if isinstance(first, np.ndarray):
            self._declared = what, first.shape, first.dtype.char, total
        else:
            self._declared = what, None, "", total

    def signature(self, key: int, request: Any) -> tuple[Any, ...]:
        """Return that of the round that is beginning. See `calls.Signature`."""
        if self._declared is _UNDECLARED and self.counts:
            self.declare("a round", request)
        (what, *rest), self._declared = self._declared, _UNDECLARED
        return what, key, *rest

    def tolerate(self, lost: int) -> None:
        if self.size < 2 * lost + 1:
            raise ValueError(
                f"a team needs {2 * lost + 1} ranks or more to do without {lost} of them, but this "
                f"one has {self.size}; start more ranks, or ask for fewer stragglers"
            )
        self.caller.tolerate(lost)

    def poll(
        self, key: int, value: Any, new: Callable[[], RollCall], finish: Callable[[RollCall], T]
    ) -> T:
        """Run a round of a set-up, in which each rank says one value."""
        with self.setting_up():
            call = Call(self.signature(key, None), Say(value), None, new, finish, set(), False)
            return self.caller.ask(call, Habits(), again=False)

    def allgather(self, value: Any) -> list[Any]:
        member = self._member

        def finish(roll: RollCall) -> list[Any]:
            if roll.missing:
                raise death_error(member)
            return [roll.values[rank] for rank in range(self.size)]

        return self.poll(0, value, partial(RollCall, member, set(range(self.size))), finish)

    def broadcast(self, value: Any, source: int = 0) -> Any:
        return self.allgather(value if self.rank == source else None)[source]

    @contextlib.contextmanager
    def lending(self, values: list[Any]) -> Iterator[Loan]:
        with self.turn:
            loan = self._member.courier.passed
            self._lending.shelves[loan] = values
            self.declare("from_local")
            counts = self.allgather(len(values))
            # A failed set-up's values stay until here, since a late rank may yet come for them.
            self._lending.shelves = {loan: values}
            tickets = [(r, place) for r, count in enumerate(counts) for place in range(count)]
            yield Loan(tickets, partial(self._lending.fetch, loan))
            self.allgather(None)
            self._lending.shelves = {}

    def add_up(
        self, crew: Crew, request: Any, new: Callable[[], A], finish: Callable[[A], T]
    ) -> T | Added:
        return cast(TeamCrew, crew).ask(request, new, finish, adds=True, kind="a sum")

    def places(self) -> list[Place]:
        return self._member.places

    def emulated_share(self) -> float | None:
        return usual_pace(self._member.settings)

    def crew(self) -> TeamCrew:
        return TeamCrew(self, self._member)

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        with self.turn:
            before, self.counts = self.counts, False
            try:
                yield
            finally:
                self.counts = before

    def record(self, codings: Iterable[Coding], setup_seconds: float) -> None:
        self._member.tally.add_set_up(codings, setup_seconds)

    def keeper(self) -> None:
        return None

    def sound(self) -> tuple[list[int], int]:
        return list(range(self.size)), 0

    def using(self, workers: list[int] | None) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def interruptibly(self, work: Callable[[], T]) -> T:
        return work()

    def surround(self, surroundings: Surroundings) -> None:
        """Users' code runs in their own processes."""

    def follow_caller(self) -> None:
        """Likewise."""

    def admit(self, driver: Movable) -> None:
        """A team is never resized."""

    def dismiss(self, driver: Movable) -> None:
        """Likewise."""
