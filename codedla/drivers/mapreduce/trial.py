"""Whether coding pays on this network, found by sending a small model of the shuffle each way."""

import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.mapreduce.routes import Routes
from codedla.drivers.mapreduce.stages import Answers, Letters, Stages
from codedla.drivers.mapreduce.worker import JobBlock
from codedla.pools.work import Step, Work

LEAST_BYTES = 2**21  # a model of fewer would time only latencies
_SCALE, _MOST_BYTES = 1 / 48, 2**26
_SCREEN = 1 / 4  # a smaller model goes first, since the root's link may be many times too slow
_MARGIN = 0.85  # the model leaves out the time to encode and decode
_CLOSE, _GROWTH = 1.1, 3  # latencies can hide a gain, so a close result earns a larger model
_GOOD_SECONDS = 300  # so long is a verdict trusted, since the network's load may change


class Verdict(NamedTuple):
    coded: bool
    reason: str


class Verdicts:
    """A pool's recent ones, by the kind of job, so that like jobs pay for one trial."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Verdict, float]] = {}

    def find(self, kind: Hashable) -> Verdict | None:
        verdict, given = self._kept.get(kind, (None, 0.0))
        return verdict if time.monotonic() - given < _GOOD_SECONDS else None

    def keep(self, kind: Hashable, verdict: Verdict) -> None:
        reason = verdict.reason.replace("in a trial", "in an earlier job's trial")
        self._kept[kind] = Verdict(verdict.coded, reason), time.monotonic()


_verdicts = weakref.WeakKeyDictionary[object, Verdicts]()


def verdicts_of(runtime: object) -> Verdicts:
    return _verdicts.setdefault(runtime, Verdicts())


def judge(stages: Stages, letters: Routes, packets: Routes) -> Verdict | None:
    """Compare two ways to send the same chunks. Return None if a worker held that up."""
    first = min(_SCALE, _MOST_BYTES / packets.downloads().total())
    if _time_letters(stages, letters, 0.0) is None:  # which makes the connections
        return None
    for scale, slack in ((first, _CLOSE), (_GROWTH * first, _MARGIN)):
        if (plain := _time_letters(stages, letters, scale)) is None:
            return None
        limit = slack * plain
        if scale == first and _time_packets(stages, packets, _SCREEN * scale, limit) is None:
            break
        if (coded := _time_packets(stages, packets, scale, limit)) is None:
            break
        if coded > _MARGIN * plain:
            continue
        # Many letters have more latency than one round trip, and that does not grow with them.
        if (latency := _time_letters(stages, letters, 0.0)) is None:
            return None
        if coded <= plain - latency:
            gain = plain / coded
            return Verdict(True, f"in a trial, packets were {gain:.1f} times as fast as letters")
    return Verdict(False, "in a trial, packets through the root were no faster than letters")


def _time_letters(stages: Stages, routes: Routes, scale: float) -> float | None:
    sends: dict[int, dict[int, int]] = defaultdict(dict)
    pairs = routes.letters()
    for (sender, receiver), size in pairs.items():
        sends[sender][receiver] = round(scale * size)
    expected = Counter(receiver for _, receiver in pairs)
    stage = Letters(stages, pairs)
    whole = stages.run(lambda w: (_send_filler, sends[w], expected[w]), stage)
    return stage.seconds if whole else None


def _time_packets(stages: Stages, routes: Routes, scale: float, limit: float) -> float | None:
    ups, downs = routes.uploads(), routes.downloads()

    def request(worker: int) -> tuple[Any, ...]:
        return _echo, _filler(round(scale * downs[worker])), round(scale * ups[worker])

    stage = Answers(stages, dict.fromkeys(ups + downs, 1.0), limit)
    suspects = set(stages.suspects)
    whole = stages.run(request, stage)
    stages.suspects = suspects  # to miss this limit is no fault of a worker's
    return stage.seconds if whole and stage.seconds <= limit else None


def _filler(size: int) -> Array:
    return np.zeros(size, np.uint8)


def _send_filler(block: JobBlock, sizes: dict[int, int], letters: int) -> Work:
    yield from block.post({to: _filler(size) for to, size in sizes.items()})
    yield from block.linger(letters, len)


def _echo(block: JobBlock, packets: Array, size: int) -> Work:
    yield Step(0, _filler(size), 0.0, True)
