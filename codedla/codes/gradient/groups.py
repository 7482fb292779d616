"""Groups of workers that each send the sum of the same chunk.

With s + 1 workers a group, this is Tandon and others' fractional repetition: exact, at s + 1 times
the work. Smaller groups do less work and may be missed, which makes the result an estimate.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection

import numpy as np

from codedla._checks import Array
from codedla.codes.gradient.code import Combination, Duties, GradientCode, cut
from codedla.codes.layout import Demand


class Groups(GradientCode):
    """Piece w is worker w's. The round ends with all groups heard, or n - s workers."""

    def __init__(self, demand: Demand, parts: int, size: int, unbiased: bool = False) -> None:
        n = demand.workers
        self._count = max(1, min(n // size, parts))
        self._needed = n - demand.lost
        self.chunks = cut(range(parts), self._count)
        # Neighbouring ranks straggle together, so they go to different groups.
        self.duties = [Duties({w: {w % self._count: 1.0}}, {}) for w in range(n)]
        members = Counter(w % self._count for w in range(n))
        missed = [
            math.comb(n - members[group], self._needed) / math.comb(n, self._needed)
            for group in range(self._count)
        ]
        self._weights = [1 / (1 - chance) if unbiased else 1.0 for chance in missed]
        self._exact = not any(missed)

    def combine(self, heard: Collection[int]) -> Combination | None:
        firsts = {w % self._count: w for w in itertools.islice(heard, self._needed)}
        if len(firsts) < self._count and len(heard) < self._needed:
            return None
        terms = [{worker: self._weights[group]} for group, worker in sorted(firsts.items())]
        return Combination(terms, sampled=0 if self._exact else self._count)

    def finish(self, arrivals: Array) -> Array:
        arrivals = arrivals[:, : len(self.duties)]
        firsts = [arrivals[:, group :: self._count].min(axis=1) for group in range(self._count)]
        return np.minimum(np.max(firsts, axis=0), np.sort(arrivals)[:, self._needed - 1])


def fractional(demand: Demand, parts: int) -> GradientCode:
    if demand.workers % (demand.lost + 1):
        raise ValueError(
            f"code='fractional' needs groups of {demand.lost + 1}, one more than may be silent, "
            f"to divide the {demand.workers} workers; code='cyclic' takes any count"
        )
    return Groups(demand, parts, demand.lost + 1)


def approximate(demand: Demand, parts: int) -> GradientCode:
    """Pairs, each weighted by its chance of being heard (Charles, Papailiopoulos, Ellenberg)."""
    return Groups(demand, parts, 2 if demand.lost else 1, unbiased=True)


def ignore(demand: Demand, parts: int) -> GradientCode:
    return Groups(demand, parts, 1)
