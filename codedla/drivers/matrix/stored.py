"""All that `CodedMatrix` asks of the matrix that its workers hold.

A subclass need only store and multiply. The defaults read entries by products with columns of the
identity, at about n products' work, and change nothing in place.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.operations import Sketch
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Coding

_ENTRIES = 2**22  # of a block of vectors, or of its product

Progress: TypeAlias = Callable[[float], object]


class Stored(ABC):
    """An ``index`` is a 1-D array of row numbers: rising, distinct and not negative."""

    rows: int
    columns: int
    version = 0  # rises as an edit begins to change anything, after which a failure is for good
    follows_shares = False  # whether each worker's plain work is in proportion to `Demand.shares`

    @abstractmethod
    def store(self, A: Any, progress: Progress) -> Coding:
        """Send the workers their pieces."""

    @abstractmethod
    def multiply(self, x: Array) -> Array:
        """Return ``A @ x`` for a 2-D x."""

    def multiply_carefully(self, x: Array) -> Array:
        """Likewise for doubles, but wait for spare pieces if they would lessen the rounding."""
        return self.multiply(x)

    def sketch(self, sketch: Sketch) -> Array | None:
        """Return ``A @ sketch.matrix`` in double precision; or None if the workers cannot."""
        return None

    def normal(self, x: Array) -> Array | None:
        """Return ``A^H (A x)`` in one round, for a 2-D x of doubles; or None if that cannot be."""
        return None

    def gram(self) -> Array | None:
        """Return ``A^H A`` in one round, in double precision; or None if that cannot be."""
        return None

    def watch(self, A: Operand) -> Callable[[Operand], bool]:
        """Return a test of whether a dense matrix is still A, from which this was just made."""
        checksum = A.checksum()
        return lambda later: later.checksum() == checksum

    def transposed(self) -> "Stored":
        """Return the transpose's product, if the same pieces give it: see `sources.Choice`."""
        raise NotImplementedError

    def read_rows(self, index: Array) -> Any:
        """Return these rows, as a new array or a new canonical CSR array."""
        return np.hstack([block[index] for _, block in self._columns(self.columns)])

    def diagonal(self) -> Array:
        """Return the main diagonal. The matrix has some entries."""
        blocks = self._columns(min(self.rows, self.columns))
        return np.concatenate([block.diagonal(-left).copy() for left, block in blocks])

    def write_rows(self, index: Array, rows: Operand, logs: Array) -> bool:
        """Replace or add rows in place; or return False, and the driver sets the matrix up again.

        The rows are finite, of the matrix's dtype and width, and dense or sparse. ``logs``
        are their `row_norms.log_norms`. Either all of ``index`` are under ``self.rows``, or they
        are the next so many numbers. After an edit, the driver relies on `read_rows`.
        """
        return False

    def _columns(self, count: int) -> Iterator[tuple[int, Array]]:
        """Yield the first so many columns in blocks, each after the number of its first."""
        width = max(1, _ENTRIES // max(self.rows, self.columns))
        for left in range(0, count, width):
            identity = np.eye(self.columns, min(width, count - left), -left, np.int64)
            yield left, self.multiply(identity)
