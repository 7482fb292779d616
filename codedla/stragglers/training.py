"""A step of data-parallel training, under DDP and under `CodedBackward`."""

import math

import numpy as np

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.stragglers import rootless, simulator
from codedla.stragglers.replay import Workload
from codedla.stragglers.rootless import OnTeam, Traffic
from codedla.stragglers.rows import LEAST_GAIN, Row

_MOST_STRAGGLERS = 3
_PARTS = 1, 2, 4  # for each rank
_POOL_PARTS = 2
_BACKWARD = 2 / 3  # of a rank's time
_BUCKET_BYTES = 25 * 2**20  # DDP's default


def compare(times: Array, cost: float, traffic: Traffic) -> tuple[list[Row], Row, str]:
    """Return the rows, of which DDP's is the first, and the one to choose, and why."""
    plain = Row.of("DDP", _ddp(times, traffic), 1, {"code": "uncoded"})
    ranks = times.shape[1]
    levels = range(1, min(_MOST_STRAGGLERS, rootless.most_stragglers(ranks)) + 1)
    if not levels:
        return [plain], plain, "Keep DDP: a team needs 3 ranks to do without one."
    teams = [_simplest([_team(times, cost, traffic, parts, s) for s in levels]) for parts in _PARTS]
    rows = [plain, *teams, _pool(times, cost, traffic)]
    best = _simplest(teams)
    if best.mean == math.inf:
        return rows, plain, "Do not count on coding: in some step, too many ranks never answer."
    if not plain.mean > LEAST_GAIN * best.mean:
        share = best.mean / plain.mean
        return rows, plain, f"Keep DDP: the best team would take {share:.0%} of its time."
    gain = f"steps are {plain.mean / best.mean:.3g} times faster than DDP's"
    gain = "steps end that DDP's never would" if plain.mean == math.inf else gain
    parts = ranks * _PARTS[teams.index(best)]
    return rows, best, f"Use CodedBackward on a team, with Batches(parts={parts}): {gain}."


def _team(times: Array, cost: float, traffic: Traffic, parts: int, stragglers: int) -> Row:
    code = simulator.sum_code("repetition", times.shape[1], stragglers, parts)
    seconds = OnTeam(Workload.of_sum(code), stragglers, traffic).replay(times, cost)
    return Row.of(f"team, {counted(parts, 'part')}", seconds, 1, {"stragglers": stragglers})


def _pool(times: Array, cost: float, traffic: Traffic) -> Row:
    """Its root, one more rank, sends the weights to each worker and hears each gradient."""
    workers = times.shape[1]
    code = simulator.sum_code("repetition", workers, 1, _POOL_PARTS)
    moving = 2 * workers * traffic.nbytes / traffic.bandwidth
    return Row.of(
        f"pool, {_POOL_PARTS} parts", Workload.of_sum(code).replay(times, cost) + moving, 1, {}
    )


def _ddp(times: Array, traffic: Traffic) -> Array:
    """The all-reduce runs beside the slowest rank's backward pass, but for its last bucket."""
    nbytes, bandwidth = traffic
    ranks, slowest = times.shape[1], times.max(axis=1)
    seconds_a_byte = 2 * (ranks - 1) / ranks / bandwidth
    last = min(nbytes, _BUCKET_BYTES) * seconds_a_byte
    return slowest + np.maximum(last, nbytes * seconds_a_byte - _BACKWARD * slowest)


def _simplest(tried: list[Row]) -> Row:
    """Return the first that no later one clearly beats."""
    fastest = min(row.mean for row in tried)
    return next(row for row in tried if row.mean <= LEAST_GAIN * fastest)
