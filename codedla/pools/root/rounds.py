"""The round loop, which every driver and pool shares.

Drivers number a crew's workers from 0, and this module turns that to and from the pool's numbers.
"""

import contextlib
import enum
import math
import time
from collections.abc import Iterator
from typing import Any

from codedla import _lateness
from codedla._errors import CodedlaError, DecodeError, RoundTimeout
from codedla.pools.root.patience import Patience
from codedla.pools.root.roll_call import RollCall
from codedla.pools.root.root import Root
from codedla.pools.wire.messages import End, Erased, More, Reply, Stage, Task
from codedla.pools.wire.payloads import Payload, pack, unpack
from codedla.pools.work import Collector, PerWorker

# How long a worker gathers pieces for one message, with its own core and without.
_GATHER_SECONDS, _CROWDED_GATHER_SECONDS = 1e-3, 2e-2


class Rounds:
    """Runs rounds, and remembers from one to the next who has been late."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self.suspects: set[int] = set()
        self.last_seconds = 0.0
        self.counted = True  # or else they are part of a set-up
        self._count = 0

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        with self.root.call():
            before, self.counted = self.counted, False
            try:
                yield
            finally:
                self.counted = before

    def run(
        self, crew: list[int], key: int | None, request: Any, collector: Collector, again: bool
    ) -> None:
        root = self.root
        with root.call() as serial:
            if self.counted and not again:
                self._count += 1
                if root.recorder is not None:
                    root.recorder.begin(serial, crew[: collector.heard])
            task = Task(serial, [], key, None, _GATHER_SECONDS)
            seconds = _Round(self, crew, task, request, collector).run()
            if self.counted:
                if again:
                    root.tally.add_round(self.last_seconds, -1)
                    seconds += self.last_seconds
                root.tally.add_round(seconds)
                self.last_seconds = seconds

    def paces(self) -> list[float] | None:
        """Return each worker's emulated seconds for a share in this round."""
        paces = self.root.settings.emulate
        if paces is None or not self.counted:
            return None
        return paces[(self._count - 1) % len(paces)].tolist()


class _State(enum.IntEnum):
    BUSY = 0  # with an older order, so it has not been sent this one
    OWN = 1  # at work on its own share
    SUSPECT = 2  # likewise, and it was late the last time
    HELD = 3  # its share is done, and its redundant work held back
    EXTRA = 4
    HELPING = 5  # it works for other workers, and the root does not hear from it
    DONE = 6
    LOST = 7  # dead, or its call was erased


class _Round:
    """One round in progress. A reply costs it the same time however many workers there are.

    Redundant work is held back until it may pay. Where each worker has a core, that is almost at
    once. Where they are crowded it would slow down plain work, and in a sum it would multiply the
    traffic. Then it starts only when everyone still at work is overdue, or was so the last time.
    """

    def __init__(
        self, rounds: Rounds, crew: list[int], task: Task, request: Any, collector: Collector
    ) -> None:
        self._start = time.monotonic()
        self._rounds, self._root, self._crew, self._collector = rounds, rounds.root, crew, collector
        self._numbers = {worker: number for number, worker in enumerate(crew[: collector.heard])}
        self._request = request if isinstance(request, PerWorker) else pack(request)
        self._paces = rounds.paces()
        self._crowded = self._root.members.crowded and self._paces is None
        self._task = task._replace(gather=_CROWDED_GATHER_SECONDS) if self._crowded else task
        self._state = dict.fromkeys(crew, _State.BUSY)
        self._in: list[dict[int, None]] = [{} for _ in _State]  # the workers, by state
        self._in[_State.BUSY] = dict.fromkeys(crew)
        self._erased: dict[int, str] = {}
        self._deaths = self._shares_done = 0
        self._sparing = collector.costly_extras or self._crowded or self._root.link.route is None
        self._release_at = math.inf if self._sparing else self._start + _lateness.HOLD_SECONDS
        self._released = False

    def run(self) -> float:
        """Return the seconds that it took."""
        root, mails = self._root, self._collector.mails
        patience = Patience.for_round(root.settings.timeout, self._rounds.last_seconds)
        if not self._rounds.counted:
            patience = Patience.for_set_up("set-up", root.settings.timeout)
        root.unfinished_exchanges += mails
        try:
            try:
                self._collect(patience)
            finally:
                self._end()
        except RoundTimeout:
            if mails and (silent := self._culprits()):
                raise patience.error(silent, root.members.names) from None
            raise
        if mails and len(self._numbers) == len(self._crew):  # helpers are cut off at the end
            root.unfinished_exchanges -= 1
        return time.monotonic() - self._start

    def _collect(self, patience: Patience) -> None:
        root, collector, done = self._root, self._collector, self._in[_State.DONE]
        long = self._crowded and self._rounds.last_seconds > 2 * _lateness.HOLD_SECONDS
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
            patient = long and self._working() > root.members.cores
            for worker, reply, payload in root.receive(wait, patient):
                if reply.serial == self._task.serial and worker in self._numbers:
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
        if worker not in self._in[_State.BUSY] or worker in orders.owing:
            return
        payload: Payload = []
        state = _State.HELPING
        if worker in self._numbers:
            payload = self._payload(self._numbers[worker])
            state = _State.SUSPECT if worker in self._rounds.suspects else _State.OWN
        pace = None if self._paces is None else self._paces[worker % len(self._paces)]
        drops = orders.issue(worker, self._task.serial)
        self._root.send(worker, self._task._replace(drops=drops, pace=pace), payload)
        self._move(worker, state)

    def _payload(self, number: int) -> Payload:
        request = self._request
        return pack(request.request(number)) if isinstance(request, PerWorker) else request

    def _take(self, worker: int, reply: Reply | Erased, payload: Payload) -> None:
        if isinstance(reply, Erased):
            self._erased[worker] = reply.cause
            self._move(worker, _State.LOST)
            return
        if reply.pieces:
            for piece, value in zip(reply.pieces, unpack(payload), strict=True):
                useful = self._collector.add(self._numbers[worker], piece, value)
                if useful and self._rounds.counted:
                    self._root.tally.workers[worker].used_pieces += 1
        if reply.stage == Stage.HELD:
            self._move(worker, _State.HELD)
            self._rounds.suspects.discard(worker)
            self._shares_done += 1
            latest = time.monotonic() - self._start
            if self._crowded:  # at the rate so far
                latest *= 1 + self._working() / self._shares_done
            if self._sparing:
                due = _lateness.due(latest, _lateness.HOLD_SECONDS, self._crowded)
                self._release_at = self._start + due
        elif reply.stage == Stage.DONE:
            self._move(worker, _State.DONE)

    def _release(self) -> None:
        if not self._in[_State.HELD]:
            return
        if not self._released:
            overdue = time.monotonic() >= self._release_at
            if self._in[_State.OWN] and not overdue:
                return
            if self._sparing:
                self._rounds.suspects.update(self._in[_State.OWN])
            self._released = True
        for worker in self._those(_State.HELD):
            if wanted := self._collector.wanted(self._numbers[worker]):
                self._root.send(worker, More(self._task.serial, wanted))
            self._move(worker, _State.EXTRA if wanted else _State.DONE)

    def _end(self) -> None:
        root = self._root
        if root.recorder is not None:
            root.recorder.end(self._task.serial)
        for worker in self._those(_State.OWN, _State.SUSPECT, _State.EXTRA, _State.HELPING):
            root.send(worker, End(self._task.serial))
        if self._rounds.counted:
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
            return self._root.failures.death_error()
        return DecodeError("all workers answered, but their pieces cannot be decoded accurately")
