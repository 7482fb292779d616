"""Copies at every parent of a tree, after Reisizadeh and others' CodedReduce.

A worker keeps a share of the parts that it is asked for, and deals the rest to its children. Each
of those also has copies on s of that child's siblings, or on the parent if it has too few. So a
calm round is evenly shared, and a worker at depth d holds about (s + 1)**d shares.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from codedla.codes.gradient.code import cut


class Node(NamedTuple):
    parent: int | None  # none below the root
    children: list[int]
    holders: dict[int, tuple[int, ...]]  # by part: who sums it, and then who else can


class Tree:
    """The first ``fanout`` workers are the root's children, and are given these parts."""

    def __init__(self, workers: int, stragglers: int, parts: Sequence[list[int]]) -> None:
        self.fanout = len(parts)
        self._stragglers = stragglers
        self.nodes: dict[int, Node] = {}
        self._grow(None, range(workers), parts)

    def _grow(self, parent: int | None, workers: range, parts: Sequence[list[int]]) -> None:
        for worker, below, held in zip(workers, self._subtrees(workers), parts, strict=False):
            children = list(below[: self.fanout])
            sizes = [1, *(1 + len(each) for each in self._subtrees(below))]
            holders = self._deal(worker, children, sizes, held)
            self.nodes[worker] = Node(parent, children, holders)
            # A child's own parts come first, and so are dealt evenly by themselves.
            lists = [
                [p for p in held if holders[p][0] == c] + [p for p in held if c in holders[p][1:]]
                for c in children
            ]
            self._grow(worker, below, lists)

    def _subtrees(self, workers: range) -> list[range]:
        """Return the workers below each of the first."""
        return cut(workers[self.fanout :], self.fanout)[: len(workers)]

    def _deal(
        self, worker: int, children: list[int], sizes: list[int], parts: list[int]
    ) -> dict[int, tuple[int, ...]]:
        """Deal by the subtrees' sizes, and spread each child's copies over the rest."""
        turns = sorted(((t + 0.5) / size, i) for i, size in enumerate(sizes) for t in range(size))
        holders: dict[int, tuple[int, ...]] = {}
        dealt = Counter[int]()
        for part, (_, place) in zip(parts, itertools.cycle(turns), strict=False):
            if not place:
                holders[part] = (worker,)
                continue
            others = children[place:] + children[: place - 1]
            copies = [*others, worker]
            if len(others) >= self._stragglers:
                copies = [others[(dealt[place] + i) % len(others)] for i in range(self._stragglers)]
            holders[part] = (children[place - 1], *copies)
            dealt[place] += 1
        return holders

    def held(self, worker: int) -> list[int]:
        """Return the parts that a worker may have to compute itself."""
        return [part for part, holders in self.nodes[worker].holders.items() if worker in holders]

    def survives(self, dead: Collection[int]) -> bool:
        def too_many(workers: Sequence[int]) -> bool:
            lost = sum(w in dead or too_many(self.nodes[w].children) for w in workers)
            return lost > self._stragglers

        return not too_many(range(self.fanout))
