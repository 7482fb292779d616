"""What keeps a block on the workers until it is closed or forgotten."""

import weakref
from typing import TypeVar

from codedla.pools.pool import Pool

_Self = TypeVar("_Self")


class Resident:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._key = pool, pool._root.new_serial()
        self._finalizer = weakref.finalize(self, pool._root.abandon, self._key)

    def close(self) -> None:
        """Free the workers' memory. Dropping the last reference frees it too."""
        if self._finalizer.detach():
            self._pool._root.drop(self._key)

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise ValueError(f"the {type(self).__name__} is closed")

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
