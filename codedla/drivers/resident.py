"""The life of a driver that keeps blocks on the workers: plan, set up, move and close."""

import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding, Crew
from codedla.pools.surroundings import Surroundings
from codedla.pools.team import Team

_Self = TypeVar("_Self")
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Resident(ABC):
    """It follows the pool when that is resized."""

    _suits_teams = False

    def __init__(self, pool: Pool | Team, data: Any, runs_users_code: bool = True) -> None:
        self._pool = pool  # which would close if nothing referred to it
        self._runtime = runtime.of(pool)
        if not self._suits_teams:
            runtime.require_pool(pool, type(self).__name__)
        self._crews: list[Crew] = []
        self._surroundings = Surroundings.now() if runs_users_code else None  # of every set-up
        with self._runtime.turn:
            plan = self._plan(runtime.hosts(self._runtime))
            with self._runtime.setting_up(), self._settling(plan, lambda: data):
                pass

    @abstractmethod
    def _plan(self, hosts: list[str]) -> Any:
        """Check that the arguments suit workers on these hosts, and send nothing."""

    @abstractmethod
    def _set_up(self, plan: Any, data: Any) -> list[Coding]:
        """Store blocks, on crews from `_new_crew`. It may replace attributes, but change none."""

    def _recall(self) -> Any:
        """Return ``data`` again, as it was at first."""
        return None

    def _settled(self, seconds: float) -> None:  # noqa: B027
        """Learn that a set-up is complete, and how long it took."""

    def _new_crew(self) -> Crew:
        self._crews.append(self._runtime.crew())
        return self._crews[-1]

    @contextlib.contextmanager
    def _settling(self, plan: Any, data: Callable[[], Any]) -> Iterator[None]:
        if self._surroundings is not None:
            self._runtime.surround(self._surroundings)
        before, start = dict(vars(self)), time.monotonic()
        spare, self._crews = self._crews, []
        try:
            codings = self._runtime.interruptibly(lambda: self._set_up(plan, data()))
            seconds = time.monotonic() - start
            yield
            self._runtime.record(codings, seconds)
            self._runtime.admit(self)
            self._settled(seconds)
        except BaseException:
            spare = self._crews
            vars(self).update(before)
            raise
        finally:
            for crew in spare:
                crew.close()

    def _moving(self, plan: Any) -> contextlib.AbstractContextManager[None]:
        return self._settling(plan, self._recall)

    def _check_open(self) -> None:
        if not self._crews:
            raise ValueError(f"the {type(self).__name__} is closed")

    def close(self) -> None:
        """Free the workers' memory. Dropping the last reference frees it too."""
        with self._runtime.turn:
            self._runtime.dismiss(self)
            while self._crews:
                self._crews.pop().close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def in_turn(method: _Method) -> _Method:
    """Decorate a call that runs users' code. No other thread moves or closes the driver in it."""

    @functools.wraps(method)
    def call(self: Resident, /, *args: Any, **options: Any) -> Any:
        with self._runtime.turn:
            self._check_open()
            self._runtime.follow_caller()
            return method(self, *args, **options)

    return cast(_Method, call)
