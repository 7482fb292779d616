"""A crew on a team. Every rank goes through a driver's whole set-up, and keeps its own block."""

import copy
import math
import time
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from codedla._checks import Array
from codedla._errors import WorkerError
from codedla.pools.peers import calls
from codedla.pools.peers.calls import Call
from codedla.pools.peers.chair import death_error
from codedla.pools.peers.member import Member
from codedla.pools.peers.round import Habits
from codedla.pools.runtime import C, T, Tolerance
from codedla.pools.work import Block, Collector, PerWorker, Step, Update, Work

if TYPE_CHECKING:
    from codedla.pools.peers.runtime import TeamRuntime

# A rank that a set-up does without is late for the first rounds, so it is worth a short wait.
_LEAST_HOLD_SECONDS = 0.1


class Say(NamedTuple):
    """A block whose one piece is this value."""

    value: Any

    def own(self, request: object) -> Work:
        yield Step(0, self.value, 0.0, True)

    def extra(self, request: object, wanted: list[int]) -> Work:
        yield from ()


class RollCall(Collector):
    """Waits for all living ``ranks``, but only for so long once ``demand`` tolerates the rest."""

    def __init__(
        self, member: Member, ranks: set[int], demand: Tolerance | None = None, hold: float = 0.0
    ) -> None:
        self._member, self._demand, self._hold = member, demand, hold
        self.missing = set(ranks)
        self._excluded = set(range(member.size)) - ranks
        self.values: dict[int, Any] = {}

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self.missing.discard(worker)
        self.values[worker] = value
        return False

    def enough(self, finished: int) -> bool:
        absent = self.missing | self._excluded
        if self.due == math.inf and self._demand is not None and self._demand.tolerates(absent):
            self.due = time.monotonic() + self._hold
        return self.missing <= self._member.dead


class TeamCrew:
    """See `runtime.Crew`. Workers and addresses are ranks."""

    def __init__(self, runtime: "TeamRuntime", member: Member) -> None:
        self._runtime, self._member = runtime, member
        self.addresses = list(range(member.size))
        self._key = 0  # until something is stored
        self._block: Block | None = None
        self._broken = False  # an update has failed on this rank, which takes no more part
        self._excluded: set[int] = set()
        self._habits = Habits()

    def store(
        self,
        batches: Iterable[dict[int, Update]],
        what: str = "set-up",
        demand: Tolerance | None = None,
    ) -> bool:
        start, rank = time.monotonic(), self._member.rank
        self._runtime.caller.steps.interrupt()
        self.replan()
        self._key = self._key or 1 + self._member.courier.passed
        for batch in batches:
            if rank in batch and not self._broken:
                self._apply(batch[rank])
        hold = max(_LEAST_HOLD_SECONDS, (time.monotonic() - start) / 2)
        return not self._call_roll(demand, hold) - self._excluded

    def present(self, demand: Tolerance) -> list[int]:
        """A rank that was left out could not be given its pieces later, so all are waited for."""
        absent = self._call_roll(None, 0.0) | self._excluded
        if absent and not demand.tolerates(absent):
            raise self.death_error()
        self._excluded = absent
        return [rank for rank in self.addresses if rank not in absent]

    def run(self, request: Any, collector: Collector, *, again: bool = False) -> None:
        raise TypeError("this needs a pool, from codedla.run or LocalPool, and not a Team")

    def ask(
        self,
        request: Any,
        new: Callable[[], C],
        finish: Callable[[C], T],
        *,
        again: bool = False,
        adds: bool = False,
        kind: Hashable = None,
    ) -> T:
        runtime, rank = self._runtime, self._member.rank
        signature = runtime.signature(
            self._key, None if isinstance(request, PerWorker) else request
        )
        if isinstance(request, PerWorker):
            request = request.request(rank)
        block = self._block if self._key else request
        if self._broken or rank in self._excluded:
            block = None
        if block is None or self._excluded or not runtime.counts:
            kind = None
        call = Call(
            signature, block, request, new, finish, self._excluded, runtime.counts, adds, kind
        )
        return runtime.caller.ask(call, self._habits, again)

    def repeat(self, request: Array, new: Callable[[], C], finish: Callable[[C], T]) -> T:
        return self.ask(request, new, finish, kind=(request.shape, request.dtype))

    def replan(self) -> None:
        self._habits.tables.clear()

    def expects_late(self) -> bool:
        return False  # the ranks' suspects differ, and their requests must not

    def dead(self) -> set[int]:
        return set(self._member.dead)

    def death_error(self) -> WorkerError:
        return death_error(self._member)

    def blame(self, workers: Iterable[int]) -> None:
        self._runtime.caller.blamed.extend(workers)

    def exclude(self, workers: Iterable[int]) -> str:
        ranks = set(workers)
        self._runtime.caller.steps.interrupt()
        self._excluded = self._excluded | ranks
        return self._member.names(ranks)

    def close(self) -> None:
        self.replan()
        self._block = None

    def _apply(self, update: Update) -> None:
        member = self._member
        try:
            self._block = copy.deepcopy(update)(self._block)  # as if it had been sent
        except Exception as error:
            self._block, self._broken = None, True
            fault = calls.raised_by(member.rank, member.places[member.rank].host, error)
            with member.lock:
                member.report_fault(member.courier.passed, calls.seal(fault))

    def _call_roll(self, demand: Tolerance | None, hold: float) -> set[int]:
        """Return the ranks that have not answered."""
        ranks = set(self.addresses) - self._excluded
        new = partial(RollCall, self._member, ranks, demand, hold)
        return self._runtime.poll(self._key, None, new, lambda roll: roll.missing)
