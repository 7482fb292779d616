"""Rounds replayed on a real layout, with the code's own rule for when it has enough.

A worker keeps one speed through a round. It does its own pieces, and once redundant work is
released, those extra ones that are still wanted. The root spends ``message_cost`` on each message,
one at a time, but much less in a round that goes by a plan.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from codedla import _balance, _lateness
from codedla._checks import Array
from codedla.codes.code import DenseCode
from codedla.codes.codec import Codec
from codedla.codes.gradient.code import GradientCode
from codedla.codes.gradient.copies import Copies
from codedla.codes.layout import Layout
from codedla.stragglers.holds import Holds

FLOPS = 2e10  # a rough rate for the root's dense arithmetic
_PLANNED = 4 / 30  # the root's time for a worker in a planned round, over that for a message
_SLAB_ENTRIES = 2**19
_MOST_PASSES = 8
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
    movable: bool = False  # its shares can follow the workers' speeds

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
        movable = min(layout.own) > 0 and code.n > code.k
        return cls(
            count, own, next(costs), extra, next(costs), unless, finish, False, dense, movable
        )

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
            is_sum=True,
            movable=isinstance(code, Copies) and any(extra),
        )

    def replay(self, times: Array, message_cost: float, adapt: bool = False) -> Array:
        """Return each round's seconds. The trace repeats, so its last rounds precede the first."""
        if adapt and self.movable and (shares := _steady_shares(times)) is not None:
            # Help for a small share then seems as dear as for a whole one, which can overstate.
            moved = self.replay(times * shares, message_cost)
            return min(moved, self.replay(times, message_cost), key=np.mean)
        # Finite stand-ins keep 0 x inf out of the sums.
        never = 1e6 * (times[np.isfinite(times)].max(initial=0) + message_cost) or 1.0
        rounds = np.arange(-_lateness.RECENT_ROUNDS, len(times)) % len(times)
        ends = self._settled(np.minimum(times[rounds], never * 1e9), message_cost)[-len(times) :]
        return np.where(ends < never * times.shape[1], ends, np.inf)

    @cached_property
    def _owners(self) -> Array:
        """Which workers have shares of their own. In a classic scheme, the rest start at once."""
        return self.own_costs.sum(axis=1) > 0

    def _settled(self, times: Array, message_cost: float) -> Array:
        """Replay all rounds at once, and then again those whose release their history changes."""
        if not self.extra_costs[self._owners].any():  # nothing is ever held
            return self._rounds(times, np.full(len(times), np.inf), message_cost)[0]
        done = times * self.own_costs.sum(axis=1)
        holds = Holds(done[:, self._owners], cheap=not self.is_sum)
        finishers = np.zeros((len(times), 2), int)
        releases = np.full(len(times), np.nan)
        seconds = np.empty(len(times))
        for _ in range(_MOST_PASSES):
            before, releases = releases, holds.releases(finishers)
            if not (changed := releases != before).any():
                break
            seconds[changed], counts = self._rounds(times[changed], releases[changed], message_cost)
            finishers[changed, (releases[changed] > 0).astype(int)] = counts
        return seconds

    def _rounds(self, times: Array, releases: Array, message_cost: float) -> tuple[Array, Array]:
        """Return each round's seconds, and how many workers finished their own shares."""
        height = max(1, _SLAB_ENTRIES // (self.own.size + self.extra.size))
        slabs = (slice(top, top + height) for top in range(0, len(times), height))
        found = (self._slab(times[s], releases[s], message_cost) for s in slabs)
        seconds, finishers = zip(*found, strict=True)
        return np.concatenate(seconds), np.concatenate(finishers)

    def _slab(self, times: Array, releases: Array, message_cost: float) -> tuple[Array, Array]:
        rounds, workers = times.shape
        starts = message_cost * np.arange(1, workers + 1)
        work = times[:, :, None] * self.own_costs.cumsum(axis=1)
        own = starts[:, None] + work
        free = own[:, :, -1]
        arrivals = np.full((rounds, self.pieces + 1), np.inf)
        arrivals[:, self.own.ravel()] = own.reshape(rounds, -1)
        arrivals[:, self.pieces] = np.inf
        if self.extra.size:
            held = np.minimum(releases, free.max(axis=1))[:, None] * self._owners
            asked = _in_turn(np.maximum(free, held), message_cost)
            extra = asked[:, :, None] + times[:, :, None] * self._extra_work(arrivals, free, asked)
            self._merge(arrivals, extra.reshape(rounds, -1))
        ends = self.finish(arrivals)
        finishers = (free[:, self._owners] <= ends[:, None]).sum(axis=1)
        if not message_cost:
            return ends, finishers
        planned = (releases == np.inf) & (finishers == workers)
        quick = planned_round(work[:, :, -1].max(axis=1), workers, message_cost)
        return np.where(planned, quick, self._served(arrivals, ends, message_cost)), finishers

    def _served(self, arrivals: Array, ends: Array, message_cost: float) -> Array:
        """Return when the root has read all that it needs, and has decoded it."""
        workers = len(self.own)
        # Each message that is needed waits for those before it.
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
        if self.is_sum:
            urgency = self._sum_urgency(costs > 0, free)
        else:
            urgency = self._copy_urgency(costs > 0, arrivals, asked)
        order, done = np.argsort(-urgency, axis=2, kind="stable"), np.empty_like(costs)
        np.put_along_axis(done, order, np.take_along_axis(costs, order, 2).cumsum(axis=2), 2)
        return np.where(costs > 0, done, np.finfo(np.float32).max)

    def _copy_urgency(self, wanted: Array, arrivals: Array, asked: Array) -> Array:
        """Follow `ProductCollector.wanted`: first what seems due last, and has no helper yet."""
        rounds = np.arange(len(asked))
        owners, places = np.zeros((2, self.pieces + 1), int)
        owners[self.own], places[self.own] = np.indices(self.own.shape)
        own = arrivals[:, self.own]
        urgency = np.empty(wanted.shape)
        taken = np.zeros(arrivals.shape, bool)
        for helpers in np.argsort(asked, axis=1, kind="stable").T:
            pieces = self.unless[helpers]
            times = own[rounds[:, None], owners[pieces]]
            heard = (times <= asked[rounds, helpers, None, None]).sum(axis=2)
            due = (places[pieces] + 1) / (heard + 0.5)
            first = (due > 1.5) & ~taken[rounds[:, None], pieces]
            keys = np.where(wanted[rounds, helpers], due + first * 4 * self.own.shape[1], 0)
            urgency[rounds, helpers] = keys
            taken[rounds, pieces[rounds, keys.argmax(axis=1)]] = True
        return urgency

    def _sum_urgency(self, wanted: Array, free: Array) -> Array:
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


def _steady_shares(times: Array) -> Array | None:
    """Return the unequal shares that a pool would settle on, if work can be cut anywhere."""
    if not (np.isfinite(times) & (times > 0)).all():
        return None
    if np.median(times.max(axis=1)) < _balance.LEAST_ROUND_SECONDS:
        return None
    repeated = np.tile(times, (-(-_balance.LEAST_ROUNDS // len(times)), 1))
    balance = _balance.better(repeated, np.ones(times.shape[1]))
    return None if balance is None else balance.shares


def planned_round(slowest: Array, workers: int, message_cost: float) -> Array:
    return slowest + _PLANNED * message_cost * workers


def _in_turn(ready: Array, cost: float) -> Array:
    """Return when the root has dealt with each worker, if it takes them as they are ready."""
    if not cost:
        return ready
    order = np.argsort(ready, axis=1, kind="stable")
    before = cost * np.arange(ready.shape[1])
    waits = np.maximum.accumulate(np.take_along_axis(ready, order, 1) - before, axis=1)
    served = np.empty_like(ready)
    np.put_along_axis(served, order, waits + before + cost, 1)
    return served


def _padded(rows: list[list[int]] | list[list[float]], filler: float) -> Array:
    width = max(map(len, rows))
    return np.array([[*row, *[filler] * (width - len(row))] for row in rows], type(filler))
