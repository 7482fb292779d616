"""The systematic Gaussian code: the default for dense data.

Any k blocks determine the data, and the conditioning stays good at every size. Exactly k blocks
are now and then ill-conditioned; with two more that all but never happens. Decoding solves for
the m missing blocks alone, at a cost of m^2 k to plan and m k for each number in a block.
"""

import itertools
import math
from functools import cached_property, partial

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes.accuracy import dense_gain
from codedla.codes.code import Decoding, DenseCode
from codedla.codes.layout import Demand, Layout, dealt, fitted
from codedla.kernels.rows import combine

_SMALL = 1000  # erasure patterns
_DRAWS = 32


class RandomMDS(DenseCode):
    """A systematic code whose n - k parity blocks are random combinations of the data.

    Parameters
    ----------
    n, k : int
        The number of coded blocks, and of data blocks. k (n - k) may be at most 2**27.
    seed : int
        Chooses the combinations.

    Examples
    --------
    >>> code = RandomMDS(4, 2)
    >>> coded = code.encode([[1.0, 2.0], [3.0, 4.0]])
    >>> code.decode({1: coded[1], 3: coded[3]}).round(9)
    array([[1., 2.],
           [3., 4.]])
    """

    def __init__(self, n: int, k: int, *, seed: int = 0) -> None:
        super().__init__(n, k)
        self._seed = _checks.integer("seed", seed, 0, 2**32 - 1)

    @cached_property
    def _weights(self) -> Array:  # type: ignore[override]
        random = np.random.RandomState(self._seed)
        small = 1 < self.k < self.n <= 32 and math.comb(self.n, self.k) <= _SMALL
        draws = random.standard_normal((_DRAWS if small else 1, self.n - self.k, self.k))
        draws /= np.linalg.norm(draws, axis=-1, keepdims=True)
        # A small code can afford to look at every pattern, and to keep the best of some draws.
        return draws[np.argmin(_worst_inverse(draws)) if small else 0]

    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        copies = self.k - len(wanted)
        parity = self._weights[known[copies:] - self.k]
        q, r = np.linalg.qr(parity[:, wanted])
        try:
            inverse = np.linalg.solve(r, q.T)
        except np.linalg.LinAlgError:
            return None
        weights = np.hstack([-inverse @ parity[:, known[:copies]], inverse])
        return Decoding(wanted, known, partial(combine, weights), dense_gain(weights))


def _worst_inverse(draws: Array) -> Array:
    """Return, for each draw, the largest entry of the inverse of any square submatrix."""
    _, height, width = draws.shape
    worst = np.zeros(len(draws))
    for size in range(1, min(height, width) + 1):
        rows = np.array(list(itertools.combinations(range(height), size)))
        columns = np.array(list(itertools.combinations(range(width), size)))
        inverses = np.linalg.inv(draws[:, rows[:, None, :, None], columns[None, :, None, :]])
        worst = np.maximum(worst, np.abs(inverses).reshape(len(draws), -1).max(axis=1))
    return worst


def spares(demand: Demand) -> int:
    """Return how many blocks beyond k must outlast the stragglers."""
    return 2 if demand.lost and demand.pieces != 1 else 0


def layout(demand: Demand) -> Layout:
    def build(n: int, k: int) -> Layout | None:
        left = n // demand.workers * (demand.workers - demand.lost)
        return (
            dealt(RandomMDS(n, k), demand.workers) if k == 1 or left >= k + spares(demand) else None
        )

    return fitted("mds", demand, build)
