"""The round loop, which every driver and pool shares.

A round runs on a *crew*: the workers that were in use when its block was stored. Drivers number
them from 0, and this module turns that to and from the pool's numbers.
"""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._errors import CodedlaError, DecodeError, RoundTimeout
from codedla.pools.root import root as root_module
from codedla.pools.root.roll_call import RollCall
from codedla.pools.root.root import LEAST_SETUP_TIMEOUT, Patience, Root
from codedla.pools.wire.messages import End, Erased, More, Reply, Stage, Task
from codedla.pools.wire.payloads import Payload, pack, unpack

# Waiting this long for a plain piece costs about as much as decoding in its place.
_HOLD_SECONDS = 2e-3
_CROWDED_SLACK, _SPARING_SLACK = 1.5, 1.1
# How long a worker gathers pieces for one message, with its own core and without.
_GATHER_SECONDS, _CROWDED_GATHER_SECONDS = 1e-3, 2e-2


class Collector(ABC):
    """A driver's side of one round."""

    # When the round ends without an error, on the monotonic clock. If that is finite, it also ends
    # when no more can come.
    due = math.inf
    sparing = False  # a redundant piece costs the root as much as a whole share
    mails = False  # workers wait for each other's letters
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


class Each(NamedTuple):
    """A request that differs by worker. It is made only for those who are free to take it."""

    request: Callable[[int], Any]


class Rounds:
    """Runs rounds, and remembers from one to the next who has been late."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._suspects: set[int] = set()
        self._count = 0
        self._last_seconds = 0.0
        self._setting_up = False

    def emulated_share(self) -> float | None:
        """Return the usual seconds for a worker's share, if they are emulated."""
        paces = self._root.settings.emulate
        if paces is None or not np.isfinite(paces).any():
            return None
        return float(np.median(paces[np.isfinite(paces)]))

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """Rounds within this are part of a set-up: not paced, counted or recorded."""
        with self._root.call():
            before, self._setting_up = self._setting_up, True
            try:
                yield
            finally:
                self._setting_up = before

    def run(
        self, key: int | None, request: Any, collector: Collector, *, again: bool = False
    ) -> None:
        """Send ``request`` to block ``key`` on its crew, until ``collector`` has enough.

        With no key, the request is itself a block. With ``again`` it repeats the last round, and is
        counted as part of it.
        """
        root, counted = self._root, not self._setting_up
        with root.call() as serial:
            current = _Round(root, collector, self._suspects, serial, key, request, counted)
            self._count += counted and not again
            if counted and (paces := root.settings.emulate) is not None:
                current.pace(paces[(self._count - 1) % len(paces)].tolist())
            if counted and root.recorder is not None and not again:
                root.recorder.begin(serial, current.heard)
            try:
                with current:
                    current.run(self._last_seconds)
            except RoundTimeout:
                if collector.mails and (silent := current.culprits()):
                    raise current.patience.error(silent, root.names) from None
                raise
            if counted:
                seconds = time.monotonic() - current.start
                if again:
                    root.tally.add_round(self._last_seconds, -1)
                    seconds += self._last_seconds
                root.tally.add_round(seconds)
                self._last_seconds = seconds


