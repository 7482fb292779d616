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


class Copies(GradientCode):
    """Piece ``first + w`` is all that worker w owns, and ``first + n + c`` is chunk c alone."""

    def __init__(
        self, chunks: list[range], owned: list[list[int]], copied: list[list[int]], first: int = 0
    ) -> None:
        self.chunks = chunks
        self.duties = []
        self._singles: dict[int, list[int]] = {}  # by the piece that they add up to
        self._whole: dict[int, int] = {}  # the reverse
        single = first + len(owned)
        for whole, (own, extra) in enumerate(zip(owned, copied, strict=True), first):
            own = [chunk for chunk in own if chunks[chunk]]
            if own:
                self._singles[whole] = [single + chunk for chunk in own]
                self._whole.update(dict.fromkeys(self._singles[whole], whole))
            self.duties.append(
                Duties(
                    {whole: dict.fromkeys(own, 1.0)} if own else {},
                    {single + chunk: {chunk: 1.0} for chunk in extra if chunks[chunk]},
                )
            )

    def combine(self, heard: Collection[int]) -> Combination | None:
        if len(heard) < len(self._singles):
            return None
        terms = []
        for whole, singles in self._singles.items():
            if whole in heard:
                terms.append({whole: 1.0})
            elif all(piece in heard for piece in singles):
                terms.append(dict.fromkeys(singles, 1.0))
            else:
                return None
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
        wanted = [piece for piece in extra if not (piece in heard or self._whole[piece] in heard)]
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
