"""A crew under a root: storing its blocks, and freeing them."""

import weakref
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

from codedla._errors import WorkerError
from codedla.pools.root.delivery import Delivery
from codedla.pools.root.root import Root
from codedla.pools.root.rounds import Roster, Rounds
from codedla.pools.runtime import C, T, Tolerance
from codedla.pools.wire.payloads import Payload, pack
from codedla.pools.work import Collector, Update

# To be left out of a set-up by mail means a second set-up later, so a slow answer is worth a wait.
_LEAST_ROLL_CALL_SECONDS = 0.1


class RootCrew:
    """See `runtime.Crew`. An address is the pool's number for a worker."""

    def __init__(self, root: Root, rounds: Rounds) -> None:
        self._root, self._rounds = root, rounds
        self.addresses = root.members.in_use
        self.roster = Roster(self.addresses)
        self.repeat = partial(rounds.repeat, self.roster)
        self._abandon: Callable[[], object] | None = None

    def store(
        self,
        batches: Iterable[dict[int, Update]],
        what: str = "set-up",
        demand: Tolerance | None = None,
    ) -> bool:
        root = self._root
        with root.call() as first:
            if self.roster.key is None:
                self.roster.key = first
                blocks = first, self.addresses
                self._abandon = weakref.finalize(self, root.orders.abandoned.append, blocks)
            delivery = Delivery(root, what, partial(self._spares, demand))
            try:
                next_batch = partial(next, iter(batches), None)
                while (batch := root.shield.lowered(next_batch)) is not None:
                    delivery.send(self.roster.key, self._packed(batch))
                late = delivery.finish()
            except BaseException:
                for serial in range(first, root.orders.new_serial()):
                    root.failures.mute(serial)
                self.close()
                raise
            for worker in late:
                for entry in root.backlog.entries(worker):
                    if entry.key == self.roster.key:
                        entry.on_failure = partial(_condemn, root, self.roster)
        return not late

    def _packed(self, batch: dict[int, Update]) -> dict[int, Payload]:
        wanted = (w for w in batch if self.addresses[w] not in self.roster.excluded)
        return {self.addresses[w]: pack(batch[w], functions=True) for w in wanted}

    def _spares(self, demand: Tolerance | None, late: set[int]) -> bool:
        absent = late | self._root.members.dead | self.roster.excluded
        return demand is not None and demand.tolerates(self._numbers(absent))

    def _numbers(self, addresses: Container[int]) -> set[int]:
        return {w for w, address in enumerate(self.addresses) if address in addresses}

    def present(self, demand: Tolerance) -> list[int]:
        root = self._root
        with root.call():
            delivery = Delivery(root, "set-up", partial(self._spares, demand))
            delivery.hold_at_least(_LEAST_ROLL_CALL_SECONDS)
            delivery.send(None, {worker: [] for worker in self.addresses})
            self.roster.excluded |= delivery.finish()
        return sorted(self._numbers(set(self.addresses) - self.roster.excluded - root.members.dead))

    def run(self, request: Any, collector: Collector, *, again: bool = False) -> None:
        self._rounds.run(self.roster, request, collector, again)

    def ask(
        self, request: Any, new: Callable[[], C], finish: Callable[[C], T], *, again: bool = False
    ) -> T:
        self.run(request, collector := new(), again=again)
        return finish(collector)

    def replan(self) -> None:
        with self._root.call():
            if self.roster.key in self._root.plans:
                self._root.plans.pop(self.roster.key).close()

    def expects_late(self) -> bool:
        return self._rounds.expects_late(self.addresses)

    def dead(self) -> set[int]:
        return self._numbers(self._root.members.dead) if self._root.members.dead else set()

    def death_error(self) -> WorkerError:
        return self._root.failures.death_error(self.addresses)

    def blame(self, workers: Iterable[int]) -> None:
        for worker in workers:
            self._root.tally.workers[self.addresses[worker]].wrong_rounds += 1

    def exclude(self, workers: Iterable[int]) -> str:
        addresses = [self.addresses[worker] for worker in workers]
        for worker in addresses:
            _condemn(self._root, self.roster, worker)
        return self._root.members.names(addresses)

    def close(self) -> None:
        if self._abandon is not None:
            self._abandon()
            self._root.send_drops()


def _condemn(root: Root, roster: Roster, worker: int) -> None:
    roster.excluded.add(worker)
    roster.faulty.add(worker)
    root.members.losses += 1
