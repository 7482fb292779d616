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

_STRIP_BYTES = 2**20  # which are still in cache for their second reading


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

        def same(A: Operand) -> bool:
            try:
                return of(A).digest() == digest
            except ValueError:  # it is no longer finite
                return False

        return same

    def digest(self) -> bytes:
        digest = hashlib.sha1(self.logs.data, usedforsecurity=False)
        digest.update(self.checksum.combination.data)
        return digest.digest()


def of(A: Operand) -> Survey:
    """Raise unless A is finite."""
    strips = _by_strip(A)
    logs = row_norms.log_norms(A, None if strips is None else strips.squares)
    weights = row_weights(row_norms.exponents(logs)[0], A.dtype)
    if strips is not None and (strips.weights == weights)[logs > -np.inf].all():
        return Survey(logs, Checksum(weights, strips.combination, A.dtype))
    return Survey(logs, Checksum(weights, A.combine_rows(weights), A.dtype))


class _Strips(NamedTuple):
    squares: Array
    weights: Array  # which are right but for rows near the ends of the range
    combination: Array


def _by_strip(A: Operand) -> _Strips | None:
    """Return None unless some whole rows lie together in little memory."""
    rows, columns = A.shape
    height = _STRIP_BYTES // max(1, columns * A.dtype.itemsize)
    if not height or abs(A.values.strides[0]) < abs(A.values.strides[1]):
        return None
    squares = np.empty(rows)
    weights = row_weights(np.zeros(rows, np.int16), A.dtype)
    combination = np.zeros(columns, np.promote_types(A.dtype, np.float64))
    with np.errstate(all="ignore"):
        for top in range(0, rows, height):
            span = slice(top, top + height)
            strip = A.tile(span, slice(None))
            squares[span] = row_norms.squares(A.dtype, strip)
            norms = np.where(squares[span] > 0, np.sqrt(squares[span]), 1)
            weights[span] *= np.exp2(-1 - np.floor(np.log2(norms)))
            combination += weights[span] @ strip
    return _Strips(squares, weights, combination)
