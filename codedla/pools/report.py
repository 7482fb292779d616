"""What a pool has done so far. It takes the same memory after any number of rounds."""

import copy
import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from codedla.io.plurals import counted

FORMAT_VERSION = 1
_BINS = 100  # to a factor of e, so quantiles are right to 0.5%
_TABLE_ROWS = 16
_CODE_FIELDS = ("driver", "code", "rate", "stragglers", "slow_nodes", "errors", "pieces", "count")


@dataclass
class WorkerTally:
    worker: int
    rank: int
    host: str
    late_rounds: int = 0
    used_pieces: int = 0
    wrong_rounds: int = 0
    dead: bool = False
    joining: bool = False  # it has yet to get its pieces, and counts as a straggler


class Tally:
    """The running counts behind a report."""

    def __init__(self, emulated: bool) -> None:
        self.workers: list[WorkerTally] = []
        self.used: set[int] = set()  # at any time
        self.codes: Counter[tuple[Any, ...]] = Counter()
        self.setup_seconds = 0.0
        self.pieces = self.overruns = self.bytes_sent = self.bytes_received = 0
        self.redundant_rounds = 0
        self.repairs = self.rebalances = 0
        self.tasks = self.backups = 0
        self.shuffle: dict[str, Any] | None = None  # of the last map_reduce
        self.bytes_mailed = 0  # from worker to worker
        self.started = time.monotonic()
        self.ended: float | None = None
        self.emulated = emulated
        self._histogram: Counter[int] = Counter()
        self._total = self._longest = 0.0

    def add_round(self, seconds: float, count: int = 1) -> None:
        self._histogram[round(_BINS * math.log(max(seconds, 1e-9)))] += count
        self._total += count * seconds
        self._longest = max(self._longest, seconds)

    def add_set_up(self, codings: Iterable[tuple[Any, ...]], seconds: float) -> None:
        self.setup_seconds += seconds
        for driver, code, rate, tolerance, pieces in codings:
            self.codes[(driver, code, rate, *tolerance, pieces)] += 1

    def quantile(self, share: float) -> float:
        left = share * self._histogram.total()
        for place, count in sorted(self._histogram.items()):
            left -= count
            if left <= 0:
                return min(math.exp(place / _BINS), self._longest)
        return 0.0

    def report(self) -> "Report":
        rounds = self._histogram.total()
        return Report(
            {
                "format": "codedla-report",
                "format_version": FORMAT_VERSION,
                "emulated": self.emulated,
                "rounds": rounds,
                "redundant_rounds": self.redundant_rounds,
                "repairs": self.repairs,
                "rebalances": self.rebalances,
                "tasks": self.tasks,
                "backups": self.backups,
                "map_reduce": self.shuffle,
                "round_seconds": {
                    "mean": self._total / max(1, rounds),
                    "median": self.quantile(0.5),
                    "p99": self.quantile(0.99),
                    "max": self._longest,
                },
                "setup_seconds": self.setup_seconds,
                "job_seconds": (self.ended or time.monotonic()) - self.started,
                "pieces": self.pieces,
                "overruns": self.overruns,
                "bytes_sent": self.bytes_sent,
                "bytes_received": self.bytes_received,
                "bytes_on_wire": self.bytes_sent + self.bytes_received + self.bytes_mailed,
                "codes": [
                    dict(zip(_CODE_FIELDS, (*code, count), strict=True))
                    for code, count in list(self.codes.items())  # another thread may add one
                ],
                "workers": [asdict(self.workers[worker]) for worker in sorted(self.used)],
            }
        )


class Report:
    """A snapshot of a pool's work, which prints as a short table."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain values, ready for JSON."""
        return copy.deepcopy(self._data)

    def __repr__(self) -> str:
        data = self._data
        times = ", ".join(f"{name} {value:.3g} s" for name, value in data["round_seconds"].items())
        lines = [
            f"{counted(data['rounds'], 'round')} on {counted(len(data['workers']), 'worker')} "
            f"in a job of {data['job_seconds']:.3g} s, "
            f"with {data['setup_seconds']:.3g} s of set-up",
            f"time to answer{' (emulated)' if data['emulated'] else ''}: {times}",
        ]
        if data["emulated"]:
            pieces = counted(data["pieces"], "piece")
            lines.append(f"{data['overruns']} of {pieces} overran their pace")
        for key, why in (
            ("repairs", "workers were lost or came back"),
            ("rebalances", "speeds differ"),
        ):
            if data.get(key):
                lines.append(f"pieces were moved {counted(data[key], 'time')} because {why}")
        if data.get("tasks"):
            lines.append(f"{counted(data['tasks'], 'task')}, {counted(data['backups'], 'backup')}")
        if shuffle := data.get("map_reduce"):
            lines.append(f"map_reduce: {shuffle['summary']}")
        if data["bytes_on_wire"] > (root := data["bytes_sent"] + data["bytes_received"]):
            lines.append(f"the root moved {root:,} of {data['bytes_on_wire']:,} bytes on the wire")
        lines += [
            f"{code['driver']}: code {code['code']}, rate {code['rate']:.3g}, "
            f"{counted(code['stragglers'], 'straggler')}, "
            f"{counted(code['pieces'], 'piece')} a worker"
            for code in data["codes"]
        ]
        return "\n".join([*lines, *self._table()])

    def _table(self) -> list[str]:
        workers = self._data["workers"]
        worst = sorted(workers, key=lambda w: (w["dead"], w["wrong_rounds"], w["late_rounds"]))
        shown = sorted(worst[-_TABLE_ROWS:], key=lambda w: w["worker"])
        width = max([4, *(len(w["host"]) for w in shown)])
        lines = [f"worker  rank  {'host':{width}}  late rounds  used pieces"]
        for w in shown:
            notes = ["dead"] if w["dead"] else []
            if w.get("joining"):
                notes.append("still setting up, so a straggler")
            if w["wrong_rounds"]:
                notes.append(f"wrong in {counted(w['wrong_rounds'], 'round')}")
            lines.append(
                f"{w['worker']:6}  {w['rank']:4}  {w['host']:{width}}  {w['late_rounds']:11}  "
                f"{w['used_pieces']:11}  {', '.join(notes)}".rstrip()
            )
        if len(shown) < len(workers):
            lines.append(f"and {counted(len(workers) - len(shown), 'worker')}, late no more often")
        return lines