class _Round:
    """One round in progress. A reply costs it the same time however many workers there are.

    Redundant work is held back until it may pay. Where each worker has a core, that is almost at
    once. Where they are crowded it would slow down plain work, and in a sum it would multiply the
    traffic. Then it starts only when everyone still at work is overdue, or was so the last time.
    """

    patience: Patience

    def __init__(
        self,
        root: Root,
        collector: Collector,
        suspects: set[int],
        serial: int,
        key: int | None,
        request: Any,
        counted: bool,
    ) -> None:
        self.start = time.monotonic()
        self.crew = root.members if key is None else root.crews[key]
        self.heard = self.crew[: collector.heard]
        self._numbers = {worker: number for number, worker in enumerate(self.heard)}
        self._root, self._collector, self._suspects = root, collector, suspects
        self._serial, self._key, self._counted = serial, key, counted
        self._request = request if isinstance(request, Each) else pack(request)
        self._paces: list[float] | None = None
        self._crowded = root.crowded
        self._unsent = set(self.crew) - root.dead  # still busy with an older order
        self._working: set[int] = set()  # on their own share
        self._unsuspected: set[int] = set()  # those of them who were not late the last time
        self._helping: set[int] = set()
        self._held: list[int] = []
        self._extra: set[int] = set()
        self._erased: dict[int, str] = {}
        self._finished = self._shares_done = 0
        self._dead = len(root.dead)
        self._released = False

    def pace(self, paces: list[float]) -> None:
        self._paces, self._crowded = paces, False

    def run(self, usual_seconds: float) -> None:
        root, collector = self._root, self._collector
        self._sparing = collector.sparing or self._crowded or root.route is None
        self._release_at = math.inf if self._sparing else self.start + _HOLD_SECONDS
        long = self._crowded and usual_seconds > 2 * _HOLD_SECONDS
        self.patience = Patience(
            "a round" if self._counted else "set-up",
            max(root.settings.timeout, 0 if self._counted else LEAST_SETUP_TIMEOUT),
            max(root_module.WARN_SECONDS, 3 * usual_seconds),
        )
        for worker in sorted(self._unsent):
            self._offer(worker)
        while not collector.enough(self._finished):
            if len(root.dead) > self._dead:
                self._forget(root.dead)
            finished = self._finished
            self._release()
            if self._finished > finished:
                continue
            now = time.monotonic()
            exhausted = not (self._unsent or self._working or self._held or self._extra)
            if now >= collector.due or (exhausted and collector.due < math.inf):
                return
            if exhausted:
                raise self._failure()
            wake = min(collector.due, self._release_at if self._held else math.inf)
            wait = min(self.patience.left(self._awaited, root.names), max(0.0, wake - now))
            patient = long and len(self._working) > root.cores
            for worker, reply, payload in root.receive(wait, patient):
                if reply.serial == self._serial and worker in self._numbers:
                    self._take(worker, reply, payload)
            root.raise_errors()
            while root.freed:
                if (worker := root.freed.popitem()[0]) in self._unsent:
                    self._offer(worker)

    def __enter__(self) -> None:
        self._root.unfinished_exchanges += self._collector.mails

    def __exit__(self, kind: object, *_: object) -> None:
        root = self._root
        # Helpers are cut off at the end, so their letters may never be read.
        root.unfinished_exchanges -= self._collector.mails and not kind and self.heard == self.crew
        if root.recorder is not None:
            root.recorder.end(self._serial)
        for worker in self._working | self._extra | self._helping:
            root.send(worker, End(self._serial))
        if self._counted:
            lost = root.dead.intersection(self.crew) if root.dead else set()
            for worker in self._unsent | self._working | lost | self._erased.keys():
                root.tally.workers[worker].late_rounds += 1

    def culprits(self) -> list[int]:
        """After a time-out, tell those who are silent from those who only wait for their mail."""
        mute = {worker for worker in self.crew if not self._root.is_free(worker)}
        return sorted(mute.union(RollCall(self._root, self.crew).wait()))

    def _failure(self) -> CodedlaError:
        if self._erased:
            return self._root.erasure_error(self._erased)
        if self._root.dead.intersection(self.crew):
            return self._root.death_error()
        return DecodeError("all workers answered, but their pieces cannot be decoded accurately")

    def _awaited(self) -> list[int]:
        return sorted(self._unsent | self._working | self._extra)

    def _forget(self, dead: set[int]) -> None:
        for workers in (self._unsent, self._working, self._unsuspected, self._extra):
            workers -= dead
        self._held, self._dead = [w for w in self._held if w not in dead], len(dead)

    def _offer(self, worker: int) -> None:
        if not self._root.is_free(worker):
            return
        pace = None if self._paces is None else self._paces[worker % len(self._paces)]
        gather = _CROWDED_GATHER_SECONDS if self._crowded else _GATHER_SECONDS
        if worker not in self._numbers:
            payload = []
            self._helping.add(worker)
        else:
            each = self._request
            payload = pack(each.request(self._numbers[worker])) if isinstance(each, Each) else each
            self._working.add(worker)
            if worker not in self._suspects:
                self._unsuspected.add(worker)
        self._root.order(
            worker, lambda drops: Task(self._serial, drops, self._key, pace, gather), payload
        )
        self._unsent.remove(worker)

    def _take(self, worker: int, reply: Reply | Erased, payload: Payload) -> None:
        if isinstance(reply, Erased):
            self._erased[worker] = reply.cause
            for workers in (self._working, self._unsuspected, self._extra):
                workers.discard(worker)
            return
        if reply.pieces:
            tally, number = self._root.tally.workers[worker], self._numbers[worker]
            for piece, value in zip(reply.pieces, unpack(payload), strict=True):
                tally.used_pieces += self._collector.add(number, piece, value) and self._counted
        if reply.stage == Stage.HELD:
            for workers in (self._working, self._unsuspected, self._suspects):
                workers.discard(worker)
            self._held.append(worker)
            self._shares_done += 1
            if self._crowded:
                # At the rate so far, when should the last share be done?
                expected = (time.monotonic() - self.start) / self._shares_done
                expected *= self._shares_done + len(self._working)
                self._release_at = self.start + _CROWDED_SLACK * expected + _HOLD_SECONDS
            elif self._sparing:
                elapsed = time.monotonic() - self.start
                self._release_at = self.start + _SPARING_SLACK * elapsed + _HOLD_SECONDS
        elif reply.stage == Stage.DONE:
            self._extra.discard(worker)
            self._finished += 1

    def _release(self) -> None:
        if not self._held:
            return
        if not self._released:
            if time.monotonic() >= self._release_at:
                self._suspects |= self._working if self._sparing else set()
            elif self._unsuspected:
                return
            self._released = True
        for worker in self._held:
            if wanted := self._collector.wanted(self._numbers[worker]):
                self._root.send(worker, More(self._serial, wanted))
                self._extra.add(worker)
            else:
                self._finished += 1
        self._held.clear()
