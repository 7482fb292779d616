"""Which workers answer at all, and which of them to use."""

import time
from collections.abc import Sequence

from codedla.io.plurals import counted
from codedla.pools.root.patience import Patience
from codedla.pools.root.root import Root

_LEAST_SECONDS = 1.0


class RollCall:
    """Sends each worker an empty order, as soon as it is free."""

    def __init__(self, root: Root, workers: Sequence[int]) -> None:
        self._root, self._serial = root, root.orders.new_serial()
        self._workers, self._uncalled = list(workers), set(workers)
        self._end = time.monotonic() + max(_LEAST_SECONDS, root.settings.grace)

    def silent(self) -> list[int]:
        owing = self._root.orders.owing
        for worker in self._uncalled - owing:
            self._root.order_store(worker, self._serial, None, [])
            self._uncalled.remove(worker)
        return [worker for worker in self._workers if worker in owing]

    def wait(self, first: int | None = None) -> list[int]:
        """Give the ``first`` so many workers the grace time, and return all that are silent."""
        awaited = set(self._workers[:first])
        while awaited.intersection(self.silent()) and (left := self._end - time.monotonic()) > 0:
            self._root.receive(left)
        return self.silent()


def choose(root: Root, count: int) -> list[int]:
    """Return so many workers that answer: those in use if they do, and then the lowest."""
    members = root.members
    everyone = dict.fromkeys([*members.in_use, *range(members.launched)])
    alive = [worker for worker in everyone if worker not in members.dead]
    alive.sort(key=members.lost.__contains__)  # nobody waits for those
    if count > len(alive):
        died = f", and {len(members.dead)} of them died" if members.dead else ""
        launched = counted(members.launched, "was launched", "were launched")
        raise ValueError(f"cannot use {counted(count, 'worker')}: {launched}{died}")
    call = RollCall(root, alive)
    silent = call.wait(count)
    patience = Patience.for_set_up("resize", root.settings.timeout)
    while len(alive) - len(silent) < count:
        root.receive(patience.left(call.silent, members.names))
        silent = call.silent()
    missing = set(silent)
    return sorted([worker for worker in alive if worker not in missing][:count])
