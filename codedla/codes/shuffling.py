"""Lee and others' coded shuffling, with a greedy clique cover in place of their exact sets.

A packet is the XOR of some rows, each wanted by another worker and cached by all the rest of those.
The paper joins only rows whose sets of caches match exactly, which at 20 workers all but never
happens. A worker caches its batch, and a random part of what it cached before.
"""

from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.kernels import cliques


class Recipes(NamedTuple):
    """What some packets are made of: the members of one after those of another."""

    sizes: Array  # by packet
    rows: Array  # by member
    workers: Array  # who wants that row; a packet's first is its relay

    @property
    def starts(self) -> Array:
        return np.cumsum(self.sizes, dtype=np.int64) - self.sizes

    def select(self, chosen: Array) -> "Recipes":
        members = np.repeat(chosen, self.sizes)
        return Recipes(self.sizes[chosen], self.rows[members], self.workers[members])

    def involving(self, worker: int) -> Array:
        return np.logical_or.reduceat(self.workers == worker, self.starts)


class Epoch(NamedTuple):
    batches: list[Array]
    kept: list[Array]  # by worker: which of its cached rows stay, beside the batch
    recipes: Recipes


class Dealer:
    """Follows the workers' caches, as sorted row numbers, from epoch to epoch."""

    def __init__(self, rows: int, workers: int, capacity: int, seed: int | None) -> None:
        self._rows, self._capacity = rows, capacity
        self._random = np.random.default_rng(seed)
        self._index = np.min_scalar_type(rows)
        self.caches = [np.arange(rows, dtype=self._index)] * workers
        self.first_batches = self._partition()
        for worker, batch in enumerate(self.first_batches):
            self._update(worker, batch)

    def _partition(self) -> list[Array]:
        return np.array_split(
            self._random.permutation(self._rows).astype(self._index), len(self.caches)
        )

    def _update(self, worker: int, batch: Array) -> Array:
        cache, held = self.caches[worker], np.zeros(self._rows, bool)
        held[batch] = True
        kept = ~held[cache]
        others = np.flatnonzero(kept)
        surplus = len(others) + len(batch) - self._capacity
        kept[self._random.choice(others, surplus, replace=False, shuffle=False)] = False
        held[cache[kept]] = True
        self.caches[worker] = np.flatnonzero(held).astype(self._index)
        return kept

    def deal(self, coded: bool) -> Epoch:
        batches, count = self._partition(), len(self.caches)
        wanted_by = np.empty(self._rows, np.min_scalar_type(count))
        orders, sizes = [], []
        # A clique stays within a group, whose caches fit in the bits of one word.
        for group in np.array_split(np.arange(count), -(-count // cliques.MOST_WORKERS)):
            cached_by, wishes = np.zeros(self._rows, np.uint64), []
            for bit, worker in zip(
                np.uint64(1) << np.arange(len(group), dtype=np.uint64), group, strict=True
            ):
                cached_by[self.caches[worker]] |= bit
                wishes.append(batches[worker][cached_by[batches[worker]] & bit == 0])
                wanted_by[wishes[-1]] = worker
            order, counts = cliques.cover(wishes, cached_by if coded else 0 * cached_by)
            orders.append(order.astype(self._index))
            sizes.append(counts)
        rows = np.concatenate(orders)
        kept = [self._update(worker, batch) for worker, batch in enumerate(batches)]
        return Epoch(batches, kept, Recipes(np.concatenate(sizes), rows, wanted_by[rows]))


def xor_members(
    packets: Array, recipes: Recipes, source: Array, places: Array, used: Array
) -> None:
    """XOR ``source[places[m]]`` into its packet, for each member m that is ``used``."""
    starts = recipes.starts
    for turn in range(recipes.sizes.max(initial=0)):
        chosen = np.flatnonzero(recipes.sizes > turn)
        chosen = chosen[used[starts[chosen] + turn]]
        packets[chosen] ^= source[places[starts[chosen] + turn]]
