"""Sending one crew's updates, batch by batch, without waiting for workers that it can spare."""

import math
import time
from collections.abc import Callable
from functools import cache, partial

from codedla.io import limits
from codedla.pools.root.backlog import Entry
from codedla.pools.root.patience import Patience
from codedla.pools.root.root import Root
from codedla.pools.wire.payloads import Payload

# Once enough workers are ready, the rest get this share of the time so far, and these seconds.
_SLACK = 0.2
_HOLD_SECONDS, _CROWDED_HOLD_SECONDS = 5e-3, 2e-2
_MEMORY_SHARE = 0.25  # of the root's, for what late workers have yet to get


@cache
def _memory() -> int:
    return limits.memory()[0]


class Delivery:
    """``spares(workers)`` says whether rounds can do without all of those."""

    def __init__(self, root: Root, what: str, spares: Callable[[set[int]], bool]) -> None:
        self._root, self._what, self._spares = root, what, spares
        self._addressed: set[int] = set()
        self._start = time.monotonic()
        self._late: set[int] = set()
        self._hold = _CROWDED_HOLD_SECONDS if root.members.crowded else _HOLD_SECONDS

    def hold_at_least(self, seconds: float) -> None:
        self._hold = max(self._hold, seconds)

    def send(self, key: int | None, updates: dict[int, Payload]) -> None:
        """Return when the last batch's memory is free."""
        root, serial = self._root, self._root.orders.new_serial()
        self._addressed.update(updates)
        for worker, payload in updates.items():
            root.post(worker, Entry(serial, key, payload, root.briefings.current))
        self._wait(lambda worker: worker in root.backlog.unsent)

    def finish(self) -> set[int]:
        """Wait until the updates have been applied, and return the workers that are late."""
        self._wait(self._behind)
        return self._late

    def _behind(self, worker: int) -> bool:
        return worker in self._root.backlog.unsent or worker in self._root.backlog.sent

    def _wait(self, lacks: Callable[[int], bool]) -> None:
        root, due = self._root, math.inf
        patience = Patience.for_set_up(self._what, root.settings.timeout)

        while True:
            self._late = set(filter(self._behind, self._late))
            missing, now = self._late.union(filter(lacks, self._addressed)), time.monotonic()
            if not missing:
                return
            if not self._affordable(missing):
                due = math.inf
            elif missing == self._late or now >= due:
                break
            elif due == math.inf:
                due = now + _SLACK * (now - self._start) + self._hold
            root.receive(
                min(patience.left(partial(sorted, missing), root.members.names), due - now)
            )
            root.failures.raise_first()
        self._late = missing
        for worker in missing:
            root.backlog.own(worker)

    def _affordable(self, missing: set[int]) -> bool:
        if not self._spares(missing):
            return False
        return self._root.backlog.unsent_bytes() <= _MEMORY_SHARE * _memory()
