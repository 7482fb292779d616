"""The root's side of a job: attempts to map, shuffle and reduce, each keeping what the last did."""

import heapq
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from codedla.drivers.mapreduce.shuffle import Shuffle
from codedla.drivers.mapreduce.stages import Reductions, Stages, Survey
from codedla.drivers.mapreduce.worker import JobBlock, Mapped, Need
from codedla.pools.wire.payloads import Sealed


class Job:
    """One copy of each batch is *in use*, and so is any other copy with the same bytes.

    Copies differ if the mapper is random, or iterates over a set. To mix them could lose records
    or repeat them. So if no copy in use is left, a new *epoch* starts, with no results.
    """

    def __init__(self, stages: Stages, shuffle: Shuffle, partitions: int) -> None:
        self._stages, self._shuffle, self._placement = stages, shuffle, stages.placement
        self._in_use: dict[int, Mapped] = {}  # by batch
        self._sizes = np.zeros((len(self._placement.holders), partitions), np.int64)
        self._epoch = 0
        self._forget()
        self.attempts = 0

    def _forget(self) -> None:
        self._results: dict[int, Sealed] = {}  # by partition, as are the next two
        self._owners: dict[int, int] = {}
        self._lacking = np.zeros(self._sizes.shape, bool)  # the chunks that the owner lacks
        self._complete: dict[int, set[int]] = defaultdict(set)  # by worker, former owners too

    def run(self) -> list[Sealed]:
        while not self._attempt():
            self._stages.hold *= 2  # so that false alarms cannot go on for ever
        return [self._results[partition] for partition in sorted(self._results)]

    def intermediate_bytes(self) -> int:
        return int(self._sizes.sum())

    def _attempt(self) -> bool:
        self.attempts += 1
        copies = self._survey()
        sources = self._sources(copies)
        if not self._unfinished():
            return True
        self._assign(list(copies))
        if needs := self._needs():
            for need in self._shuffle.run(needs, sources, self._epoch):
                self._lacking[need.batch, need.partitions] = False
        for partition, owner in self._owners.items():
            if not self._lacking[:, partition].any():
                self._complete[owner].add(partition)
        if not self._lacking.any():
            self._reduce(list(copies))
        return not self._unfinished()

    def _unfinished(self) -> list[int]:
        filled = np.flatnonzero(self._sizes.any(axis=0)).tolist()
        return [partition for partition in filled if partition not in self._results]

    def _survey(self) -> dict[int, dict[int, Mapped]]:
        """Have the parts mapped, and return the copies of the workers that take part from now."""
        loads = dict.fromkeys(range(self._placement.workers), 0.0)
        for holders, parts in zip(self._placement.holders, self._placement.parts, strict=True):
            for worker in holders:
                loads[worker] += len(parts)
        stage = Survey(self._stages, loads)
        self._stages.run(lambda worker: (JobBlock.map,), stage)
        for worker in self._stages.crew.dead():
            stage.answers.pop(worker, None)
        trusted = stage.answers.keys() - self._stages.suspects
        if not self._placement.covered_by(trusted):
            trusted = set(stage.answers)
            self._stages.suspects -= trusted
        if not self._placement.covered_by(trusted):  # one has died since it answered
            return self._survey()
        return {worker: stage.answers[worker] for worker in sorted(trusted)}

    def _sources(self, copies: dict[int, dict[int, Mapped]]) -> list[list[int]]:
        """Return, for each batch, the workers that have its copy in use."""
        sources = []
        for batch, holders in enumerate(self._placement.holders):
            digests = {w: copies[w][batch].digest for w in holders if w in copies}
            if batch in self._in_use and self._in_use[batch].digest not in digests.values():
                del self._in_use[batch]
                self._epoch += 1
                self._forget()
            if batch not in self._in_use:
                first = list(digests)[batch % len(digests)]
                self._in_use[batch] = copies[first][batch]
                self._sizes[batch] = self._in_use[batch].sizes
            sources.append([w for w in digests if digests[w] == self._in_use[batch].digest])
        return sources

    def _assign(self, workers: list[int]) -> None:
        """Give each partition that has no owner among these to the least loaded, largest first."""
        totals = self._sizes.sum(axis=0).tolist()
        loads = dict.fromkeys(workers, 0)
        orphans = []
        for partition in self._unfinished():
            if self._owners.get(partition) in loads:
                loads[self._owners[partition]] += totals[partition]
            else:
                orphans.append(partition)
        heap = sorted((load, worker) for worker, load in loads.items())
        for partition in sorted(orphans, key=lambda partition: -totals[partition]):
            former = [worker for worker in workers if partition in self._complete[worker]]
            if former:
                self._owners[partition] = former[0]
                self._lacking[:, partition] = False
                continue
            load, self._owners[partition] = heap[0]
            heapq.heapreplace(heap, (load + totals[partition], self._owners[partition]))
            self._lacking[:, partition] = self._sizes[:, partition] > 0

    def _needs(self) -> list[Need]:
        needs: dict[tuple[int, int], Need] = {}
        batches, partitions = np.nonzero(self._lacking)
        sizes = self._sizes[batches, partitions].tolist()
        for batch, partition, size in zip(
            batches.tolist(), partitions.tolist(), sizes, strict=True
        ):
            key = self._owners[partition], batch
            if key not in needs:
                needs[key] = Need(*key, [], [])
            needs[key].partitions.append(partition)
            needs[key].sizes.append(size)
        return list(needs.values())

    def _reduce(self, workers: list[int]) -> None:
        totals = self._sizes.sum(axis=0).tolist()
        loads: Counter[int] = Counter(dict.fromkeys(workers, 0))
        for partition in self._unfinished():
            loads[self._owners[partition]] += totals[partition]
        orders = {w: sorted(ready - self._results.keys()) for w, ready in self._complete.items()}
        stage = Reductions(self._stages, dict(loads), orders)

        def request(worker: int) -> tuple[Any, ...]:
            return JobBlock.reduce, orders.get(worker, [])

        self._stages.run(request, stage)
        self._results.update(stage.results)
