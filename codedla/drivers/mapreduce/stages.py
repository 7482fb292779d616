"""The rounds of a job. Each ends early if those who hold it up are late and can be spared."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from codedla import _lateness
from codedla.codes.mapreduce import Placement
from codedla.drivers.mapreduce.worker import BEAT_SECONDS, NO_PARTITION
from codedla.pools.runtime import Crew
from codedla.pools.work import Collector, PerWorker

_HOLD_SECONDS = 0.2  # to do without a worker costs another attempt, so it is worth a wait
_MOST_SKEW = 10.0  # a worker's load excuses at most so many times the others' time


class Stages:
    """What a job's rounds share."""

    def __init__(self, crew: Crew, placement: Placement) -> None:
        self.crew, self.placement = crew, placement
        self.suspects: set[int] = set()  # they have held up a round
        self.hold = _HOLD_SECONDS

    def run(self, request: Callable[[int], tuple[Any, ...]], stage: "Stage") -> bool:
        """Return whether it ran to its end."""
        self.crew.run(PerWorker(request), stage)
        stage.seconds = time.monotonic() - stage.start
        late = stage.late()
        self.suspects |= late
        return not late

    def due(self, start: float, expected: float) -> float:
        return start + _lateness.due(expected, self.hold, crowded=True)


class Stage(Collector):
    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self.start = time.monotonic()
        self.seconds = math.inf

    def late(self) -> set[int]:
        """After the round, return those who held it up."""
        raise NotImplementedError


class Answers(Stage):
    """One answer from each worker that has a load, which is in any unit."""

    def __init__(self, stages: Stages, loads: dict[int, float], limit: float = math.inf) -> None:
        super().__init__(stages)
        self.answers: dict[int, Any] = {}
        self._awaited = dict(loads)
        self._latest = self._heaviest = 0.0  # of those that have finished
        self.due = self._limit = self.start + limit

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self.answers[worker] = value
        if worker in self._awaited:
            self._latest = time.monotonic() - self.start
            self._heaviest = max(self._heaviest, self._awaited.pop(worker))
        if self._awaited and self._can_go_on():
            load = max(self._awaited.values())
            skew = max(1.0, load / max(self._heaviest, load / _MOST_SKEW, 1e-9))
            self.due = min(self._limit, self._stages.due(self.start, skew * self._latest))
        return True

    def _can_go_on(self) -> bool:
        """If more are at work than there are spare copies, the work is just long."""
        placement = self._stages.placement
        at_work = self._awaited.keys() - self._stages.crew.dead()
        return len(at_work) < placement.copies and placement.covered_by(self.answers)

    def enough(self, finished: int) -> bool:
        return self._stages.crew.dead().issuperset(self._awaited)

    def late(self) -> set[int]:
        return set(self._awaited)


class Survey(Answers):
    """Needs a copy of each batch, and waits for suspects only to get that."""

    def _can_go_on(self) -> bool:
        return self._stages.placement.covered_by(self.answers)

    def enough(self, finished: int) -> bool:
        crew, placement = self._stages.crew, self._stages.placement
        if (dead := crew.dead()) and not placement.tolerates(dead):
            raise crew.death_error()
        absent = dead | self._stages.suspects
        return absent.issuperset(self._awaited) and placement.covered_by(self.answers)


class Reductions(Answers):
    """The first result of each partition counts, and may come from its former owner."""

    def __init__(
        self, stages: Stages, loads: dict[int, float], orders: dict[int, list[int]]
    ) -> None:
        super().__init__(stages, loads)
        self._orders = orders
        self._lacking = {partition for order in orders.values() for partition in order}
        self.results: dict[int, Any] = {}

    def add(self, worker: int, piece: int, value: Any) -> bool:
        useful = piece in self._lacking
        if useful:
            self._lacking.remove(piece)
            self.results[piece] = value
        if piece == NO_PARTITION or piece == self._orders[worker][-1]:
            super().add(worker, piece, None)
        return useful

    def enough(self, finished: int) -> bool:
        return not self._lacking or super().enough(finished)

    def late(self) -> set[int]:
        return super().late() if self._lacking else set()


class Letters(Stage):
    """Follows letters by sender and receiver. A worker's own share is a letter to itself."""

    mails = lingers = True

    def __init__(self, stages: Stages, pairs: Iterable[tuple[int, int]]) -> None:
        super().__init__(stages)
        self.missing = set(pairs)
        self._heard: dict[int, float] = {}
        self._latest = 0.0
        self._silent: set[int] = set()

    def add(self, worker: int, piece: int, value: Collection[int]) -> bool:
        self._heard[worker] = time.monotonic()
        if value:
            self._latest = self._heard[worker] - self.start
            self.missing.difference_update((sender, worker) for sender in value)
        return False

    def enough(self, finished: int) -> bool:
        stages, now = self._stages, time.monotonic()
        self.stray_mail = bool(self.missing)
        if self._stuck_on(stages.crew.dead()):
            return True
        if now < stages.due(self.start, self._latest):
            return False
        lately = now - BEAT_SECONDS - stages.hold
        answering = {w for w, heard in self._heard.items() if heard >= lately} - stages.crew.dead()
        silent = set(range(stages.placement.workers)) - answering
        return self._stuck_on(silent) and stages.placement.covered_by(answering)

    def _stuck_on(self, workers: set[int]) -> bool:
        self._silent = workers
        return not any(map(workers.isdisjoint, self.missing))

    def late(self) -> set[int]:
        return self._silent.intersection(worker for pair in self.missing for worker in pair)
