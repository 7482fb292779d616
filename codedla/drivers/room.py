"""Whether the workers have the memory for new blocks beside their old ones."""

import mmap
from collections import Counter
from pathlib import Path
from typing import Any

from codedla.io import limits
from codedla.pools.runtime import Runtime
from codedla.pools.work import Collector, Step, Work

_USAGE = Path("/proc/self/statm")
_USABLE = 0.9


class _Gauge:
    """A block for one round. It gives the bytes that a worker takes, and that its job may."""

    def own(self, request: object) -> Work:
        _, resident, shared, *_ = map(int, _USAGE.read_text().split())
        yield Step(0, ((resident - shared) * mmap.PAGESIZE, limits.memory()[0]), 0.0, True)


class _Gauges(Collector):
    def __init__(self, needed: int) -> None:
        self._needed = needed
        self.found: dict[int, tuple[int, int]] = {}

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self.found[worker] = value
        return True

    def enough(self, finished: int) -> bool:
        return len(self.found) >= self._needed


def check(runtime: Runtime, spare: int, growth: float) -> None:
    """Raise unless each worker could take ``growth`` times as much again as it does."""
    if not _USAGE.exists():
        return
    places = runtime.places()
    gauges, neighbours = _Gauges(len(places) - spare), Counter(place.machine for place in places)
    runtime.crew().run(_Gauge(), gauges)
    for worker, (taken, most) in gauges.found.items():
        machine = places[worker].machine
        if taken * neighbours[machine] * (1 + growth) > _USABLE * most:
            raise MemoryError(f"{machine} has too little memory for new pieces beside the old")
