"""Rounds replayed on a real layout, with the code's own rule for when it has enough.

A worker keeps one speed through a round. It does its own pieces, and then those extra ones that are
still wanted at that moment. The root spends ``message_cost`` on each message, one at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codedla import _lateness
from codedla._checks import Array
from codedla.codes.code import DenseCode
from codedla.codes.codec import Codec
from codedla.codes.gradient.code import GradientCode
from codedla.codes.layout import Layout

FLOPS = 2e10  # a rough rate for the root's dense arithmetic
_SLAB_ENTRIES = 2**19
_ALWAYS = -1


@dataclass(frozen=True)
class Workload:
    """Arrays by worker and place. A place with no piece names the spare one, ``pieces``."""

    pieces: int
    own: Array
    own_costs: Array
    extra: Array
    extra_costs: Array
    unless: Array  # the piece whose arrival makes an extra one needless, or _ALWAYS
    finish: Callable[[Array], Array]
    is_sum: bool = False
    dense: bool = False  # decoding m of k own pieces takes about 2 m^2 k operations

    @classmethod
    def of_matrix(cls, layout: Layout) -> "Workload":
        code, count = layout.code, layout.codewords * layout.code.n
        own = _padded(
            [held[:cut] for held, cut in zip(layout.held, layout.own, strict=True)], count
        )
        extra = _padded(
            [held[cut:] for held, cut in zip(layout.held, layout.own, strict=True)], count
        )

        def finish(arrivals: Array) -> Array:
            by_codeword = arrivals[:, :count].reshape(-1, code.n)
            ends = by_codeword.min(axis=1) if code.k == 1 else Codec(code).finish(by_codeword)
            return ends.reshape(len(arrivals), -1).max(axis=1)

        copies = code.k == 1 and layout.codewords > 1
        unless = np.where(copies & (extra < count), extra - extra % code.n, _ALWAYS)
        dense = isinstance(code, DenseCode)
        costs = (layout.piece_cost * (pieces < count) for pieces in (own, extra))
        return cls(count, own, next(costs), extra, next(costs), unless, finish, dense=dense)

    @classmethod
    def of_sum(cls, code: GradientCode) -> "Workload":
        count = 2 * len(code.duties) + len(code.chunks)
        own, extra = [each.own for each in code.duties], [each.extra for each in code.duties]
        return cls(
            count,
            _padded([list(pieces) for pieces in own], count),
            _padded([list(map(code.cost, pieces.values())) for pieces in own], 0.0),
            _padded([list(pieces) for pieces in extra], count),
            _padded([list(map(code.cost, pieces.values())) for pieces in extra], 0.0),
            _padded([list(map(code.superseded_by, pieces)) for pieces in extra], _ALWAYS),
            code.finish,
            True,
        )

    def replay(self, times: Array, message_cost: float) -> Array:
        """Return each round's seconds."""
        height = max(1, _SLAB_ENTRIES // (self.own.size + self.extra.size))
        # Finite stand-ins keep 0 x inf out of the sums.
        never = 1e6 * (times[np.isfinite(times)].max(initial=0) + message_cost) or 1.0
        times = np.minimum(times, never * 1e9)
        before = np.vstack([np.zeros(times.shape[1]), times[:-1]])
        slabs = (slice(top, top + height) for top in range(0, len(times), height))
        ends = np.concatenate([self._slab(times[s], before[s], message_cost) for s in slabs])
        return np.where(ends < never * times.shape[1], ends, np.inf)

    def _slab(self, times: Array, before: Array, message_cost: float) -> Array:
        rounds, workers = times.shape
        starts = message_cost * np.arange(1, workers + 1)
        own = starts[:, None] + times[:, :, None] * self.own_costs.cumsum(axis=1)
        free = starts + times * self.own_costs.sum(axis=1)
        arrivals = np.full((rounds, self.pieces + 1), np.inf)
        arrivals[:, self.own.ravel()] = own.reshape(rounds, -1)
        arrivals[:, self.pieces] = np.inf
        if self.extra.size:
            asked = np.maximum(free, _release(free, before)[:, None]) if self.is_sum else free
            extra = asked[:, :, None] + times[:, :, None] * self._extra_work(arrivals, free, asked)
            self._merge(arrivals, extra.reshape(rounds, -1))
        ends = self.finish(arrivals)
        if not message_cost:
            return ends
        # The root's queue: each message that is needed waits for those before it.
        sent = np.sort(arrivals, axis=1)
        needed = (sent <= ends[:, None]).sum(axis=1, keepdims=True)
        left = needed - np.arange(sent.shape[1])
        served = np.where(left > 0, sent + message_cost * left, 0).max(axis=1)
        # It also sends to every worker, and hears from each, needed or not.
        served = np.maximum(served, message_cost * (workers + np.maximum(needed[:, 0], workers)))
        if self.dense:
            k = np.count_nonzero(self.own_costs)
            served += 2.0 * k * np.square((arrivals[:, :k] > ends[:, None]).sum(axis=1)) / FLOPS
        return served

    def _extra_work(self, arrivals: Array, free: Array, asked: Array) -> Array:
        """Return the work done when each extra piece is finished: infinite if it is skipped."""
        if (self.unless == _ALWAYS).all():
            return self.extra_costs.cumsum(axis=1)
        rivals = arrivals[:, self.unless]
        costs = self.extra_costs * (rivals > asked[:, :, None])
        # For a matrix, the root asks first for what is due last.
        urgency = self._urgency(costs > 0, free) if self.is_sum else rivals
        order, done = np.argsort(-urgency, axis=2, kind="stable"), np.empty_like(costs)
        np.put_along_axis(done, order, np.take_along_axis(costs, order, 2).cumsum(axis=2), 2)
        return np.where(costs > 0, done, np.finfo(np.float32).max)

    def _urgency(self, wanted: Array, free: Array) -> Array:
        """Follow `GradientCode.wanted`: each helper in turn starts on what the others do last."""
        rounds, width = np.arange(len(free)), self.extra.shape[1]
        urgency, earliest = (
            np.empty(wanted.shape, int),
            np.full((len(free), self.pieces + 1), width),
        )
        for helpers in np.argsort(free, axis=1, kind="stable").T:
            pieces, needed = (rounds[:, None], self.extra[helpers]), wanted[rounds, helpers]
            urgency[rounds, helpers] = keys = np.where(needed, earliest[pieces], -1)
            places = np.argsort(-keys, axis=1, kind="stable").argsort(axis=1)
            earliest[pieces] = np.minimum(earliest[pieces], np.where(needed, places, width))
        return urgency

    def _merge(self, arrivals: Array, extra: Array) -> None:
        """Give each piece its first arrival. In a sum, several workers may send the same one."""
        pieces = self.extra.ravel()
        places = np.flatnonzero(pieces < self.pieces)
        while len(places):
            firsts = np.unique(pieces[places], return_index=True)[1]
            these, places = places[firsts], np.delete(places, firsts)
            arrivals[:, pieces[these]] = np.minimum(arrivals[:, pieces[these]], extra[:, these])


def _release(done: Array, before: Array) -> Array:
    """Return when a sum's extra work starts: in a lull, or once all but the suspects are done."""
    ranked = np.sort(done, axis=1)
    following = np.hstack([ranked[:, 1:], np.full((len(done), 1), np.inf)])
    due = _lateness.due(ranked, 0.0)
    lull = np.where(following > due, due, np.inf).min(axis=1)
    suspect = before > 1.5 * np.median(before, axis=1, keepdims=True)
    return np.minimum(np.minimum(lull, ranked[:, -1]), np.where(suspect, 0, done).max(axis=1))


def _padded(rows: list[list[int]] | list[list[float]], filler: float) -> Array:
    width = max(map(len, rows))
    return np.array([[*row, *[filler] * (width - len(row))] for row in rows], type(filler))
