"""Which worker holds which coded piece, and in what order it works on them.

A job is cut into data pieces, which form one or more codewords of the same code. Piece
``c * code.n + i`` is block i of codeword c, and data piece ``c * code.k + i`` is its data block i.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Code


@dataclass(frozen=True)
class Demand:
    """What a layout must tolerate, and how finely to cut it."""

    hosts: tuple[int, ...]  # each worker's host, numbered from 0
    stragglers: int
    slow_nodes: int = 0
    errors: int = 0
    privacy: int = 0  # how many workers together must learn nothing
    pieces: int | None = None  # all of a worker's pieces, if the user chose
    own: int = 1  # otherwise, how many of them to aim for as its own share
    gain: float = math.inf  # the most that decoding may amplify rounding
    shares: tuple[float, ...] | None = None  # of the plain work, if unequal; their mean is 1

    @property
    def workers(self) -> int:
        return len(self.hosts)

    @property
    def tolerance(self) -> tuple[int, int, int]:
        return self.stragglers, self.slow_nodes, self.errors

    def tolerates(self, workers: Collection[int]) -> bool:
        hosts = {self.hosts[worker] for worker in workers}
        return len(workers) <= self.stragglers or len(hosts) <= self.slow_nodes

    def lost_among(self, workers: Iterable[int]) -> int:
        """Return the most of these workers that may be silent together."""
        if not self.slow_nodes:
            return self.stragglers
        largest = Counter(self.hosts[worker] for worker in workers).most_common(self.slow_nodes)
        return max(self.stragglers, sum(count for _, count in largest))

    def lost_in_window(self, length: int) -> int:
        """Return the most that may be silent among any ``length`` neighbours on the ring."""
        starts = range(self.workers if self.slow_nodes else 1)
        return max(self.lost_among(np.roll(self.ring, -start)[:length]) for start in starts)

    @cached_property
    def lost(self) -> int:
        return self.lost_among(range(self.workers))

    @cached_property
    def ring(self) -> Array:
        """The workers in a circle, each host's spread evenly around it if hosts may be slow."""
        hosts, turn = np.array(self.hosts), np.zeros(self.workers)
        if self.slow_nodes:
            for host in set(self.hosts):
                count = self.hosts.count(host)
                turn[hosts == host] = (np.arange(count) + 0.5) / count
        return np.argsort(turn, kind="stable")


@dataclass(frozen=True)
class Layout:
    code: Code
    codewords: int
    held: list[list[int]]  # each worker's pieces, in working order
    own: list[int]  # how many of them are its own share; together those suffice

    @property
    def data_pieces(self) -> int:
        return self.codewords * self.code.k

    @property
    def rate(self) -> float:
        return self.code.k / self.code.n

    @property
    def piece_cost(self) -> float:
        """The work of one piece, in shares of 1/n of the job."""
        return len(self.held) / self.data_pieces

    def copy_of(self, piece: int) -> int | None:
        """Return the data piece that ``piece`` is a plain copy of, if any."""
        codeword, index = divmod(piece, self.code.n)
        place = int(self.code._copy_of[index])
        return None if place < 0 else codeword * self.code.k + place


def dealt(code: Code, workers: int, order: Array | None = None) -> Layout:
    """Deal out one codeword. The first k blocks of ``order`` must suffice to decode."""
    blocks = list(range(code.n)) if order is None else order.tolist()
    held = [blocks[worker::workers] for worker in range(workers)]
    return Layout(code, 1, held, [len(range(w, code.k, workers)) for w in range(workers)])


def striped(code: Code, demand: Demand) -> Layout:
    """Lay out short codewords, each on neighbours of the ring, with the parity rotating."""
    workers, needed = demand.workers, code.k + 2 * demand.errors

    def count(pieces: int) -> int:
        return max(1, pieces * workers // code.n)

    def imbalance(pieces: int) -> float:
        own = count(pieces) * needed / workers
        return math.ceil(own) / own

    codewords = count(demand.pieces or min(range(max(2, demand.own), 17), key=imbalance))
    held: list[list[int]] = [[] for _ in range(workers)]
    own = [0] * workers
    for index, codeword in itertools.product(range(code.n), range(codewords)):
        # Own pieces tile the ring. Moving on by one after each full tiling evens out the rest.
        start = codeword * needed + codeword * needed // math.lcm(workers, needed)
        worker = demand.ring[(start + index) % workers]
        held[worker].append(codeword * code.n + index)
        own[worker] += index < needed
    return Layout(code, codewords, held, own)


def fitted(name: str, demand: Demand, build: Callable[[int, int], Layout | None]) -> Layout:
    """Return the single codeword of highest rate that ``build(n, k)`` accepts."""
    workers = demand.workers
    for pieces, k in _sizes(demand):
        layout = build(workers * pieces, k)
        if layout is not None:
            return layout
    raise ValueError(
        f"code={name!r} cannot do without {demand.lost} of {workers} workers"
        + (f" with pieces={demand.pieces}" if demand.pieces else "")
        + "; use more pieces, fewer stragglers or code='mds'"
    )


def _sizes(demand: Demand) -> Iterator[tuple[int, int]]:
    """Yield (pieces a worker, k) by falling rate, with k a multiple of the workers if it can."""
    workers, left = demand.workers, demand.workers - demand.lost
    if demand.pieces:
        k = left * demand.pieces
        while k:
            if k > workers and demand.pieces > 1:
                k -= k % workers
            yield demand.pieces, k
            k -= 1 + k // 32
        return
    k = workers * demand.own
    pieces = least = math.ceil(k / left)
    while pieces <= 16 * least + 2:
        yield pieces, k
        pieces += 1 + pieces // 16
