"""The pieces that have arrived in one round, and whether they are enough."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from codedla._checks import Array
from codedla.codes.code import Decoding
from codedla.codes.codec import Codec
from codedla.codes.layout import Demand, Layout
from codedla.pools.work import Collector

_RETRY_SHARE = 64
_SLIGHT_GAIN = 2.0


class Staged(NamedTuple):
    """The replies as flat blocks of the code, once ``loads`` have been called."""

    codewords: list[dict[int, Array]]
    loads: list[Callable[[], object]]


class Decoder:
    """What the rounds on one layout share."""

    def __init__(self, layout: Layout, demand: Demand) -> None:
        self.layout = layout
        self.codec = code = Codec(layout.code, demand.errors)
        self.guaranteed = demand.workers - demand.lost
        # By codeword: the pieces in someone's own share, as (index, worker, place in its order).
        self.own: list[list[tuple[int, int, int]]] = [[] for _ in range(layout.codewords)]
        for worker, held in enumerate(layout.held):
            for place, piece in enumerate(held[: layout.own[worker]]):
                codeword, index = divmod(piece, code.n)
                self.own[codeword].append((index, worker, place))


class ProductCollector(Collector):
    """A round's collector. It wants a plan within the gain ``limit`` for every codeword.

    Once no more pieces are sure to come, plans within ``fallback`` also end the round, and
    `too_noisy` is set: the caller must repeat it in higher precision.
    """

    def __init__(
        self,
        decoder: Decoder,
        limit: float = math.inf,
        fallback: float = 0.0,
        due: float = math.inf,
    ) -> None:
        self._decoder, self._limit, self._fallback, self.due = decoder, limit, fallback, due
        self._n = decoder.layout.code.n
        self.blocks: list[dict[int, Array]] = [{} for _ in range(decoder.layout.codewords)]
        self.plans: dict[int, Decoding] = {}
        self.senders: dict[tuple[int, int], int] = {}  # by (codeword, index)
        self.gain = 1.0  # the largest of the plans'
        self.too_noisy = False
        self.staged: Staged | None = None  # kept for planned rounds, whose replies stay in place
        self.mixed = False  # whether some plan decodes, and does not just copy
        self._noisy: set[int] = set()
        # A plan takes as long as many replies. So after one has failed, the code's watcher says
        # when the next may succeed; and after one of too much gain, it waits for some more.
        self._changed: set[int] = set()
        self._watchers: dict[int, Callable[[int], bool]] = {}
        self._retry: dict[int, int] = {}
        self._heard = [0] * len(decoder.layout.held)
        self._asked = [0] * decoder.layout.codewords

    @property
    def complete(self) -> bool:
        return len(self.plans) == len(self.blocks)

    @cached_property
    def plain_pieces(self) -> list[Array] | None:
        """After the round: the data pieces in order, if all have arrived as they are."""
        if not self.complete or self.mixed:
            return None
        copy_of, k = self._decoder.codec.copy_of, self._decoder.layout.code.k
        by_place = ({copy_of[index]: value for index, value in b.items()} for b in self.blocks)
        return [values[place] for values in by_place for place in range(k)]

    def pieces(self) -> list[tuple[int, int, Array]]:
        """Return the sender, number and value of each that was of use."""
        return [
            (worker, codeword * self._n + index, self.blocks[codeword][index])
            for (codeword, index), worker in self.senders.items()
        ]

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self._heard[worker] += 1
        codeword, index = divmod(piece, self._n)
        if codeword in self.plans:
            return False
        self.blocks[codeword][index] = value
        self.senders[codeword, index] = worker
        if codeword not in self._watchers or self._watchers[codeword](index):
            self._changed.add(codeword)
        return True

    def enough(self, finished: int) -> bool:
        last = finished >= self._decoder.guaranteed
        changed, self._changed = self._changed, set()
        for codeword in changed:
            count = len(self.blocks[codeword])
            if count < self._retry.get(codeword, 0) and not last:
                self._changed.add(codeword)
            elif count >= self._decoder.codec.needed:
                self._try(codeword)
        if self._noisy and last:
            self.too_noisy = len(self._noisy) + len(self.plans) == len(self.blocks)
        return self.complete or self.too_noisy

    def _try(self, codeword: int) -> None:
        blocks = self.blocks[codeword]
        if (plan := self._decoder.codec.plan(frozenset(blocks))) is None:
            self._watchers[codeword] = watcher = self._decoder.codec.watcher()
            for index in blocks:
                watcher(index)
        elif plan.gain <= self._limit:
            self.plans[codeword] = plan
            self._noisy.discard(codeword)
            self.gain = max(self.gain, plan.gain)
            self.mixed |= len(plan.wanted) > 0
        else:
            self._retry[codeword] = len(blocks) + len(blocks) // _RETRY_SHARE
            if plan.gain <= self._fallback:
                self._noisy.add(codeword)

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


class CarefulCollector(ProductCollector):
    """Holds out for a plan that hardly amplifies rounding, while more pieces are sure to come."""

    def __init__(self, decoder: Decoder, limit: float) -> None:
        super().__init__(decoder, min(limit, _SLIGHT_GAIN))
        self._last_limit = limit

    def enough(self, finished: int) -> bool:
        if finished >= self._decoder.guaranteed and self._limit < self._last_limit:
            self._limit = self._last_limit
            self._changed = set(range(len(self.blocks))) - set(self.plans)
        return super().enough(finished)
