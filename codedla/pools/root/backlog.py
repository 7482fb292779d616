"""Updates that workers have yet to apply. A worker with any is sent no other order."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.payloads import Payload, size


@dataclasses.dataclass
class Entry:
    serial: int
    key: int | None
    payload: Payload
    surroundings: Surroundings
    owned: bool = False  # or else its large arrays are the caller's
    doubtful: bool = False  # they may have changed on the way, so a copy follows
    on_failure: Callable[[int], None] | None = None  # set once nobody waits for it


class Backlog:
    def __init__(self) -> None:
        self.unsent: dict[int, deque[Entry]] = defaultdict(deque)  # by worker; none is empty
        self.sent: dict[int, Entry] = {}  # and not acknowledged

    def take(self, worker: int) -> Entry:
        entry = self.sent[worker] = self.unsent[worker].popleft()
        if not self.unsent[worker]:
            del self.unsent[worker]
        return entry

    def entries(self, worker: int) -> list[Entry]:
        under_way = [self.sent[worker]] if worker in self.sent else []
        return [*under_way, *self.unsent.get(worker, ())]

    def own(self, worker: int) -> None:
        """Copy what a worker has yet to get, so that the caller may change or free it."""
        sent = self.sent.get(worker)
        if sent is not None and not (sent.owned or sent.doubtful) and len(sent.payload) > 1:
            self.unsent[worker].appendleft(dataclasses.replace(sent))
            sent.doubtful = True
        for entry in self.unsent.get(worker, ()):
            if not entry.owned:
                entry.payload = [np.array(part).data for part in entry.payload]
                entry.owned = True

    def unsent_bytes(self) -> int:
        return sum(size(entry.payload) for queue in self.unsent.values() for entry in queue)

    def drop(self, worker: int, key: int | None) -> None:
        kept = deque(entry for entry in self.unsent.pop(worker, ()) if entry.key != key)
        if kept:
            self.unsent[worker] = kept

    def forget(self, worker: int) -> None:
        self.unsent.pop(worker, None)
        self.sent.pop(worker, None)
