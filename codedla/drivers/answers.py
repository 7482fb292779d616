"""Collectors for rounds in which each worker gives one answer."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.codes.readout import Readout, Weights
from codedla.kernels.rows import combine
from codedla.pools.runtime import Crew
from codedla.pools.work import Collector


class _EveryoneCollector(Collector):
    def __init__(self, crew: Crew, workers: Collection[int], mails: bool) -> None:
        self._crew, self._needed, self.mails = crew, set(workers), mails
        self._awaited = set(self._needed)
        self.results: dict[int, Any] = {}

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self._awaited.discard(worker)
        self.results[worker] = value
        return True

    def enough(self, finished: int) -> bool:
        if self._needed & self._crew.dead():
            raise self._crew.death_error()
        return not self._awaited


def ask_all(
    crew: Crew, request: Any, workers: Collection[int], mails: bool = False
) -> dict[int, Any]:
    """Run a round that needs all of ``workers``, and return their answers."""
    new = partial(_EveryoneCollector, crew, workers, mails)
    return crew.ask(request, new, lambda collector: collector.results)


class _AnyCollector(_EveryoneCollector):
    def enough(self, finished: int) -> bool:
        return any(self.results.values()) or super().enough(finished)


def any_says_yes(crew: Crew, request: Any, workers: Collection[int]) -> bool:
    """Run a round until one of ``workers`` answers True, or all have answered."""
    new = partial(_AnyCollector, crew, workers, False)
    return crew.ask(request, new, lambda collector: any(collector.results.values()))


class ReadoutCollector(Collector):
    """Needs the ``plain`` workers, or any set that decodes within the gain ``limit``."""

    def __init__(self, readout: Readout, limit: float, plain: list[int]) -> None:
        self._readout, self._limit, self._plain = readout, limit, plain
        self._lacking = set(plain)
        self._values: dict[int, Array] = {}
        self._weights: Weights | None = None
        self._tried = 0

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self._values[worker] = value
        self._lacking.discard(worker)
        return True

    def enough(self, finished: int) -> bool:
        if self._plain and not self._lacking:
            return True
        if len(self._values) > self._tried:
            self._tried, self._weights = len(self._values), self._readout.weights(self._values)
        return self._weights is not None and self._weights.gain <= self._limit

    def decode(self) -> list[Array]:
        """Return the targets. Those that came as they are cost nothing."""
        found = [self._values.get(worker) for worker in self._plain]
        if self._lacking or not self._plain:
            assert self._weights is not None
            reads, matrix, _ = self._weights
            found = found or [None] * len(matrix)
            missing = [place for place, value in enumerate(found) if value is None]
            rows = [np.require(self._values[worker], requirements=["C", "A"]) for worker in reads]
            out = np.empty((len(missing), *rows[0].shape), rows[0].dtype)
            combine(matrix[missing], out.reshape(len(out), -1), [row.ravel() for row in rows])
            for place, value in zip(missing, out, strict=True):
                found[place] = value
        return found  # type: ignore[return-value]
