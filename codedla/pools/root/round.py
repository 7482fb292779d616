"""The round loop, which every driver and pool shares.

Drivers number a crew's workers from 0, and this module turns that to and from the pool's numbers.
"""

import enum
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from codedla._errors import CodedlaError, DecodeError, RoundTimeout
from codedla._lateness import History, Usual, Watch
from codedla.pools.root.patience import Patience
from codedla.pools.root.plans import Lesson, Plan
from codedla.pools.root.roll_call import RollCall
from codedla.pools.root.root import Root
from codedla.pools.wire.channels import STAMP, form_of
from codedla.pools.wire.messages import End, Erased, More, Reply, Share, Stage, Task
from codedla.pools.wire.payloads import Payload, pack, unpack
from codedla.pools.work import Collector, PerWorker


class Setting(NamedTuple):
    """All that a round knows beforehand, but for its request and its collector."""

    crew: list[int]
    excluded: set[int]
    task: Task
    start: float
    paces: list[float] | None  # each worker's emulated seconds for a share
    crowded: bool  # the workers take turns at the cores
    counted: bool  # or else it is part of a set-up
    usual: Usual
    history: History


class _State(enum.IntEnum):
    BUSY = 0  # with an older order, so it has not been sent this one
    OWN = 1  # at work on its own share
    SUSPECT = 2  # likewise, and it was late the last time
    HELD = 3  # its share is done, and its redundant work held back
    EXTRA = 4
    HELPING = 5  # it works for other workers, and the root does not hear from it
    DONE = 6
    LOST = 7  # dead or excluded, or its call was erased


