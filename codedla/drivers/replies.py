"""The pieces that have arrived in one round, and whether they are enough."""

import functools
import math
from typing import Any

from codedla._checks import Array
from codedla.codes.code import Plan, sorted_indices
from codedla.codes.layout import Demand, Layout

_PLANS = 64  # the same workers tend to be late again


class Decoder:
    """What the rounds on one layout share."""

    def __init__(self, layout: Layout, demand: Demand) -> None:
        self.layout = layout
        self.needed = layout.code.k + 2 * demand.errors
        self.guaranteed = demand.workers - demand.lost
        code = layout.code
        self.copy_of: list[int] = code._copy_of.tolist()
        self.plan = functools.lru_cache(_PLANS)(lambda known: code._plan(sorted_indices(known)))
        # By codeword: the pieces in someone's own share, as (index, worker, place in its order).
        self.own: list[list[tuple[int, int, int]]] = [[] for _ in range(layout.codewords)]
        for worker, held in enumerate(layout.held):
            for place, piece in enumerate(held[: layout.own[worker]]):
                codeword, index = divmod(piece, code.n)
                self.own[codeword].append((index, worker, place))


class Replies:
    """A round's collector. It wants a plan within the gain ``limit`` for every codeword.

    Once no more pieces are sure to come, plans within ``fallback`` also end the round, and
    `too_noisy` is set: the caller must repeat it in higher precision.
    """

    def __init__(self, decoder: Decoder, limit: float = math.inf, fallback: float = 0.0) -> None:
        self._decoder, self._limit, self._fallback = decoder, limit, fallback
        self._n = decoder.layout.code.n
        self.blocks: list[dict[int, Array]] = [{} for _ in range(decoder.layout.codewords)]
        self.plans: dict[int, Plan] = {}
        self.senders: dict[tuple[int, int], int] = {}  # by (codeword, index)
        self.gain = 1.0  # the largest of the plans'
        self.too_noisy = False
        self._mixed = False
        self._noisy: set[int] = set()
        self._changed: set[int] = set()
        self._heard = [0] * len(decoder.layout.held)
        self._asked = [0] * decoder.layout.codewords

    @property
    def complete(self) -> bool:
        return len(self.plans) == len(self.blocks)

    def plain_pieces(self) -> list[Array] | None:
        """Return the data pieces in order, if all have arrived as they are."""
        if not self.complete or self._mixed:
            return None
        copy_of, k = self._decoder.copy_of, self._decoder.layout.code.k
        by_place = ({copy_of[index]: value for index, value in b.items()} for b in self.blocks)
        return [values[place] for values in by_place for place in range(k)]

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self._heard[worker] += 1
        codeword, index = divmod(piece, self._n)
        if codeword in self.plans:
            return False
        self.blocks[codeword][index] = value
        self.senders[codeword, index] = worker
        self._changed.add(codeword)
        return True

    def enough(self, finished: int) -> bool:
        for codeword in self._changed:
            blocks = self.blocks[codeword]
            if len(blocks) >= self._decoder.needed and (
                plan := self._decoder.plan(frozenset(blocks))
            ):
                if plan.gain <= self._limit:
                    self.plans[codeword] = plan
                    self._noisy.discard(codeword)
                    self.gain = max(self.gain, plan.gain)
                    self._mixed |= len(plan.wanted) > 0
                elif plan.gain <= self._fallback:
                    self._noisy.add(codeword)
        self._changed.clear()
        if self._noisy and finished >= self._decoder.guaranteed:
            self.too_noisy = len(self._noisy) + len(self.plans) == len(self.blocks)
        return self.complete or self.too_noisy

    def wanted(self, worker: int) -> list[int]:
        layout = self._decoder.layout
        extra = layout.held[worker][layout.own[worker] :]
        wanted = [piece for piece in extra if piece // self._n not in self.plans]
        if wanted and layout.codewords > 1:
            wanted.sort(key=lambda piece: self._urgency(piece // self._n), reverse=True)
            self._asked[wanted[0] // self._n] += 1
        return wanted

    def _urgency(self, codeword: int) -> tuple[bool, float]:
        """Whether too few are at work on it, and when its last own piece is due at this rate."""
        due = [
            (place + 1) / (self._heard[worker] + 0.5)
            for index, worker, place in self._decoder.own[codeword]
            if index not in self.blocks[codeword]
        ]
        latest = max(due, default=0.0)
        return latest > 1.5 and self._asked[codeword] < len(due), latest
