"""One round after another: each goes by a plan if there is one, and is counted."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from codedla import _balance
from codedla._checks import Array
from codedla._lateness import History, Usual
from codedla.pools.root.plans import Lesson, Occasion, Plan, Plans
from codedla.pools.root.root import Root
from codedla.pools.root.round import Round, Setting
from codedla.pools.wire.link import PlanningLink
from codedla.pools.wire.messages import Task
from codedla.pools.work import Collector

# How long a worker gathers pieces for one message, with its own core and without.
_GATHER_SECONDS, _CROWDED_GATHER_SECONDS = 1e-3, 2e-2
_NOBODY: frozenset[int] = frozenset()

C = TypeVar("C", bound=Collector)
T = TypeVar("T")


@dataclass
class Roster:
    """A crew, as its rounds see it."""

    workers: list[int]
    key: int | None = None  # of its blocks, once they are stored
    usual: Usual = field(default_factory=Usual)
    excluded: set[int] = field(default_factory=set)  # their blocks are missing or wrong
    faulty: set[int] = field(default_factory=set)  # those of them that should get no other
    paces: deque[list[float]] | None = None  # of recent rounds, if someone watches them
    shares: tuple[float, ...] | None = None  # of the plain work, if unequal
    left_out: Sequence[int] = ()  # by a repair. The report has them miss every round


class Rounds:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._link = root.link if isinstance(root.link, PlanningLink) else None
        self._history = History()
        self.counted = True  # or else they are part of a set-up
        self._count = 0

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        with self._root.call():
            before, self.counted = self.counted, False
            try:
                yield
            finally:
                self.counted = before

    def last_seconds(self) -> float:
        return self._history.last_seconds

    def expects_late(self, workers: list[int]) -> bool:
        return self._history.stormy or not self._history.suspects.isdisjoint(workers)

    def run(self, roster: Roster, request: Any, collector: Collector, again: bool = False) -> None:
        with self._root.call() as serial:
            self._complete(roster, self._begin(roster, serial, request, collector, again), again)

    def repeat(
        self, roster: Roster, request: Array, new: Callable[[], C], finish: Callable[[C], T]
    ) -> T:
        root = self._root
        with root.lock, root.shield:
            if root.unsettled or root.orders.owing or root.orders.abandoned:
                root.catch_up()
            plan = self._plan(roster, request, new)
            if plan is not None:
                return finish(self._follow(roster, plan, request, new))
            with root.call() as serial:
                round_ = self._begin(roster, serial, request, collector := new())
                self._teach(roster, round_, request)
            return finish(collector)

    def _begin(
        self, roster: Roster, serial: int, request: Any, collector: Collector, again: bool = False
    ) -> Round:
        if self.counted and not again:
            self._count += 1
            if self._root.recorder is not None:
                self._root.recorder.begin(serial, roster.workers[: collector.heard])
        setting = self._setting(roster, serial, time.monotonic())
        return Round(self._root, setting, request, collector)

    def _setting(self, roster: Roster, serial: int, start: float) -> Setting:
        task, paces = Task(serial, [], roster.key, None, self._gather()), self._paces()
        crowded, counted = self._crowded(), self.counted
        crew, excluded, usual = roster.workers, roster.excluded, roster.usual
        return Setting(crew, excluded, task, start, paces, crowded, counted, usual, self._history)

    def _paces(self) -> list[float] | None:
        paces = self._root.settings.emulate
        if paces is None or not self.counted:
            return None
        return paces[(self._count - 1) % len(paces)].tolist()

    def _crowded(self) -> bool:
        paced = self.counted and self._root.settings.emulate is not None
        return self._root.members.crowded and not paced

    def _gather(self) -> float:
        return _CROWDED_GATHER_SECONDS if self._crowded() else _GATHER_SECONDS

    def _complete(self, roster: Roster, round_: Round, again: bool = False) -> float:
        seconds, tally = round_.run(), self._root.tally
        if self.counted:
            if again:
                tally.add_round(self._history.last_seconds, -1)
                seconds += self._history.last_seconds
            else:
                tally.redundant_rounds += round_.helped
                for worker in roster.left_out:
                    tally.workers[worker].late_rounds += 1
            tally.add_round(seconds)
            self._history.note(seconds, round_.was_late())
            if self._telling(seconds) and not again:
                self._note_paces(roster, round_.paces(seconds, roster.shares))
        return seconds

    def _telling(self, seconds: float) -> bool:
        """Say whether such a round shows the workers' speeds."""
        return seconds >= _balance.LEAST_ROUND_SECONDS and not self._crowded()

    def _note_paces(self, roster: Roster, paces: list[float]) -> None:
        if roster.paces is not None and min(paces) > 0:
            roster.paces.append(paces)

    def _plans(self, roster: Roster) -> Plans | None:
        root = self._root
        if self._link is None or roster.key is None or root.recorder or not self.counted:
            return None
        if roster.key not in root.plans:
            root.plans[roster.key] = Plans(roster.key, roster.workers)
        return root.plans[roster.key]

    def _teach(self, roster: Roster, round_: Round, request: Array) -> None:
        """Complete a round, and keep what it shows."""
        if (plans := self._plans(roster)) is None:
            self._complete(roster, round_)
            return
        round_.lesson = lesson = Lesson()
        lesson.seconds = self._complete(roster, round_)
        absent = round_.absent()
        lesson.own = {w: lesson.own.get(w, {}) for w in roster.workers if w not in absent}
        if round_.misfit:
            plans.misfit()
        elif round_.lesson is not None:
            emulated = self._root.settings.emulate is not None
            plans.learn(Occasion(request.shape, request.dtype, absent, emulated), lesson)

    def _plan(self, roster: Roster, request: Array, new: Callable[[], Collector]) -> Plan | None:
        """Return the plan for a round now, unless someone in it is expected to be late."""
        root, history, absent = self._root, self._history, _NOBODY
        if (plans := self._plans(roster)) is None or history.stormy or root.errands.busy():
            return None
        if root.orders.owing or root.members.dead or roster.excluded:
            away = root.orders.owing | root.members.dead | roster.excluded
            absent = frozenset(away.intersection(roster.workers))
        occasion = request.shape, request.dtype, absent, root.settings.emulate is not None
        if (plan := plans.ready.get(occasion)) is None:
            assert self._link is not None
            if (plan := plans.make(Occasion(*occasion), self._link, new)) is None:
                return None
            for worker, channel in plan.channels(self._gather()).items():
                root.send(worker, channel)
        if history.suspects and not history.suspects.isdisjoint(plan.shares):
            return None
        if root.orders.drops and not root.orders.drops.keys().isdisjoint(plan.shares):
            return None
        return plan if plan.exchange.ready() else None

    def _follow(self, roster: Roster, plan: Plan, request: Array, new: Callable[[], C]) -> Any:
        """Run a planned round, and return a collector that has enough."""
        root, serial, start = self._root, self._root.orders.new_serial(), time.monotonic()
        self._count += 1
        plan.write(request, serial, self._paces())
        root.launch(plan)
        try:
            complete = plan.wait(start, self._crowded(), root.settings.timeout)
        except BaseException:
            root.failures.mute(serial)
            root.torn = not root.link.asleep
            self._take_over(roster, plan, serial, start, request, new(), False).end()
            raise
        if complete and (overruns := plan.overruns(serial)) is not None:
            plan.exchange.finish()
            self._count_planned(roster, plan, time.monotonic() - start, overruns)
            return plan.collector
        overdue = not complete and plan.exchange.arrived() > 0
        round_ = self._take_over(roster, plan, serial, start, request, collector := new(), overdue)
        with root.muting(serial):
            self._teach(roster, round_, request)
        return collector

    def _take_over(
        self,
        roster: Roster,
        plan: Plan,
        serial: int,
        start: float,
        request: Array,
        collector: Collector,
        overdue: bool,
    ) -> Round:
        self._root.hand_over(plan, serial)
        round_ = Round(self._root, self._setting(roster, serial, start), request, collector)
        round_.take_over(plan, overdue)
        return round_

    def _count_planned(self, roster: Roster, plan: Plan, seconds: float, overruns: int) -> None:
        tally = self._root.tally
        tally.add_round(seconds)
        tally.pieces += plan.pieces
        tally.overruns += overruns
        tally.bytes_received += plan.shares_bytes
        for worker, forms in plan.shares.items():
            tally.workers[worker].used_pieces += len(forms)
        for worker in roster.left_out:
            tally.workers[worker].late_rounds += 1
        if len(plan.shares) < len(roster.workers):
            tally.redundant_rounds += plan.redundant
            for worker in set(roster.workers).difference(plan.shares):
                tally.workers[worker].late_rounds += 1
        else:
            roster.usual.seconds = seconds
            if self._telling(seconds):
                self._note_paces(roster, plan.paces())
        plan.usual.note(seconds)
        self._history.note(seconds, False)
