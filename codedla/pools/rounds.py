"""The round loop, which every driver and pool shares."""

import math
import time
from typing import Any, Protocol

import numpy as np

from codedla._errors import DecodeError
from codedla.pools import root as root_module
from codedla.pools.payloads import Payload, pack, unpack
from codedla.pools.protocol import End, More, Reply, Stage, Task
from codedla.pools.root import Patience, Root

# Waiting this long for a plain piece costs about as much as decoding in its place.
_HOLD_SECONDS = 2e-3
_CROWDED_SLACK, _SPARING_SLACK = 1.5, 1.1
# How long a worker gathers pieces for one message, with its own core and without.
_GATHER_SECONDS, _CROWDED_GATHER_SECONDS = 1e-3, 2e-2


class Collector(Protocol):
    """A driver's side of one round."""

    def add(self, worker: int, piece: int, value: Any) -> bool:
        """Take a piece, and say whether it is of use."""

    def enough(self, finished: int) -> bool:
        """Say whether the round can end, now that ``finished`` workers have no more to give."""

    def wanted(self, worker: int) -> list[int]:
        """Return the redundant pieces that a worker should compute, most urgent first."""


class Rounds:
    """Runs rounds, and remembers from one to the next who has been late."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._suspects: set[int] = set()
        self._count = 0
        self._last_seconds = 0.0

    def emulated_share(self) -> float | None:
        """Return the usual seconds for a worker's share, if they are emulated."""
        paces = self._root.settings.emulate
        if paces is None or not np.isfinite(paces).any():
            return None
        return float(np.median(paces[np.isfinite(paces)]))

    def run(
        self,
        key: int,
        request: Any,
        collector: Collector,
        *,
        deadline: float = math.inf,
        again: bool = False,
        sparing: bool = False,
    ) -> None:
        """Send ``request`` to block ``key`` on all workers, until ``collector`` has enough.

        Given a ``deadline``, it also ends without an error after so many seconds, or when no
        more can come. With ``again`` it repeats the last round, and is counted as part of it.
        ``sparing`` says that a redundant piece costs the root as much as a whole share.
        """
        root = self._root
        with root.call() as serial:
            payload = pack(request)
            self._count += not again
            paces = root.settings.emulate
            row = None if paces is None else paces[(self._count - 1) % len(paces)].tolist()
            current = _Round(root, collector, self._suspects, serial, key, payload, row, sparing)
            if root.recorder is not None and not again:
                root.recorder.begin(serial)
            try:
                current.run(deadline, self._last_seconds)
            finally:
                if root.recorder is not None:
                    root.recorder.end(serial)
                current.end()
            seconds = time.monotonic() - current.start
            if again:
                root.tally.add_round(self._last_seconds, -1)
                seconds += self._last_seconds
            root.tally.add_round(seconds)
            self._last_seconds = seconds


class _Round:
    """One round in progress.

    Redundant work is held back until it may pay. Where each worker has a core, that is almost at
    once. Where they are crowded it would slow down plain work, and in a sum it would multiply the
    traffic. Then it starts only when everyone still at work is overdue, or was so the last time.
    """

    def __init__(
        self,
        root: Root,
        collector: Collector,
        suspects: set[int],
        serial: int,
        key: int,
        payload: Payload,
        paces: list[float] | None,
        sparing: bool,
    ) -> None:
        self.start = time.monotonic()
        self._root, self._collector, self._suspects = root, collector, suspects
        self._serial, self._key, self._payload, self._paces = serial, key, payload, paces
        self._crowded = root.crowded and paces is None
        self._sparing = sparing or self._crowded
        self._unsent = set(root.live)  # still busy with an older order
        self._working: set[int] = set()  # on their own share
        self._held: list[int] = []
        self._extra: set[int] = set()
        self._finished = 0
        self._shares_done = 0
        self._released = False
        self._release_at = math.inf if self._sparing else self.start + _HOLD_SECONDS

    def run(self, deadline: float, usual_seconds: float) -> None:
        root, end = self._root, self.start + deadline
        long = self._crowded and usual_seconds > 2 * _HOLD_SECONDS
        warn_after = max(root_module.WARN_SECONDS, 3 * usual_seconds)
        patience = Patience("a round", root.settings.timeout, warn_after)
        for worker in sorted(self._unsent):
            self._offer(worker)
        while not self._collector.enough(self._finished):
            if root.dead:
                self._forget(root.dead)
            finished = self._finished
            self._release()
            if self._finished > finished:
                continue
            now = time.monotonic()
            exhausted = not (self._unsent or self._working or self._held or self._extra)
            if now >= end or (exhausted and end < math.inf):
                return
            if exhausted:
                raise (
                    root.death_error()
                    if root.dead
                    else DecodeError(
                        "all workers answered, but their pieces cannot be decoded accurately"
                    )
                )
            wake = min(end, self._release_at if self._held else math.inf)
            wait = min(patience.left(self._awaited, root.names), max(0.0, wake - now))
            patient = long and len(self._working) > root.cores
            for worker, reply, payload in root.receive(wait, patient):
                if reply.serial == self._serial:
                    self._take(worker, reply, payload)
            root.raise_errors()
            for worker in list(self._unsent):
                self._offer(worker)

    def end(self) -> None:
        for worker in self._working | self._extra:
            self._root.send(worker, End(self._serial))
        for worker in self._unsent | self._working | self._root.dead:
            if worker < len(self._root.tally.workers):
                self._root.tally.workers[worker].late_rounds += 1

    def _awaited(self) -> list[int]:
        return sorted(self._unsent | self._working | self._extra)

    def _forget(self, dead: set[int]) -> None:
        self._unsent -= dead
        self._working -= dead
        self._extra -= dead
        self._held = [worker for worker in self._held if worker not in dead]

    def _offer(self, worker: int) -> None:
        if self._root.is_free(worker):
            pace = None if self._paces is None else self._paces[worker]
            gather = _CROWDED_GATHER_SECONDS if self._crowded else _GATHER_SECONDS
            self._root.order(
                worker,
                lambda drops: Task(self._serial, drops, self._key, pace, gather),
                self._payload,
            )
            self._unsent.remove(worker)
            self._working.add(worker)

    def _take(self, worker: int, reply: Reply, payload: Payload) -> None:
        if reply.pieces:
            tally = self._root.tally.workers[worker]
            for piece, value in zip(reply.pieces, unpack(payload), strict=True):
                tally.used_pieces += self._collector.add(worker, piece, value)
        if reply.stage == Stage.HELD:
            self._working.discard(worker)
            self._suspects.discard(worker)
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
            elif not self._working <= self._suspects:
                return
            self._released = True
        for worker in self._held:
            if wanted := self._collector.wanted(worker):
                self._root.send(worker, More(self._serial, wanted))
                self._extra.add(worker)
            else:
                self._finished += 1
        self._held.clear()
