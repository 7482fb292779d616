"""A crew under a root: storing its blocks, and freeing them."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from codedla._errors import WorkerError
from codedla.pools.root.patience import Patience
from codedla.pools.root.root import Root
from codedla.pools.root.rounds import Roster, Rounds
from codedla.pools.wire.payloads import pack
from codedla.pools.work import Collector, Update


class RootCrew:
    """See `runtime.Crew`. An address is the pool's number for a worker."""

    def __init__(self, root: Root, rounds: Rounds) -> None:
        self._root, self._rounds = root, rounds
        self.addresses = root.members.in_use
        self._roster = Roster(self.addresses)
        self.repeat = partial(rounds.repeat, self._roster)
        self._abandon: Callable[[], object] | None = None

    def store(self, batches: Iterable[dict[int, Update]], what: str = "set-up") -> None:
        root = self._root
        with root.call() as first:
            if self._roster.key is None:
                self._roster.key = first
                blocks = first, self.addresses
                self._abandon = weakref.finalize(self, root.orders.abandoned.append, blocks)
            try:
                next_batch = partial(next, iter(batches), None)
                while (batch := root.shield.lowered(next_batch)) is not None:
                    self._store_batch(batch, what)
                root.wait(Patience.for_set_up(what, root.settings.timeout), self._busy)
            except BaseException:
                for serial in range(first, root.orders.new_serial()):
                    root.failures.mute(serial)
                self.close()
                raise

    def _store_batch(self, batch: dict[int, Update], what: str) -> None:
        root, serial = self._root, self._root.orders.new_serial()
        unsent = {self.addresses[w]: pack(update, functions=True) for w, update in batch.items()}

        def send_to_free() -> list[int]:
            for worker in unsent.keys() - self._busy():
                root.order_store(worker, serial, self._roster.key, unsent.pop(worker))
            return list(unsent)

        root.wait(Patience.for_set_up(what, root.settings.timeout), send_to_free)

    def _busy(self) -> list[int]:
        busy = self._root.orders.owing - self._root.members.dead
        return sorted(busy.intersection(self.addresses))

    def run(self, request: Any, collector: Collector, *, again: bool = False) -> None:
        self._rounds.run(self._roster, request, collector, again)

    def replan(self) -> None:
        with self._root.call():
            if self._roster.key in self._root.plans:
                self._root.plans.pop(self._roster.key).close()

    def dead(self) -> set[int]:
        dead = self._root.members.dead
        return {w for w, address in enumerate(self.addresses) if address in dead} if dead else set()

    def death_error(self) -> WorkerError:
        return self._root.failures.death_error(self.addresses)

    def blame(self, workers: Iterable[int]) -> None:
        for worker in workers:
            self._root.tally.workers[self.addresses[worker]].wrong_rounds += 1

    def exclude(self, workers: Iterable[int]) -> str:
        addresses = [self.addresses[worker] for worker in workers]
        self._roster.excluded = self._roster.excluded.union(addresses)
        return self._root.members.names(addresses)

    def close(self) -> None:
        if self._abandon is not None:
            self._abandon()
            self._root.send_drops()
