"""The life of a driver that keeps blocks on the workers: plan, set up, move and close."""

import time
from abc import ABC, abstractmethod
from typing import Any, TypeVar

from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding, Crew

_Self = TypeVar("_Self")


class Resident(ABC):
    """It follows the pool when that is resized."""

    def __init__(self, pool: Pool, data: Any) -> None:
        self._pool = pool  # which would close if nothing referred to it
        self._runtime = runtime.of(pool)
        self._crews: list[Crew] = []
        self._settle(self._plan(runtime.hosts(self._runtime)), data)

    @abstractmethod
    def _plan(self, hosts: list[str]) -> Any:
        """Check that the arguments suit workers on these hosts, and send nothing."""

    @abstractmethod
    def _set_up(self, plan: Any, data: Any) -> list[Coding]:
        """Store blocks, on crews from `_new_crew`. It may replace attributes, but change none."""

    def _recall(self) -> Any:
        """Return ``data`` again, as it was at first."""
        return None

    def _new_crew(self) -> Crew:
        self._crews.append(self._runtime.crew())
        return self._crews[-1]

    def _move(self, plan: Any) -> None:
        with self._runtime.setting_up():
            self._settle(plan, self._recall())

    def _settle(self, plan: Any, data: Any) -> None:
        before, start = dict(vars(self)), time.monotonic()
        spare, self._crews = self._crews, []
        try:
            with self._runtime.setting_up():
                codings = self._set_up(plan, data)
                self._runtime.record(codings, time.monotonic() - start)
                self._runtime.admit(self)
        except BaseException:
            spare = self._crews
            vars(self).update(before)
            raise
        finally:
            for crew in spare:
                crew.close()

    def _check_open(self) -> None:
        if not self._crews:
            raise ValueError(f"the {type(self).__name__} is closed")

    def close(self) -> None:
        """Free the workers' memory. Dropping the last reference frees it too."""
        self._runtime.dismiss(self)
        while self._crews:
            self._crews.pop().close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
