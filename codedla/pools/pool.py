"""What users see of a pool."""

import weakref
from types import TracebackType
from typing import Any, NoReturn, Protocol, TypeVar

from codedla import _checks
from codedla.pools.report import Report
from codedla.pools.root import roll_call
from codedla.pools.root.root import Root
from codedla.pools.root.rounds import Rounds

_Self = TypeVar("_Self")


class Movable(Protocol):
    """A driver that keeps blocks, as `Pool.resize` sees it."""

    def _plan(self, hosts: list[str]) -> Any:
        """Check that it suits workers on these hosts, and send nothing."""

    def _move(self, plan: Any) -> None:
        """Set up on the workers now in use. If that fails, stay as before."""


class Pool:
    """Workers that keep blocks and answer rounds. `run` passes one to its function.

    Drivers use ``_root`` to store blocks and ``_rounds`` to run rounds.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._rounds = Rounds(root)
        # The open drivers, and the workers that each was set up on.
        self._residents = weakref.WeakKeyDictionary[Movable, list[int]]()

    @staticmethod
    def _checked(pool: object) -> "Pool":
        if not isinstance(pool, Pool):
            raise TypeError(f"the first argument must be a pool, not {type(pool).__name__}")
        return pool

    @property
    def _hosts(self) -> list[str]:
        return [self._root.places[worker].host for worker in self._root.members]

    def _require_mail(self, what: str) -> None:
        if self._root.route is None:
            raise ValueError(
                f"{what} needs workers that can send each other messages, "
                f"and those of a {type(self).__name__} cannot"
            )

    @property
    def workers(self) -> int:
        """The number of workers in use."""
        return len(self._root.members)

    def resize(self, workers: int) -> None:
        """Use so many of the launched workers from now on, and move all open drivers to them.

        Dead workers are left out, and so are those that stay silent for the grace time. So after
        one is lost, ``pool.resize(pool.workers - 1)`` restores full redundancy on the rest.

        Raises
        ------
        ValueError
            If there are not so many, or too few for a driver's ``stragglers``. Nothing changes.
        """
        workers, root = _checks.integer("workers", workers, 1), self._root
        with root.call():
            self._launch(workers)
            members = roll_call.choose(root, workers)
            hosts = [root.places[worker].host for worker in members]
            stale = [each for each, crew in self._residents.items() if crew != members]
            plans = [each._plan(hosts) for each in stale]
            root.use(members)
            for resident, plan in zip(stale, plans, strict=True):
                resident._move(plan)
                self._residents[resident] = members

    def _launch(self, workers: int) -> None:
        """Make up the number of launched workers, if this kind of pool can."""

    def report(self) -> Report:
        """Return the rounds, times and stragglers so far. Print it, or call its ``to_dict``."""
        return self._root.tally.report()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.workers} workers{', closed' * self._root.closed}>"

    def __copy__(self) -> "Pool":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Pool":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool, or anything that holds one, cannot leave its process")


class OwningPool(Pool):
    """A pool that users open and close themselves."""

    _finalizer: "weakref.finalize[Any, Any]"  # ends its workers

    def close(self) -> None:
        """Stop the workers, and raise any error of theirs that has not been raised."""
        self._finalizer()
        self._root.raise_last_error()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self._finalizer()
