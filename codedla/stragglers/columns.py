"""Which columns of a log hold its rounds, its workers and its seconds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.io.tables.encoding import Categories
from codedla.io.tables.table import Table

# By preference. "time" is the round where another column has the seconds.
_SECONDS = ("seconds", "duration", "elapsed", "runtime", "latency", "batch_time", "batch_time_norm")
_STEP_TIMES = ("compute_time", "step_time", "iter_time", "iteration_time")
DURATIONS = (
    *_SECONDS,
    "ms",
    "milliseconds",
    *(f"{name}_ms" for name in (*_SECONDS, "time")),
    *(f"{name}{unit}" for name in _STEP_TIMES for unit in ("", "_s", "_ms")),
)
ROUNDS = ("round", "step", "iteration", "iter", "global_step", "batch", "batch_idx", "epoch")
_WORKERS = ("worker", "rank", "global_rank", "worker_id", "task", "executor", "node", "machine")
_HOSTS = ("host", "hostname", "node")
_PERHAPS_CLOCKS = ("time", "elapsed", "runtime")
ADVICE = "name the columns as FILE:ROUND,WORKER,SECONDS, or with read_trace's keywords"
_YEARS = 1e8  # seconds; a longer time is a date
_RISING_ROUNDS = 8  # so many times in a row do not rise by chance


class ColumnNames(NamedTuple):
    round: str | None = None
    worker: str | None = None
    seconds: str | None = None


class Columns(NamedTuple):
    """A table with no column of seconds is a wide one."""

    round: int | None
    worker: int | None
    seconds: int | None
    epoch: int | None
    host: int | None


def choose(table: Table, given: ColumnNames) -> Columns:
    def find(name: str | None, usual: Iterable[str]) -> int | None:
        return next(iter(_present(table, usual)), None) if name is None else table.find(name)

    worker = find(given.worker, (*_WORKERS, "host"))
    round_ = find(given.round, ROUNDS)
    if given.seconds is None:
        seconds = _seconds(table, round_, worker)
    else:
        seconds = table.find(given.seconds)
    time = find(None, ["time"])
    if round_ is None and time is not None and time != seconds:
        # If each worker has its own time, that is a clock, and tells no rounds.
        shared = worker is None or len(table.labels(time).texts) <= 0.75 * table.rows
        round_ = time if shared else None
    return Columns(round_, worker, seconds, find(None, ["epoch"]), find(None, _HOSTS))


def _present(table: Table, names: Iterable[str]) -> list[int]:
    return [c for c in map(table.lookup, names) if c is not None and not is_empty(table, c)]


def _seconds(table: Table, round_: int | None, worker: int | None) -> int | None:
    if table.width == 1 and table.parts is not None:  # a bare list of times from each worker
        return 0
    may_be_long = worker is not None or (round_ is not None and table.width == 2)
    found = _present(table, (*DURATIONS, "time") if may_be_long else DURATIONS)
    for column in found:
        if not _is_clock(table, column, worker):
            return column
    if found:
        raise ValueError(
            f"{table.path}: {table.title(found[0])} looks like a clock or a running total; log "
            f"how long each round took, or {ADVICE}"
        )
    if worker is not None:
        raise ValueError(
            f"{table.path} has no usual name for the seconds, or no times under it; {ADVICE}"
        )
    return None


def _is_clock(table: Table, column: int, worker: int | None) -> bool:
    if _name(table, column).removesuffix("_ms") not in _PERHAPS_CLOCKS:
        return False
    try:
        values = table.measurements(column) / unit(table, column)
    except ValueError:  # among text, a colon tells a time of day
        if all(":" in text for text in table.labels(column).texts):
            return True
        raise
    if is_date(values):
        return True
    workers = table.parts if worker is None else coded(table, worker)[0]
    if workers is None:  # then its rows may be workers, sorted by their times
        return False
    order = np.argsort(workers, kind="stable")
    rises = (values[order][1:] > values[order][:-1])[np.diff(workers[order]) == 0]
    return bool(np.bincount(workers).max() >= _RISING_ROUNDS and rises.all())


def is_date(seconds: Array) -> bool:
    finite = seconds[np.isfinite(seconds)]
    return bool(len(finite) and finite.min() > _YEARS)


def is_empty(table: Table, column: int) -> bool:
    try:
        return bool(np.isnan(table.measurements(column)).all())
    except ValueError:  # it has text
        return False


def _name(table: Table, column: int) -> str:
    return table.names[column].lower() if table.names else ""


def unit(table: Table, column: int) -> float:
    """Return how many of the column's units make a second."""
    return 1000 if re.fullmatch("(.*_)?(ms|milliseconds)", _name(table, column)) else 1


def coded(table: Table, column: int) -> tuple[Array, list[str]]:
    """Return each row's place among the column's sorted values, and those."""
    labels = table.labels(column)
    categories = Categories.of(labels)
    return categories.codes(labels), categories.values
