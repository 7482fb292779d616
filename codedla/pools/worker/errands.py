"""A worker's errands. They run on a second thread, so that it still answers, and serves rounds."""

import itertools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import threadpoolctl

from codedla.pools.surroundings import Changes
from codedla.pools.wire.link import Delivery, Link
from codedla.pools.wire.messages import ROOT, Outcomes, Parcel
from codedla.pools.wire.payloads import Payload, pack, unpack

_PARCEL_SECONDS = 0.02  # after that, errands that have not started go back to the root
# A link may spin, which would take the errand's core. So it is looked at between naps, unless a
# round has just spoken.
_SHORTEST_NAP, _LONGEST_NAP, _NAP_SHARE = 1e-3, 5e-3, 1 / 16
_ROUND_SECONDS = 5e-3


class Errands:
    def __init__(self, link: Link, surround: Callable[[Changes], None]) -> None:
        self._link, self._surround = link, surround
        self.busy = False  # the root has yet to hear of some errand in the parcel
        self._closed = False
        self._thread: threading.Thread | None = None
        # For each parcel, its pace and its first errand, which is never handed back.
        self._starts: queue.SimpleQueue[tuple[float, Any] | None] = queue.SimpleQueue()
        self._waiting: deque[tuple[int, Any]] = deque()  # whichever thread pops one has it
        self._results: deque[tuple[int, float, Any]] = deque()
        self._finished = threading.Event()
        self._return_at = math.inf
        self._round_spoke = 0.0

    def accept(self, parcel: Parcel, payload: Payload) -> None:
        if self._closed:
            return
        if not payload:
            self._link.send(ROOT, Outcomes([], done=False))
            return
        if parcel.changes is not None:
            self._surround(parcel.changes)
        if self._thread is None:
            limits = threadpoolctl.ThreadpoolController().select(user_api="openmp").info()
            self._thread = threading.Thread(target=self._run, args=[limits], daemon=True)
            self._thread.start()
        self.busy = True
        self._waiting.extend(enumerate(unpack(payload)))
        self._return_at = time.monotonic() + _PARCEL_SECONDS
        self._starts.put((parcel.pace, self._waiting.popleft()))

    def receive(self, timeout: float) -> list[Delivery]:
        """Stand in for the link's `receive` while `busy`. It may return early."""
        end = time.monotonic() + timeout
        while True:
            quiet = time.monotonic() - self._round_spoke
            wait = min(max(_NAP_SHARE * quiet, _SHORTEST_NAP), _LONGEST_NAP)
            wait = max(0.0, min(wait, end - time.monotonic()))
            if quiet >= _ROUND_SECONDS:
                self._finished.wait(wait)
                wait = 0.0
            self._report()
            deliveries = self._link.receive(wait)
            if any(type(message) is not Parcel for _, message, _ in deliveries):
                self._round_spoke = time.monotonic()
            if deliveries or not self.busy or time.monotonic() >= end:
                return deliveries

    def close(self) -> None:
        """Wait for the errand in hand, which cannot be interrupted."""
        self._closed = True
        self.busy = False
        self._waiting.clear()
        if self._thread is not None:
            self._starts.put(None)
            self._thread.join()

    def _report(self) -> None:
        returned = []
        if self._finished.is_set():
            self._finished.clear()
            self.busy = False
        elif time.monotonic() >= self._return_at:
            self._return_at = math.inf
            returned = [place for place, _ in iter(self._next, None)]
        else:
            return
        results = [self._results.popleft() for _ in range(len(self._results))]
        if results or returned or not self.busy:
            message = Outcomes(returned, done=not self.busy)
            self._link.send(ROOT, message, pack(results) if results else [])

    def _next(self) -> tuple[int, Any] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _run(self, limits: list[dict[str, Any]]) -> None:
        threadpoolctl.threadpool_limits(limits)  # OpenMP keeps a limit for each thread
        while (start := self._starts.get()) is not None:
            self._run_parcel(*start)
            del start
            self._finished.set()

    def _run_parcel(self, pace: float, first: tuple[int, Any]) -> None:
        for place, (function, *arguments) in itertools.chain([first], iter(self._next, None)):
            start = time.monotonic()
            value = function(*arguments)
            if pace:
                time.sleep(max(0.0, start + pace - time.monotonic()))
            self._results.append((place, time.monotonic() - start, value))
