"""Plain copies: the default for sparse data, which parity would fill in.

Decoding is exact and free. To do without any s workers takes s + 1 times the memory.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Code, Decoding
from codedla.codes.layout import Demand, Layout, striped
from codedla.codes.reed_solomon import ReedSolomon
from codedla.kernels.rows import Rows


class Repetition(Code):
    """Coded block i is a copy of data block ``i % k``. Integers keep their dtype.

    Parameters
    ----------
    n, k : int
        The number of coded blocks, and of data blocks.

    Examples
    --------
    >>> Repetition(4, 2).encode([5, 7])
    array([5, 7, 5, 7])
    >>> Repetition(4, 2).decodable([0, 2])
    False
    """

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        self._copy_of = np.arange(self.n) % self.k
        self._any_k = self.k in (1, self.n)

    def _dtype(self, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype if dtype.kind in "biu" else super()._dtype(name, dtype)

    def _parity(self, out: Rows, data: Rows) -> None:
        """There is none."""

    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        return None


def layout(demand: Demand) -> Layout:
    """Make each data piece a codeword, and spread a worker's copies over many others."""
    workers = demand.workers
    if demand.errors:
        return _voting_layout(demand)
    copies = max(demand.stragglers, demand.slow_nodes) + 1
    pieces = demand.pieces or demand.own * copies
    count = workers * (pieces // copies) or workers * pieces // copies
    holders = [[piece % workers] for piece in range(count)]  # as places on the ring
    load = np.bincount([chosen[0] for chosen in holders], minlength=workers)
    hosts = np.array(demand.hosts)[demand.ring]
    held = [[piece * copies for piece in range(place, count, workers)] for place in range(workers)]
    own = [len(listed) for listed in held]
    # Neighbours straggle together, so a worker's copies go all around the ring.
    strides = (t for t in range(1, workers + 1) if math.gcd(t, workers - 1) == 1)
    stride = min(strides, key=lambda t: abs(t - 0.38 * workers))
    for copy in range(1, copies):
        for piece in reversed(range(count)):  # a slow worker's last pieces are missed first
            chosen = holders[piece]
            if count < workers:
                place = (piece + copy * count) % workers
            else:
                step = (piece // workers * (copies - 1) + copy) * stride % (workers - 1)
                place = (piece + 1 + step) % workers
            barred = np.isin(hosts, hosts[chosen]) & (copy <= demand.slow_nodes)
            barred[chosen] = True
            if barred[place] or (demand.slow_nodes and load[place] > load[~barred].min()):
                place = int(np.argmin(np.where(barred, np.inf, load)))
            chosen.append(place)
            load[place] += 1
            held[place].append(piece * copies + copy)
    places = np.argsort(demand.ring)
    return Layout(Repetition(copies, 1), count, [held[p] for p in places], [own[p] for p in places])


def _voting_layout(demand: Demand) -> Layout:
    """Copies that outvote wrong ones: they are the Reed-Solomon code with k = 1."""
    length = next(
        length
        for length in range(1, demand.workers + 1)
        if length > demand.lost_in_window(length) + 2 * demand.errors
    )
    return striped(ReedSolomon(length, 1), demand)


def uncoded_layout(demand: Demand) -> Layout:
    return layout(dataclasses.replace(demand, own=1))
