"""What users see of a pool."""

import weakref
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from numpy.typing import ArrayLike

from codedla import _checks
from codedla.io.plurals import counted
from codedla.pools import settings
from codedla.pools.report import Report
from codedla.pools.root.members import Members
from codedla.pools.root.root import Root
from codedla.pools.root.runtime import RootRuntime

_Self = TypeVar("_Self")


class Pool:
    """Workers that keep blocks and answer rounds. `run` passes one to its function.

    Use this class in annotations. To make a pool, call `run`, `LocalPool` or `ServerlessPool`.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._runtime = RootRuntime(root)

    @property
    def workers(self) -> int:
        """The number of workers in use."""
        return len(self._root.members.in_use)

    def resize(self, workers: int) -> None:
        """Use so many of the launched workers from now on, and move all open drivers to them.

        Dead workers are left out, and so are those that stay silent for the grace time. So after
        one is lost, ``pool.resize(pool.workers - 1)`` restores full redundancy on the rest.
        If any driver cannot move, none does.

        Raises
        ------
        ValueError
            If there are not so many, or too few for a driver's ``stragglers``. Nothing changes.
        """
        workers = _checks.integer("workers", workers, 1)
        with self._runtime.setting_up():
            self._launch(workers)
            self._runtime.resize(workers)

    def _launch(self, workers: int) -> None:
        """Make up the number of launched workers, if this kind of pool can."""

    def report(self) -> Report:
        """Return the rounds, times and stragglers so far. Print it, or call its ``to_dict``."""
        return self._root.report()

    def __repr__(self) -> str:
        closed = ", closed" if self._root.closed else ""
        return f"<{type(self).__name__} of {counted(self.workers, 'worker')}{closed}>"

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
        self._shut()
        self._root.failures.raise_last()

    def _shut(self) -> None:
        with self._root.lock, self._root.shield:
            self._finalizer()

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
            self._shut()


def emulate(pool: Pool, seconds: ArrayLike) -> None:
    """Pace the workers from now on, for commands that learn their number only from the pool."""
    root = pool._root
    if root.link.route is None:
        raise ValueError("serverless workers cannot be paced")
    paces = settings.paces(seconds, pool.workers, root.members.launched)
    root.settings = root.settings._replace(emulate=paces)
    root.tally.emulated = True


def members(pool: Pool) -> Members:
    """For commands that describe a pool."""
    return pool._root.members
