"""Coded MapReduce (Li, Maddah-Ali and Avestimehr): who maps what, and the packets that this buys.

The parts are dealt to *batches*, each held by r workers, so any r - 1 workers can be spared. In a
*group* of r + 1 workers, each lacks the batch that the other r hold. Each member sends one packet:
the XOR of a segment for each of the others, who cancel all but their own. So a group sends about
1/r of the bytes that its members lack, provided that one send reaches r receivers.

There are C(n, r + 1) groups among n workers. To bound that, many workers are cut into *cells*, and
batches and groups stay within a cell. What goes between cells is not coded.
"""

import heapq
import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np

from codedla._checks import Array

MOST_GROUPS = 128  # that one worker is in
_MOST_BATCHES = 256  # of one cell


class Placement:
    def __init__(self, workers: int, copies: int, parts: int) -> None:
        self.workers, self.copies = workers, copies
        cells = _cells(workers, copies)
        turns = [itertools.cycle(_subsets(cell, copies)) for cell in cells]
        loads = [(1 / len(cell), number) for number, cell in enumerate(cells)]
        heapq.heapify(loads)
        batches: dict[tuple[int, ...], list[int]] = {}
        for part in range(parts):
            load, number = loads[0]
            heapq.heapreplace(loads, (load + 1 / len(cells[number]), number))
            batches.setdefault(next(turns[number]), []).append(part)
        self.holders = list(batches)  # by batch
        self.parts = list(batches.values())
        self._coded_cell = {w: cell for cell in cells if _is_coded(len(cell), copies) for w in cell}

    def covered_by(self, workers: Collection[int]) -> bool:
        return all(any(w in workers for w in holders) for holders in self.holders)

    def tolerates(self, workers: Collection[int]) -> bool:
        return self.covered_by(set(range(self.workers)).difference(workers))

    def group(self, batch: int, receiver: int) -> tuple[int, ...] | None:
        """Return the group in which a worker that lacks a batch can be sent it, if there is one."""
        holders = self.holders[batch]
        if holders[0] not in self._coded_cell.get(receiver, ()):
            return None
        return tuple(sorted((*holders, receiver)))


def _is_coded(size: int, copies: int) -> bool:
    few = math.comb(size - 1, copies) <= MOST_GROUPS and math.comb(size, copies) <= _MOST_BATCHES
    return few and 1 < copies < size


def _cells(workers: int, copies: int) -> list[range]:
    """Return as few as may be. Neighbours often share a host, so they go to different cells."""
    largest = copies + 1
    while _is_coded(largest + 1, copies) and largest < workers:
        largest += 1
    count = min(math.ceil(workers / largest), workers // copies)
    return [range(first, workers, count) for first in range(count)]


def _subsets(cell: range, copies: int) -> list[tuple[int, ...]]:
    """Return a cell's sets of holders, in an order that loads its workers evenly at each step."""
    if _is_coded(len(cell), copies):
        left = list(itertools.combinations(cell, copies))
    else:
        ring = [*cell, *cell]
        left = sorted({tuple(sorted(ring[i : i + copies])) for i in range(len(cell))})
    loads = dict.fromkeys(cell, 0)
    ordered = []
    while left:
        lightest = min(left, key=lambda holders: sum(loads[w] for w in holders))
        left.remove(lightest)
        ordered.append(lightest)
        for worker in lightest:
            loads[worker] += 1
    return ordered


class Packets:
    """One group's packets, given how many bytes each member lacks.

    Together they are as long as the larger of the mean bound, sum / r, and the longest value. No
    shorter packets would do, so uneven values cost padding only if one exceeds that mean bound.
    """

    def __init__(self, sizes: dict[int, int]) -> None:
        self.sizes = sizes
        left = total = max(-(-sum(sizes.values()) // (len(sizes) - 1)), *sizes.values())
        self.lengths: dict[int, int] = {}  # by sender
        for member, size in sizes.items():  # the others' packets must hold all that it lacks
            self.lengths[member] = min(total - size, left)
            left -= self.lengths[member]

    def segments(self, receiver: int) -> Iterator[tuple[int, slice]]:
        """Yield the senders that carry some of a member's value, and which bytes."""
        start = 0
        for sender, length in self.lengths.items():
            stop = min(start + length, self.sizes[receiver])
            if sender != receiver and stop > start:
                yield sender, slice(start, stop)
                start = stop

    def encode(self, sender: int, values: dict[int, Array]) -> Array:
        """Return a packet, from the bytes that the other members lack."""
        packet = np.zeros(self.lengths[sender], np.uint8)
        self._add(packet, sender, values)
        return packet

    def decode(self, receiver: int, packets: dict[int, Array], values: dict[int, Array]) -> Array:
        """Return the bytes that a member lacks. A packet may be cut to its segment's length."""
        value = np.empty(self.sizes[receiver], np.uint8)
        for sender, segment in self.segments(receiver):
            value[segment] = packets[sender][: segment.stop - segment.start]
            self._add(value[segment], sender, values)
        return value

    def _add(self, packet: Array, sender: int, values: dict[int, Array]) -> None:
        for member, value in values.items():
            if (segment := dict(self.segments(member)).get(sender)) is not None:
                term = value[segment][: len(packet)]
                packet[: len(term)] ^= term
