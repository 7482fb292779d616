"""Which order each worker was last sent, and which it has acknowledged."""

import itertools
from collections import defaultdict, deque


class Orders:
    def __init__(self) -> None:
        self.new_serial = itertools.count().__next__  # for an order, or as the key of a block
        self.sent: dict[int, int] = {}
        self.owing: set[int] = set()  # an acknowledgement of the order last sent
        # Who has acknowledged since a round last looked. Popping a set would scan it.
        self.freed: dict[int, None] = {}
        # Keys and their workers. Finalizers append to it, at any moment.
        self.abandoned: deque[tuple[int, list[int]]] = deque()
        self.drops: dict[int, list[int]] = defaultdict(list)  # to go with a worker's next order

    def issue(self, worker: int, serial: int) -> list[int]:
        """Record an order, and return the keys of the blocks that it must drop."""
        self.sent[worker] = serial
        self.owing.add(worker)
        return self.drops.pop(worker, [])

    def acknowledge(self, worker: int, serial: int) -> None:
        # A serverless call may fail after later ones were ordered.
        if worker in self.owing and serial == self.sent[worker]:
            self.owing.remove(worker)
            self.freed[worker] = None

    def collect_drops(self, dead: set[int]) -> list[int]:
        """Return the keys that were abandoned since the last time."""
        keys = []
        while self.abandoned:
            key, workers = self.abandoned.popleft()
            for worker in set(workers) - dead:
                self.drops[worker].append(key)
            keys.append(key)
        return keys
