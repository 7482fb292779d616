"""A driver that moves by itself between rounds: off lost workers, and to shares that fit speeds."""

import logging
from abc import abstractmethod
from typing import Any

from codedla.codes.layout import Demand
from codedla.drivers import room
from codedla.drivers.resident import Resident
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Change, Keeper
from codedla.pools.team import Team

log = logging.getLogger("codedla")


class Adaptive(Resident):
    """Its calls begin with `_tend`. A move that fails leaves it as it was, and raises nothing."""

    _demand: Demand

    def __init__(
        self,
        pool: Pool | Team,
        data: Any,
        runs_users_code: bool = True,
        *,
        adapt: bool,
        spare: object,
    ) -> None:
        """Lost workers are left out from the start, if they are more than it can ``spare``."""
        workers = runtime.of(pool)
        self._pool = pool  # first, so that its refusal to be pickled is the one that users see
        self._keeper: Keeper | None = workers.keeper() if adapt else None
        with workers.turn:
            sound, lost = workers.sound()
            fewer = self._keeper and isinstance(spare, int) and 0 < spare < min(lost, len(sound))
            with workers.using(sound if fewer else None):
                Resident.__init__(self, pool, data, runs_users_code)

    @abstractmethod
    def _adapted(self, hosts: list[str], shares: tuple[float, ...] | None) -> Any:
        """Like `_plan`, for a move that the caller must not notice. ValueError refuses it."""

    def _witness(self) -> Any:
        """Return what `_confirm` needs, if a set-up reads data that may have changed since."""

    def _confirm(self, witness: Any) -> None:
        """Raise unless the workers hold the same data as when ``witness`` was taken."""

    def _settled(self, seconds: float) -> None:
        if self._keeper is not None:
            self._keeper.watch(self._crews, self._demand, seconds)

    def _tend(self) -> None:
        keeper = self._keeper
        if keeper is None or not keeper.restless() or not self._crews:
            return
        if (change := keeper.advise()) is None:
            return
        with self._runtime.setting_up(), self._runtime.using(change.workers):
            moved = self._try(change)
        if moved:
            keeper.moved(change)
        else:
            keeper.refuse(change)
        if self._surroundings is not None:  # the set-up went back to those of the first
            self._runtime.follow_caller()

    def _try(self, change: Change) -> bool:
        name = type(self).__name__
        try:
            plan = self._adapted(runtime.hosts(self._runtime), change.shares)
        except ValueError as error:
            log.info("a %s stays as it is: %s", name, error)
            return False
        growth = max(change.shares or [1]) * self._demand.workers / len(change.workers)
        try:
            room.check(self._runtime, self._demand.stragglers, growth)
            witness = self._witness()
            with self._moving(plan):
                self._confirm(witness)
        except Exception as error:
            log.warning("a %s cannot be rebuilt, and stays as it is: %s", name, error)
            return False
        return True
