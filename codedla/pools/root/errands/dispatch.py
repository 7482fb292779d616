"""Which worker gets which errand.

It moves in `Root.receive`, with the root's lock held, and so also during another thread's rounds.
Only `submit` and `settled` are used without the lock.
"""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from codedla._errors import CodedlaError
from codedla.io.plurals import counted
from codedla.pools.root.errands.speeds import Speeds
from codedla.pools.root.patience import WARN_SECONDS, Patience
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.messages import Death, Outcomes, Parcel
from codedla.pools.wire.payloads import Payload, pack, size, unpack
from codedla.pools.work import Errand

if TYPE_CHECKING:
    from codedla.pools.root.root import Root

log = logging.getLogger("codedla")

# Short errands share a parcel, up to these.
_PARCEL_SECONDS, _PARCEL_ERRANDS, _PARCEL_BYTES = 2e-3, 64, 2**15
_FRESH_SECONDS = 0.1  # a worker that has been quiet for longer must answer before it gets errands
_ASK_SHARE, _MOST_ASK_SECONDS = 0.1, 2.0  # one at work is asked after this share of its time so far
_SILENT_SECONDS, _BYTES_A_SECOND = 0.5, 5e7  # to answer, and to take a parcel before that
_CAUTION = 4  # each further copy of an errand waits so many times as long as the last
_REVIEW_SECONDS = 0.02
_MOST_DEATHS = 2  # then the errand itself is taken for the cause


@dataclass(eq=False)
class _Ticket:
    """An errand, from its submission to its outcome."""

    errand: Errand | None  # None once it is settled
    surroundings: Surroundings
    speeds: Speeds  # of its kind
    holders: set[int] = field(default_factory=set)
    started: bool = False
    deaths: int = 0


@dataclass
class _Runner:
    """A worker, as errands see it."""

    held: dict[int, _Ticket] = field(default_factory=dict)  # by their places in its parcel
    engaged: bool = False  # it has yet to say that it is done with that parcel
    given: float = 0.0  # when the parcel was sent
    transfer: float = 0.0  # how long it may take to arrive
    heard: float = -math.inf
    asked: float | None = None  # when it was sent an empty parcel that is still unanswered
    warned: bool = False

    def silence(self, now: float) -> float:
        if self.asked is None:
            return 0.0
        return now - max(self.asked, self.given + self.transfer)