class Round:
    """One round in progress. A reply costs it the same time however many workers there are.

    Redundant work is held back until everyone still at work is late, or was so the last time. In a
    storm it starts at once, unless it would slow down plain work on shared cores, or multiply the
    traffic of a sum.
    """

    def __init__(self, root: Root, setting: Setting, request: Any, collector: Collector) -> None:
        self._root, self._setting, self._collector = root, setting, collector
        self._crew, self._task, self._history = setting.crew, setting.task, setting.history
        self._numbers = {w: number for number, w in enumerate(self._crew[: collector.heard])}
        self._request = request if isinstance(request, PerWorker) else pack(request)
        self._state = dict.fromkeys(self._crew, _State.BUSY)
        self._in: list[dict[int, None]] = [{} for _ in _State]  # the workers, by state
        self._in[_State.BUSY] = dict.fromkeys(self._crew)
        self._erased: dict[int, str] = {}
        self._deaths = 0
        self._paces: dict[int, float] = {}  # seconds for 1/n of the job
        self._finishers: list[int] = []
        self._given: dict[int, set[int]] = {}  # the pieces that each worker has sent
        self._cheap = not (collector.costly_extras or setting.crowded or root.link.route is None)
        self._released = self._cheap and self._history.stormy
        self._watch = Watch(setting.usual, setting.crowded)
        self._release_at = math.inf
        self._plan: Plan | None = None
        self._overdue = False
        self.helped = False  # some redundant work was started
        self.misfit = False  # a share was not as planned
        self.lesson: Lesson | None = None  # set it to have it filled in, if a plan would suit

    def take_over(self, plan: Plan, overdue: bool) -> None:
        """Go on with a planned round, whose shares the link will deliver."""
        self._plan = plan
        self.helped = plan.redundant
        if overdue:
            self._release_at = -math.inf
        for worker in plan.shares:
            self._move(worker, _State.OWN)

    def run(self) -> float:
        """Return the seconds that it took."""
        root, setting, mails = self._root, self._setting, self._collector.mails
        timeout = root.settings.timeout
        patience = Patience.for_round(timeout, self._history.last_seconds, setting.start)
        if not setting.counted:
            patience = Patience.for_set_up("set-up", timeout)
        root.unfinished_exchanges += mails
        try:
            try:
                self._collect(patience)
            finally:
                self.end()
        except RoundTimeout:
            if mails and (silent := self._culprits()):
                raise patience.error(silent, root.members.names) from None
            raise
        helpers = len(self._numbers) < len(self._crew)  # who are cut off at the end
        if mails and not helpers and not self._collector.stray_mail:
            root.unfinished_exchanges -= 1
        seconds = time.monotonic() - setting.start
        # After a false alarm, cheap help gets the chance of a storm to show that it can pay.
        if not self.absent() and not (self._overdue and self._cheap):
            setting.usual.note(seconds)
        return seconds

    def absent(self) -> frozenset[int]:
        """Return those who did not finish their own shares."""
        return frozenset(self._crew).difference(self._finishers)

    def paces(self, seconds: float, shares: Sequence[float] | None) -> list[float]:
        """Return each worker's seconds for 1/n of the job, or 0 if it took no part.

        One that was cut off before it sent anything took longer than the round.
        """
        emulated, shares = self._setting.paces or [0.0], shares or [1.0] * len(self._crew)
        for worker in self._those(_State.OWN, _State.SUSPECT):
            if emulated[worker % len(emulated)] < math.inf:
                self._paces.setdefault(worker, seconds / shares[self._numbers[worker]])
        return [self._paces.get(worker, 0.0) for worker in self._crew]

    def was_late(self) -> bool:
        return self.helped and (self._overdue or self._working() > 0)

    def _collect(self, patience: Patience) -> None:
        root, collector, done = self._root, self._collector, self._in[_State.DONE]
        for worker in self._crew:
            self._offer(worker)
        while not collector.enough(finished := len(done)):
            self._notice_deaths()
            self._release()
            if len(done) > finished:
                continue
            now = time.monotonic()
            exhausted = not any(self._in[: _State.HELPING])
            if now >= collector.due or (exhausted and collector.due < math.inf):
                return
            if exhausted:
                raise self._failure()
            wake = min(collector.due, self._release_at if self._in[_State.HELD] else math.inf)
            wait = min(patience.left(self._awaited, root.members.names), max(0.0, wake - now))
            for worker, reply, payload in root.receive(wait):
                self._take(worker, reply, payload)
            root.failures.raise_first()
            while root.orders.freed:
                self._offer(root.orders.freed.popitem()[0])

    def _move(self, worker: int, state: _State) -> None:
        del self._in[self._state[worker]][worker]
        self._in[state][worker] = None
        self._state[worker] = state

    def _those(self, *states: _State) -> list[int]:
        return [worker for state in states for worker in self._in[state]]

    def _working(self) -> int:
        return len(self._in[_State.OWN]) + len(self._in[_State.SUSPECT])

    def _awaited(self) -> list[int]:
        return sorted(self._those(_State.BUSY, _State.OWN, _State.SUSPECT, _State.EXTRA))

    def _notice_deaths(self) -> None:
        dead = self._root.members.dead
        if len(dead) > self._deaths:
            self._deaths = len(dead)
            for worker in dead.intersection(self._crew).difference(self._in[_State.DONE]):
                self._move(worker, _State.LOST)

    def _offer(self, worker: int) -> None:
        orders = self._root.orders
        if worker in self._setting.excluded:
            self._move(worker, _State.LOST)
        if worker not in self._in[_State.BUSY] or worker in orders.owing:
            return
        payload: Payload = []
        state = _State.HELPING
        if worker in self._numbers:
            payload = self._payload(self._numbers[worker])
            state = _State.SUSPECT if worker in self._history.suspects else _State.OWN
        paces = self._setting.paces
        pace = None if paces is None else paces[worker % len(paces)]
        drops = orders.issue(worker, self._task.serial)
        self._root.send(worker, self._task._replace(drops=drops, pace=pace), payload)
        self._move(worker, state)

    def _payload(self, number: int) -> Payload:
        request = self._request
        return pack(request.request(number)) if isinstance(request, PerWorker) else request

    def _take(self, worker: int, reply: Reply | Share | Erased, payload: Payload) -> None:
        serial = self._root.orders.sent[worker] if isinstance(reply, Share) else reply.serial
        if serial != self._task.serial or worker not in self._numbers:
            return
        if isinstance(reply, Share):
            self._take_share(worker, payload)
        elif isinstance(reply, Erased):
            self._erased[worker] = reply.cause
            self._move(worker, _State.LOST)
        else:
            if reply.work and reply.stage <= Stage.HELD:
                self._paces[worker] = (time.monotonic() - self._setting.start) / reply.work
            for piece, value in zip(reply.pieces, unpack(payload) if payload else [], strict=True):
                self._add(worker, piece, value, own=reply.stage <= Stage.HELD)
            if reply.stage == Stage.HELD:
                self._hold(worker)
            elif reply.stage == Stage.DONE:
                self._move(worker, _State.DONE)

    def _take_share(self, worker: int, payload: Payload) -> None:
        assert self._plan is not None
        serial, overruns, pace = STAMP.unpack_from(payload[0]) if payload else (None, 0, 0)
        if serial != self._task.serial:  # ordinary replies follow, or a failure
            self.misfit = True
            return
        self._paces[worker] = pace
        values = self._plan.values(worker, payload[0])
        self._root.tally.pieces += len(values)
        self._root.tally.overruns += overruns
        for piece, value in values.items():
            self._add(worker, piece, value, own=piece not in self._plan.wanted[worker])
        self._hold(worker)

    def _add(self, worker: int, piece: int, value: Any, own: bool) -> None:
        self._given.setdefault(worker, set()).add(piece)
        if self._collector.add(self._numbers[worker], piece, value) and self._setting.counted:
            self._root.tally.workers[worker].used_pieces += 1
        if self.lesson is not None and own:
            self.lesson.own.setdefault(worker, {})[piece] = form_of(value)
        elif self.lesson is not None:
            self.lesson.extra.append((worker, piece, form_of(value)))

    def _hold(self, worker: int) -> None:
        """Note that a worker has finished its own share."""
        self._move(worker, _State.HELD)
        self._history.suspects.discard(worker)
        self._finishers.append(worker)
        if self._cheap and worker not in self._given:  # in a classic scheme, parity is its share
            self._ask_for_more(worker)
            self.lesson = None
        elif self._release_at > -math.inf:
            start = self._setting.start
            counts = len(self._finishers), self._working()
            self._release_at = start + self._watch.late_after(time.monotonic() - start, *counts)

    def _release(self) -> None:
        if not self._in[_State.HELD]:
            return
        if not self._released:
            if self._in[_State.OWN] and time.monotonic() < self._release_at:
                return
            self._overdue = bool(self._in[_State.OWN])
            self._history.suspects.update(self._in[_State.OWN])
            self._released = True
        for worker in self._those(_State.HELD):
            self._ask_for_more(worker)

    def _ask_for_more(self, worker: int) -> None:
        given = self._given.get(worker, ())
        wanted = [p for p in self._collector.wanted(self._numbers[worker]) if p not in given]
        if wanted:
            self._root.send(worker, More(self._task.serial, wanted))
            self.helped = True
        self._move(worker, _State.EXTRA if wanted else _State.DONE)

    def end(self) -> None:
        root = self._root
        if root.recorder is not None:
            root.recorder.end(self._task.serial)
        for worker in self._those(_State.OWN, _State.SUSPECT, _State.EXTRA, _State.HELPING):
            root.send(worker, End(self._task.serial))
        if self._setting.counted and not self._collector.lingers:
            for worker in self._those(_State.BUSY, _State.OWN, _State.SUSPECT, _State.LOST):
                root.tally.workers[worker].late_rounds += 1

    def _culprits(self) -> list[int]:
        """After a time-out, tell those who are silent from those who only wait for their mail."""
        mute = self._root.orders.owing.intersection(self._crew)
        return sorted(mute.union(RollCall(self._root, self._crew).wait()))

    def _failure(self) -> CodedlaError:
        if self._erased:
            return self._root.failures.erasure_error(self._erased)
        if self._root.members.dead.intersection(self._crew):
            return self._root.failures.death_error(self._crew)
        return DecodeError("all workers answered, but their pieces cannot be decoded accurately")
