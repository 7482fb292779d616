"""What all gradient codes share.

The parts of a sum are cut into *chunks*, which are what workers hold. A *piece* is one reply: a
weighted sum of some chunks.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from codedla._checks import Array

Weights: TypeAlias = dict[int, float]


class Duties(NamedTuple):
    """One worker's pieces, each as weights by chunk."""

    own: dict[int, Weights]  # in working order
    extra: dict[int, Weights]  # computed only on request

    def chunks(self) -> list[int]:
        return list(dict.fromkeys(itertools.chain(*self.own.values(), *self.extra.values())))


@dataclass(frozen=True)
class Combination:
    """The sum of ``terms``, each of them a sum of pieces by weight, in this order."""

    terms: list[Weights]
    noise: float = 0.0  # the error that coding adds, over the sum of the chunks' magnitudes
    sampled: int = 0  # if it is an estimate: how many like terms the true sum has


class GradientCode(ABC):
    chunks: list[range]  # each one's parts
    duties: list[Duties]  # by worker
    # Takes over, on the same chunks, when a combination would be inaccurate.
    fallback: "GradientCode | None" = None

    @abstractmethod
    def combine(self, heard: Collection[int]) -> Combination | None:
        """Return how to get the sum from the pieces ``heard``, listed as they arrived."""

    @abstractmethod
    def finish(self, arrivals: Array) -> Array:
        """Return when `combine` first succeeds, for each row of the pieces' arrival times."""

    def superseded_by(self, piece: int) -> int:
        """Return the own piece whose arrival makes an extra one needless."""
        raise KeyError(piece)

    def wanted(self, worker: int, heard: Collection[int], asked: dict[int, int]) -> list[int]:
        """Return the extra pieces that a worker should compute, in order.

        ``asked`` keeps each piece's earliest place in anyone's order.
        """
        return []

    @property
    def parts(self) -> int:
        return sum(map(len, self.chunks))

    def cost(self, weights: Weights) -> float:
        """Return the work of a piece, in shares of 1/n of the job."""
        return sum(len(self.chunks[chunk]) for chunk in weights) * len(self.duties) / self.parts

    @property
    def rate(self) -> float:
        held = sum(len(self.chunks[chunk]) for each in self.duties for chunk in each.chunks())
        return self.parts / held


def cut(parts: range, count: int) -> list[range]:
    """Cut ``parts`` into runs whose lengths differ by one at most, the long ones spread out."""
    edges = [-(-len(parts) * index // count) for index in range(count + 1)]
    return [parts[start:stop] for start, stop in itertools.pairwise(edges)]