class Dispatch:
    def __init__(self, root: "Root") -> None:
        self._root = root
        self.settled: deque[Callable[[], None]] = deque()  # to be called without the lock
        self._queue: deque[_Ticket] = deque()
        self._unsettled: set[_Ticket] = set()  # in the queue, or on workers
        self._runners: dict[int, _Runner] = {}
        self._free: dict[int, None] = {}  # in the order in which they were last heard
        self._speeds: dict[str, Speeds] = defaultdict(Speeds)  # by kind
        self._next_review = 0.0
        self._awaited_since: float | None = None  # any word from any worker

    def submit(self, errand: Errand, surroundings: Surroundings) -> None:
        ticket = _Ticket(errand, surroundings, self._speeds[errand.kind])
        self._unsettled.add(ticket)
        self._queue.append(ticket)

    def busy(self) -> bool:
        return bool(self._unsettled)

    def step(self) -> None:
        now = time.monotonic()
        self._hand_out(now)
        if now >= self._next_review:
            self._next_review = now + _REVIEW_SECONDS
            self._review(now)

    def note(self, worker: int, outcomes: Outcomes, payload: Payload) -> None:
        runner = self._runners[worker]
        runner.heard = time.monotonic()
        runner.asked = self._awaited_since = None
        runner.warned = False
        if payload:
            self._take(worker, unpack(payload))
        for place in reversed(outcomes.returned):
            self._requeue(self._release(worker, place))
        runner.engaged &= not outcomes.done
        if not runner.engaged:
            self._free.pop(worker, None)
            self._free[worker] = None

    def note_death(self, worker: int, death: Death, text: str) -> bool:
        """Return whether it had errands, which then account for its death."""
        self._free.pop(worker, None)
        places = list(self._runners[worker].held) if worker in self._runners else []
        # An errand that crashed its worker must not take the last one with it.
        spare = len(self._living()) > 1 or not death.crashed
        for place in reversed(places):
            ticket = self._release(worker, place)
            ticket.deaths += 1
            if ticket.errand is None or ticket.holders:
                continue
            if not ticket.errand.backups:
                why = "the task may have run, and is not run again since backups=False"
            elif ticket.deaths >= _MOST_DEATHS or not spare:
                why = "the task may be the cause, and is not run again"
            else:
                self._requeue(ticket)
                continue
            self._fail(ticket, self._root.failures.error(worker, f"{text}; {why}"))
        return bool(places)

    def abandon(self, error: Callable[[], BaseException]) -> int:
        """Fail all errands, and return how many there were."""
        while self._next() is not None:
            pass
        started = [ticket for ticket in list(self._unsettled) if ticket.started]
        for ticket in started:
            self._fail(ticket, error())
        return len(started)

    def close(self) -> None:
        if count := self.abandon(partial(CodedlaError, "the pool closed before the task was done")):
            log.warning("the pool closed with %s unfinished", counted(count, "task"))

    def _take(self, worker: int, results: list[tuple[int, float, object]]) -> None:
        for place, seconds, value in results:
            ticket = self._release(worker, place)
            ticket.speeds.note(worker, seconds, first=ticket.errand is not None)
            if ticket.errand is None:
                continue
            for other in ticket.holders:
                if self._runners[other].given < self._runners[worker].given:
                    ticket.speeds.beat(other)
            self._root.tally.tasks += 1
            self._settle(ticket, partial(ticket.errand.finish, value))

    def _release(self, worker: int, place: int) -> _Ticket:
        ticket = self._runners[worker].held.pop(place)
        ticket.holders.remove(worker)
        return ticket

    def _requeue(self, ticket: _Ticket) -> None:
        if ticket.errand is not None and not ticket.holders:
            self._queue.appendleft(ticket)

    def _fail(self, ticket: _Ticket, error: BaseException) -> None:
        if ticket.errand is not None:
            self._settle(ticket, partial(ticket.errand.fail, error))

    def _settle(self, ticket: _Ticket, outcome: Callable[[], None]) -> None:
        self.settled.append(outcome)
        ticket.errand = None
        self._unsettled.remove(ticket)

    def _living(self) -> list[int]:
        """Return those in use that can answer. An emulated pace of infinity never does."""
        members = self._root.members
        return [w for w in members.in_use if w not in members.dead and self._pace(w) < math.inf]

    def _pace(self, worker: int) -> float:
        paces = self._root.settings.emulate
        return 0.0 if paces is None else float(paces[0, worker % paces.shape[1]])

    def _hand_out(self, now: float) -> None:
        while self._queue and (worker := self._ready(now)) is not None:
            if tickets := self._parcel():
                self._give(worker, tickets, now)

    def _ready(self, now: float) -> int | None:
        """Return a free worker that has just answered, or else ask the free ones to."""
        while self._free:
            worker = next(reversed(self._free))
            if worker in self._root.members.in_use and self._pace(worker) < math.inf:
                if now - self._runners[worker].heard <= _FRESH_SECONDS:
                    return worker
                self._ask(worker, now)
            del self._free[worker]
        return None

    def _parcel(self) -> list[_Ticket]:
        """Take the next errand, and if it is short, some like it."""
        if (first := self._next()) is None or first.errand is None:
            return []
        tickets = [first]
        if first.deaths or not first.errand.backups:  # no other errand may share its fate
            return tickets
        share = len(self._queue) / len(self._root.members.in_use)
        count = min(share, _PARCEL_ERRANDS, _PARCEL_SECONDS / first.speeds.seconds)
        room = _PARCEL_BYTES - first.errand.nbytes
        while len(tickets) + 1 <= count and self._queue:
            ticket = self._queue[0]
            alike = ticket.speeds is first.speeds and ticket.surroundings is first.surroundings
            if not alike or ticket.errand is None or not ticket.errand.backups:
                break
            room -= ticket.errand.nbytes
            if room < 0:
                break
            if self._start(self._queue.popleft()):
                tickets.append(ticket)
        return tickets

    def _next(self) -> _Ticket | None:
        """Take the first errand in the queue that has not been cancelled."""
        while self._queue:
            if self._start(ticket := self._queue.popleft()):
                return ticket
        return None

    def _start(self, ticket: _Ticket) -> bool:
        if not ticket.started and ticket.errand is not None:
            ticket.started = ticket.errand.start()
        if not ticket.started:
            self._unsettled.remove(ticket)
        return ticket.started

    def _give(self, worker: int, tickets: list[_Ticket], now: float) -> None:
        del self._free[worker]
        payload = pack([ticket.errand.call for ticket in tickets if ticket.errand is not None])
        for ticket in tickets:
            ticket.holders.add(worker)
        runner = self._runners[worker]
        runner.held = dict(enumerate(tickets))
        runner.engaged = True
        runner.given = now
        runner.transfer = size(payload) / _BYTES_A_SECOND
        changes = self._root.briefings.lend(worker, tickets[0].surroundings)
        self._root.send(worker, Parcel(changes, self._pace(worker)), payload)

    def _ask(self, worker: int, now: float) -> None:
        self._runners[worker].asked = now
        self._root.send(worker, Parcel(None, 0.0))

    def _review(self, now: float) -> None:
        """Ask the quiet whether they are there, and act on long silences."""
        members = self._root.members
        if members.dead.issuperset(members.in_use):
            self.abandon(partial(self._root.failures.death_of_all, members.in_use))
        for worker in self._living():
            runner = self._runners.setdefault(worker, _Runner())
            if not runner.engaged and runner.asked is None and worker not in self._free:
                self._ask(worker, now)
        working = {w: r for w, r in self._runners.items() if self._open(r)}
        for worker, runner in working.items():
            pause = min(max(_ASK_SHARE * (now - runner.given), _FRESH_SECONDS), _MOST_ASK_SECONDS)
            if runner.asked is None and now - max(runner.heard, runner.given) >= pause:
                self._ask(worker, now)
        if not self._queue and self._free:
            self._back_up(working, now)
        self._lose_patience(working, now)

    @staticmethod
    def _open(runner: _Runner) -> list[_Ticket]:
        return [ticket for ticket in runner.held.values() if ticket.errand is not None]

    def _back_up(self, working: dict[int, _Runner], now: float) -> None:
        """Give free workers the errands that are overdue, those of silent workers first."""
        for runner in sorted(working.values(), key=lambda each: -each.silence(now)):
            for ticket in self._open(runner):
                if not self._overdue(ticket, now):
                    continue
                if (helper := self._ready(now)) is None:
                    return
                self._give(helper, [ticket], now)
                self._root.tally.backups += 1

    def _overdue(self, ticket: _Ticket, now: float) -> bool:
        if ticket.errand is None or not ticket.errand.backups:
            return False
        patience = _SILENT_SECONDS * _CAUTION ** (len(ticket.holders) - 1)
        answering = [w for w in ticket.holders if self._runners[w].silence(now) < patience]
        if len(answering) != 1:
            return not answering
        runner = self._runners[answering[0]]
        return now - runner.given - runner.transfer >= ticket.speeds.allowance(answering[0])

    def _lose_patience(self, working: dict[int, _Runner], now: float) -> None:
        names, timeout = self._root.members.names, self._root.settings.timeout
        patience = Patience("a task", timeout, math.inf)
        for worker, runner in working.items():
            for ticket in self._open(runner):
                silence = min(self._runners[holder].silence(now) for holder in ticket.holders)
                if silence >= timeout:
                    self._fail(ticket, patience.error(sorted(ticket.holders), names))
                elif silence >= WARN_SECONDS and not runner.warned:
                    runner.warned = True
                    log.warning("a task has waited %.0f s for %s", silence, names([worker]))
        if not self._queue or self._awaited_since is None:
            self._awaited_since = now if self._queue else None
        elif now - self._awaited_since >= timeout + _MOST_ASK_SECONDS:
            self.abandon(partial(patience.error, self._root.members.in_use, names))
