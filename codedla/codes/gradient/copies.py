"""Streamed copies: the default for sums.

A worker sends the sum of its own chunks as one piece. Only if that piece is late do the holders of
copies compute its chunks, one by one. Nothing is multiplied, and the order of the additions is
fixed, so the result has the same bits whoever answered, except in a tree. It takes s + 1 times the
memory.
"""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from codedla._checks import Array
from codedla.codes import repetition
from codedla.codes.gradient.code import Combination, Duties, GradientCode, cut
from codedla.codes.layout import Demand

MOST_OWN = 8
_TAIL_CUTS = 8, 4  # of a share's last chunk, and of the one before


class Copies(GradientCode):
    """Piece ``first + w`` is all that worker w owns, and ``first + n + c`` is chunk c alone.

    The sum is that of ``groups`` of chunks, which are at first what the workers own. After a move,
    a worker owns only the start of its group, and has ``adopted`` some chunks that it sends alone.
    """

    def __init__(
        self,
        chunks: list[range],
        owned: list[list[int]],
        copied: list[list[int]],
        first: int = 0,
        groups: list[list[int]] | None = None,
        adopted: list[list[int]] | None = None,
    ) -> None:
        self.chunks = chunks
        self.groups = [[chunk for chunk in group if chunks[chunk]] for group in groups or owned]
        self.duties = []
        self._singles: dict[int, list[int]] = {}  # by the piece that they add up to
        self._whole: dict[int, int] = {}  # the reverse
        single = first + len(owned)
        for worker, (own, extra) in enumerate(zip(owned, copied, strict=True)):
            whole, pieces = first + worker, {}
            if own := [chunk for chunk in own if chunks[chunk]]:
                self._singles[whole] = [single + chunk for chunk in own]
                self._whole.update(dict.fromkeys(self._singles[whole], whole))
                pieces[whole] = dict.fromkeys(own, 1.0)
            for chunk in adopted[worker] if adopted else ():
                pieces[single + chunk] = {chunk: 1.0}
            copies = {single + chunk: {chunk: 1.0} for chunk in extra if chunks[chunk]}
            self.duties.append(Duties(pieces, copies))
        self._terms = [[single + chunk for chunk in group] for group in self.groups if group]

    def combine(self, heard: Collection[int]) -> Combination | None:
        if len(heard) < len(self._terms):
            return None
        terms = []
        for pieces in self._terms:
            if (whole := self._whole.get(pieces[0], -1)) in heard:
                pieces = [whole, *pieces[len(self._singles[whole]) :]]
            if not all(piece in heard for piece in pieces):
                return None
            terms.append(dict.fromkeys(pieces, 1.0))
        return Combination(terms)

    def finish(self, arrivals: Array) -> Array:
        if not self._singles:
            return np.zeros(len(arrivals))
        wholes, lists = list(self._singles), list(self._singles.values())
        starts = np.cumsum([0, *map(len, lists[:-1])])
        copied = np.maximum.reduceat(arrivals[:, np.concatenate(lists)], starts, axis=1)
        return np.minimum(arrivals[:, wholes], copied).max(axis=1)

    def superseded_by(self, piece: int) -> int:
        return self._whole[piece]

    def wanted(self, worker: int, heard: Collection[int], asked: dict[int, int]) -> list[int]:
        extra = self.duties[worker].extra
        wanted = [piece for piece in extra if piece not in heard]
        wanted = [piece for piece in wanted if self._whole.get(piece, -1) not in heard]
        # What the others would reach last comes first.
        wanted.sort(key=lambda piece: asked.get(piece, math.inf), reverse=True)
        for place, piece in enumerate(wanted):
            asked[piece] = min(place, asked.get(piece, place))
        return wanted


def placement(demand: Demand, parts: range) -> tuple[list[range], list[list[int]], list[list[int]]]:
    """Return chunks, and by worker those that it owns and those that it holds copies of."""
    own = max(1, min(MOST_OWN, -(-len(parts) // demand.workers)))
    layout = repetition.layout(dataclasses.replace(demand, own=own))
    held = [[piece // layout.code.n for piece in pieces] for pieces in layout.held]
    chunks = [range(0)] * layout.codewords
    for listed, share in zip(held, cut(parts, demand.workers), strict=True):
        for chunk, run in zip(listed[:own], cut(share, own), strict=True):
            chunks[chunk] = run
    return chunks, [listed[:own] for listed in held], [listed[own:] for listed in held]


def streamed(demand: Demand, parts: int) -> GradientCode:
    return Copies(*placement(demand, range(parts)))


def movable(demand: Demand, parts: int) -> Copies:
    """Like `streamed`, with the end of each share cut finely enough to balance workers' speeds."""
    chunks, owned, copied = placement(demand, range(parts))
    cuts = {c: n for own in owned for c, n in zip(reversed(own), _TAIL_CUTS, strict=False)}
    finer: list[range] = []
    numbers = []
    for chunk, run in enumerate(chunks):
        runs = cut(run, max(1, min(len(run), cuts.get(chunk, 1))))
        numbers.append(range(len(finer), len(finer) + len(runs)))
        finer += runs

    def renumbered(lists: list[list[int]]) -> list[list[int]]:
        return [[number for chunk in each for number in numbers[chunk]] for each in lists]

    return Copies(finer, renumbered(owned), renumbered(copied))
