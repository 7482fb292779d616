"""What users see of a pool."""

from typing import Any, NoReturn

from codedla.pools.report import Report
from codedla.pools.root import Root
from codedla.pools.rounds import Rounds


class Pool:
    """Workers that keep blocks and answer rounds. `run` passes one to its function.

    Drivers use ``_root`` to store blocks and ``_rounds`` to run rounds.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._rounds = Rounds(root)

    @staticmethod
    def _checked(pool: object) -> "Pool":
        if not isinstance(pool, Pool):
            raise TypeError(f"the first argument must be a pool, not {type(pool).__name__}")
        return pool

    @property
    def _hosts(self) -> list[str]:
        return [worker.host for worker in self._root.tally.workers]

    @property
    def workers(self) -> int:
        """The number of workers in use."""
        return self._root.settings.workers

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
