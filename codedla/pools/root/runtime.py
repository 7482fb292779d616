"""The runtime of a pool, whose root runs every driver."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from codedla.pools.hosts import Place
from codedla.pools.root import roll_call
from codedla.pools.root.errands.pump import Pump
from codedla.pools.root.keeper import RootKeeper
from codedla.pools.root.root import Root
from codedla.pools.root.rounds import Rounds
from codedla.pools.root.storage import RootCrew
from codedla.pools.runtime import Coding, Movable
from codedla.pools.settings import usual_pace
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire import payloads


class RootRuntime:
    """See `runtime.Runtime`."""

    peers = None
    carry = staticmethod(payloads.snapshot)

    def __init__(self, root: Root) -> None:
        self._root, self._rounds = root, Rounds(root)
        self.route = root.link.route
        self.turn = root.lock
        self.interruptibly = root.shield.lowered
        self.submit = Pump(root).submit
        self.surround = root.surround
        self.setting_up = self._rounds.setting_up
        # The open drivers, and the workers that each was set up on.
        self._residents = weakref.WeakKeyDictionary[Movable, list[int]]()

    def declare(self, what: str, *arguments: Any) -> None:
        """There is only one caller."""

    def tolerate(self, lost: int) -> None:
        """The root needs no workers but those that the code needs."""

    def places(self) -> list[Place]:
        return [self._root.members.places[worker] for worker in self._root.members.in_use]

    def emulated_share(self) -> float | None:
        return usual_pace(self._root.settings)

    def follow_caller(self) -> None:
        if not self._root.briefings.current.are_current():
            self.surround(Surroundings.now())

    def crew(self) -> RootCrew:
        return RootCrew(self._root, self._rounds)

    def keeper(self) -> RootKeeper | None:
        return None if self.route is None else RootKeeper(self._root, self._rounds)

    def sound(self) -> tuple[list[int], int]:
        members = self._root.members
        if members.lost:
            with self._root.call():  # which reads whether they have answered since
                pass
        sound = [w for w in members.in_use if w not in members.dead and w not in members.lost]
        return sound, len(members.in_use) - len(sound)

    @contextlib.contextmanager
    def using(self, workers: list[int] | None) -> Iterator[None]:
        before = self._root.members.in_use
        try:
            if workers is not None:
                self._root.use(workers)
            yield
        finally:
            if workers is not None:
                self._root.use(before)

    def record(self, codings: Iterable[Coding], setup_seconds: float) -> None:
        self._root.tally.add_set_up(codings, setup_seconds)

    def record_shuffle(self, facts: dict[str, Any]) -> None:
        self._root.tally.shuffle = facts

    def admit(self, driver: Movable) -> None:
        self._residents[driver] = self._root.members.in_use

    def dismiss(self, driver: Movable) -> None:
        self._residents.pop(driver, None)

    def resize(self, count: int) -> None:
        workers = roll_call.choose(self._root, count)
        hosts = [self._root.members.places[worker].host for worker in workers]
        stale = [driver for driver, crew in self._residents.items() if crew != workers]
        plans = [driver._plan(hosts) for driver in stale]
        before = self._root.members.in_use
        self._root.use(workers)
        try:
            with contextlib.ExitStack() as moves:
                for driver, plan in zip(stale, plans, strict=True):
                    moves.enter_context(driver._moving(plan))
        except BaseException:
            self._root.use(before)
            raise
