"""Which workers answer at all, and which of them to use."""

import time
from collections.abc import Sequence

from codedla.pools.root.root import LEAST_SETUP_TIMEOUT, WARN_SECONDS, Patience, Root
from codedla.pools.wire.messages import Store

_LEAST_SECONDS = 1.0


class RollCall:
    """Sends each worker an empty order, as soon as it is free."""

    def __init__(self, root: Root, workers: Sequence[int]) -> None:
        self._root, self._serial = root, root.new_serial()
        self._workers, self._uncalled = list(workers), set(workers)
        self._end = time.monotonic() + max(_LEAST_SECONDS, root.settings.grace)

    def silent(self) -> list[int]:
        root = self._root
        for worker in [w for w in self._uncalled if root.is_free(w)]:
            root.order(worker, lambda drops: Store(self._serial, drops, None), [])
            self._uncalled.remove(worker)
        return [w for w in self._workers if w in self._uncalled or not root.is_free(w)]

    def wait(self, first: int | None = None) -> list[int]:
        """Give the ``first`` so many workers the grace time, and return all that are silent."""
        awaited = set(self._workers[:first])
        while awaited.intersection(self.silent()) and (left := self._end - time.monotonic()) > 0:
            self._root.receive(left)
        return self.silent()


def choose(root: Root, count: int) -> list[int]:
    """Return so many workers that answer: those in use if they do, and then the lowest."""
    everyone = dict.fromkeys([*root.members, *range(root.launched)])
    alive = [worker for worker in everyone if worker not in root.dead]
    if count > len(alive):
        raise ValueError(
            f"cannot use {count} workers: {root.launched} were launched"
            + f", and {len(root.dead)} of them died" * bool(root.dead)
        )
    call = RollCall(root, alive)
    silent = call.wait(count)
    patience = Patience("resize", max(root.settings.timeout, LEAST_SETUP_TIMEOUT), WARN_SECONDS)
    while len(alive) - len(silent) < count:
        root.receive(patience.left(call.silent, root.names))
        silent = call.silent()
    missing = set(silent)
    return sorted([worker for worker in alive if worker not in missing][:count])
