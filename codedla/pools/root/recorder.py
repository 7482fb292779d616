"""A trace of a real run: for each round, the seconds that each worker needed for a 1/n share."""

import contextlib
import csv
import io
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from codedla.io import atomic
from codedla.pools.report import WorkerTally
from codedla.pools.wire.messages import Reply, Stage

_OPEN_ROUNDS = 2  # a late worker says how far it got only after the round has ended


@dataclass
class _Times:
    number: int
    start: float
    workers: list[int]
    seconds: float = 0.0
    progress: dict[int, tuple[float, float]] = field(default_factory=dict)  # work, and when
    complete: set[int] = field(default_factory=set)


class Recorder:
    """A worker that was cut off is marked as estimated: from its rate, or ``inf`` if unknown."""

    def __init__(self, path: Path, workers: list[WorkerTally]) -> None:
        from codedla.io.outputs import as_text  # workers have no use for the file formats

        self._workers, self._as_text, self._count = workers, as_text, 0
        self._open: dict[int, _Times] = {}
        self._stack = contextlib.ExitStack()
        self._path = path

    def _open_file(self) -> None:
        """Not before the first round, so that a job that fails early replaces no file."""
        file = self._stack.enter_context(atomic.replacing(self._path))
        text = io.TextIOWrapper(file, "utf-8", newline="")
        self._stack.callback(text.detach)
        self._writer = csv.writer(text, lineterminator="\n")
        self._writer.writerow(["round", "worker", "host", "seconds", "estimated"])

    def begin(self, serial: int, workers: list[int]) -> None:
        if not self._count:
            self._open_file()
        self._flush(_OPEN_ROUNDS)
        self._open[serial] = _Times(self._count, time.monotonic(), workers)
        self._count += 1

    def end(self, serial: int) -> None:
        if current := self._open.get(serial):
            current.seconds = time.monotonic() - current.start

    def note(self, worker: int, reply: Reply) -> None:
        if (current := self._open.get(reply.serial)) and reply.stage <= Stage.HELD:
            current.progress[worker] = reply.work, time.monotonic() - current.start
            if reply.stage == Stage.HELD:
                current.complete.add(worker)

    def add(self, progress: list[tuple[float, float, bool]], seconds: float) -> None:
        """Record a whole round: how much work each worker did by when, and if that was all."""
        self.begin(serial := self._count, list(range(len(progress))))
        times = self._open[serial]
        times.seconds = seconds
        for worker, (work, when, complete) in enumerate(progress):
            times.progress[worker] = work, when
            if complete:
                times.complete.add(worker)

    def close(self) -> None:
        with self._stack:
            self._flush(0)

    def _flush(self, kept: int) -> None:
        while len(self._open) > kept:
            oldest = self._open.pop(next(iter(self._open)))
            for worker in oldest.workers:
                host = self._as_text(self._workers[worker].host)
                work, when = oldest.progress.get(worker, (0.0, 0.0))
                seconds, complete = when / work if work else math.inf, worker in oldest.complete
                if not complete:  # it may have stalled since its last word
                    seconds = max(seconds, oldest.seconds / max(1, 2 * work))
                if work or not complete:
                    self._writer.writerow(
                        [oldest.number, worker, host, f"{seconds:.6g}", int(not complete)]
                    )
