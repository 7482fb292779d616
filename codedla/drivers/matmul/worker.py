"""A worker's side of `matmul`."""

from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.worker import dense_product
from codedla.pools.work import Step, Work

_STEP = 2**29  # multiply-adds between looks for the end of the round
_LEAST_ROWS = 256


class Factors(NamedTuple):
    """A block for one round. A worker that is left over gets none."""

    left: Array | None
    right: Array | None
    cost: float

    def own(self, request: object) -> Work:
        if self.left is None or self.right is None:
            return
        rows, parts = max(_LEAST_ROWS, _STEP // self.right.size), []
        for top in range(0, len(self.left), rows):
            parts.append(dense_product(self.left[top : top + rows], self.right))
            yield None
        yield Step(0, parts[0] if len(parts) == 1 else np.concatenate(parts), self.cost, True)
