"""A dense matrix's row norms and checksum, from one pass over its memory.

Together they also show whether the matrix has changed since, which so costs a set-up nothing.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.checksum import Checksum, row_weights
from codedla.drivers.operands import row_norms
from codedla.drivers.operands.operand import Operand

_STRIP_BYTES = 2**22  # which are still in cache for their second reading


class Survey(NamedTuple):
    logs: Array
    checksum: Checksum

    def fingerprint(self) -> Callable[[Operand], bool] | None:
        """Return a test for the same matrix; or None if the checksum leaves out some rows.

        It misses only changes that are lost in the rounding of both their row and their column.
        """
        if not self.checksum.weights.all():
            return None
        digest = self.digest()
        return lambda A: of(A).digest() == digest

    def digest(self) -> bytes:
        digest = hashlib.sha1(self.logs.data, usedforsecurity=False)
        digest.update(self.checksum.combination.data)
        return digest.digest()


def of(A: Operand) -> Survey:
    """A row that is not finite has NaN as its log, and spoils the checksum."""
    rows, columns = A.shape
    logs, weights = np.empty(rows), np.empty(rows)
    combination = np.zeros(columns, np.promote_types(A.dtype, np.float64))
    height = _STRIP_BYTES // max(1, columns * A.dtype.itemsize)
    by_strip = height > 0 and abs(A.values.strides[0]) >= abs(A.values.strides[1])
    height = height if by_strip else max(1, rows)
    for top in range(0, rows, height):
        span = slice(top, min(top + height, rows))
        strip = Operand(A.tile(span, slice(None))) if by_strip else A
        logs[span] = row_norms.log_norms(strip)
        exponents = row_norms.exponents(np.where(np.isnan(logs[span]), 0, logs[span]))[0]
        weights[span] = row_weights(exponents, A.dtype, np.arange(span.start, span.stop))
        with np.errstate(all="ignore"):
            combination += strip.combine_rows(weights[span])
    return Survey(logs, Checksum(weights, combination, A.dtype))
