"""Planned rounds: what an ordinary round has taught, and its repetition without any bookkeeping."""

import itertools
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codedla import _lateness
from codedla._checks import Array
from codedla._lateness import Usual, Watch
from codedla.pools.wire import channels
from codedla.pools.wire.channels import MOST_ORDER_BYTES, ORDER, ORDER_MARK, STAMP, Form
from codedla.pools.wire.link import Exchange, PlanningLink
from codedla.pools.wire.messages import Channel
from codedla.pools.wire.payloads import allocate
from codedla.pools.work import Collector

# Rounds that are longer or larger gain nothing from a plan, and lose the streaming of pieces.
_LONGEST_SECONDS = 0.5
_MOST_SHARES_BYTES = 2**24
_MOST_PLANS = 6  # for one crew
_MOST_MISFITS = 4
_PACE_BYTES = 16

Shares: TypeAlias = dict[int, dict[int, Any]]  # by worker and piece, in the order of work


class Occasion(NamedTuple):
    """Rounds that agree in this go alike."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    absent: frozenset[int]  # the workers that are dead, or still owe an answer
    emulated: bool


@dataclass
class Lesson:
    """The forms of the pieces that came in a round."""

    own: Shares = field(default_factory=dict)
    extra: list[tuple[int, int, Form | None]] = field(default_factory=list)  # as they came
    seconds: float = 0.0

    def needed(self, numbers: dict[int, int], collector: Collector) -> Shares | None:
        """Return all own pieces, and as many redundant ones as make them enough."""
        shares = {worker: dict(forms) for worker, forms in self.own.items()}
        for worker, forms in shares.items():
            for piece in forms:
                collector.add(numbers[worker], piece, None)
        for worker, piece, form in self.extra:
            if not collector.enough(0) and collector.add(numbers[worker], piece, None):
                shares[worker][piece] = form
        plain = all(form is not None for forms in shares.values() for form in forms.values())
        return shares if plain and collector.enough(0) else None


class Plan:
    """Its ``collector`` holds views of the slots, so it has enough whenever they have filled."""

    exchange: Exchange

    def __init__(
        self, key: int, number: int, occasion: Occasion, lesson: Lesson, shares: Shares
    ) -> None:
        self.number, self.shares, self.usual = number, shares, Usual()
        self.usual.note(lesson.seconds)
        self.wanted = {w: list(forms)[len(lesson.own[w]) :] for w, forms in shares.items()}
        self.redundant = any(self.wanted.values())
        self.pieces = sum(map(len, shares.values()))
        self._key, self._form = key, (occasion.shape, occasion.dtype)
        self._paces_at = ORDER.size + channels.length([self._form])
        self._emulated = occasion.emulated
        self.order_bytes = self._paces_at + self._emulated * _PACE_BYTES * len(shares)
        self._lengths = [STAMP.size + channels.length([*s.values()]) for s in shares.values()]
        self.shares_bytes = sum(self._lengths)

    def open(self, link: PlanningLink, numbers: dict[int, int], collector: Collector) -> bool:
        """Make the buffers, and say whether the link can carry them."""
        if self.order_bytes > MOST_ORDER_BYTES or self.shares_bytes > _MOST_SHARES_BYTES:
            return False
        self._order, self._memory = allocate([self.order_bytes, self.shares_bytes])
        self._request = np.ndarray(*self._form, self._order, ORDER.size)
        edges = itertools.accumulate(self._lengths, initial=0)
        slots = [self._memory[start:stop] for start, stop in itertools.pairwise(edges)]
        self._stamps = struct.Struct("<" + "".join(f"qif{n - STAMP.size}x" for n in self._lengths))
        self.collector = collector
        for worker, slot in zip(self.shares, slots, strict=True):
            STAMP.pack_into(slot, 0, -1, 0, 0)
            for piece, value in self.values(worker, slot).items():
                collector.add(numbers[worker], piece, value)
        exchange = link.exchange([worker + 1 for worker in self.shares], self._order, slots)
        if exchange is not None:
            self.exchange = exchange
        return exchange is not None and collector.enough(0)

    def channels(self, gather: float) -> dict[int, Channel]:
        """Return what each worker must be told first."""
        found = {}
        for place, (worker, forms) in enumerate(self.shares.items()):
            pace_at = self._paces_at + _PACE_BYTES * place if self._emulated else None
            wanted = self.wanted[worker]
            found[worker] = Channel(
                self._key, self.number, self.order_bytes, self._form, wanted, forms, pace_at, gather
            )
        return found

    def values(self, worker: int, share: memoryview) -> dict[int, Any]:
        forms = self.shares[worker]
        return dict(zip(forms, channels.views([*forms.values()], share[STAMP.size :]), strict=True))

    def write(self, request: Array, serial: int, paces: list[float] | None) -> None:
        ORDER.pack_into(self._order, 0, ORDER_MARK, self.number, self._key, serial)
        self._request[...] = request
        if paces is not None:
            for place, worker in enumerate(self.shares):
                at = self._paces_at + _PACE_BYTES * place
                struct.pack_into("d", self._order, at, paces[worker % len(paces)])

    def wait(self, start: float, crowded: bool, timeout: float) -> bool:
        """Return False once some share is late."""
        look = start + min(1.5 * self.usual.seconds, _lateness.HOLD_SECONDS, timeout)
        if self.exchange.wait(look):
            return True
        heard, limit = 0, min(2 * _LONGEST_SECONDS, timeout)
        late = limit
        watch = Watch(self.usual, crowded)
        while True:
            elapsed = time.monotonic() - start
            if (count := self.exchange.arrived()) > heard:
                heard, working = count, len(self.shares) - count
                late = min(limit, watch.late_after(elapsed, heard, working))
            elif elapsed >= late:
                return False
            pause = max(_lateness.HOLD_SECONDS / 2, elapsed / 16)
            if self.exchange.wait(start + min(elapsed + pause, late)):
                return True

    def overruns(self, serial: int) -> int | None:
        """Return how many pieces overran their pace; or None if some share is empty."""
        stamps = self._stamps.unpack_from(self._memory)
        return sum(stamps[1::3]) if stamps[::3].count(serial) == len(self.shares) else None

    def paces(self) -> list[float]:
        return list(self._stamps.unpack_from(self._memory)[2::3])


class Plans:
    """One crew's. A lesson becomes a plan when its occasion comes again."""

    def __init__(self, key: int, crew: list[int]) -> None:
        self._key = key
        self._numbers = {worker: number for number, worker in enumerate(crew)}
        self.ready: dict[Any, Plan] = {}  # by occasion
        self._lessons: dict[Any, Lesson] = {}
        self._misfits = 0

    def learn(self, occasion: Occasion, lesson: Lesson) -> None:
        if occasion in self.ready:
            self.ready[occasion].usual.note(lesson.seconds)
        elif lesson.seconds < _LONGEST_SECONDS and self._misfits < _MOST_MISFITS:
            self._lessons[occasion] = lesson
            if len(self._lessons) > _MOST_PLANS:
                del self._lessons[next(iter(self._lessons))]

    def make(
        self, occasion: Occasion, link: PlanningLink, new_collector: Callable[[], Collector]
    ) -> Plan | None:
        if (lesson := self._lessons.pop(occasion, None)) is None:
            return None
        if (shares := lesson.needed(self._numbers, new_collector())) is None:
            return None
        if len(self.ready) == _MOST_PLANS:
            self.ready.pop(next(iter(self.ready))).exchange.close()
        number = min(set(range(_MOST_PLANS)) - {plan.number for plan in self.ready.values()})
        plan = Plan(self._key, number, occasion, lesson, shares)
        if not plan.open(link, self._numbers, new_collector()):
            return None
        self.ready[occasion] = plan
        return plan

    def misfit(self) -> None:
        """Start afresh, since the forms have changed. If they keep changing, plan no more."""
        self._misfits += 1
        self.close()

    def close(self) -> None:
        self._lessons.clear()
        while self.ready:
            self.ready.popitem()[1].exchange.close()
