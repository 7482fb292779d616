"""Run times from files."""

import codecs
import logging
import math
import os
from typing import NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.io import inputs
from codedla.io.sources import Source, TextOptions
from codedla.io.tables.encoding import Categories
from codedla.io.tables.table import Table
from codedla.stragglers import logs

# By preference. "time" is the round where another column has the seconds.
_SECONDS = ("seconds", "duration", "elapsed", "runtime", "latency", "batch_time", "batch_time_norm")
_MILLISECONDS = ("ms", "milliseconds", *(f"{name}_ms" for name in (*_SECONDS, "time")))
_ROUNDS = ("round", "step", "iteration", "iter", "batch", "epoch", "time")
_WORKERS = ("worker", "rank", "worker_id", "task", "executor", "node", "machine", "host")
_HOSTS = ("host", "hostname", "node")
_DEFAULTS = TextOptions()


class ColumnNames(NamedTuple):
    round: str | None = None
    worker: str | None = None
    seconds: str | None = None


class Trace(NamedTuple):
    times: Array  # (rounds, workers)
    workers: list[str]
    hosts: list[str] | None  # by worker
    notes: list[str]  # what was left out or assumed


def read_trace(
    path: str | os.PathLike[str],
    *,
    round: str | None = None,
    worker: str | None = None,
    seconds: str | None = None,
    stage: int | None = None,
    scale: float = 1.0,
) -> Array:
    """Return the times in a file, shape (rounds, workers).

    It reads what `codedla profile` writes, other long tables, wide tables and arrays, Spark event
    logs and Lithops statistics. Of duplicates it keeps the longest, and it leaves out rounds that
    lack a worker. It logs their counts as warnings.

    Parameters
    ----------
    path : path
    round, worker, seconds : str, optional
        A long table's columns, if their names are unusual.
    stage : int, optional
        A Spark log's stage, whose tasks make one round. The default took the most task time.
    scale : float
        Multiplies all times.
    """
    trace = _load(Source.of(path), ColumnNames(round, worker, seconds), stage, scale, _DEFAULTS)
    for note in trace.notes:
        logging.getLogger("codedla").warning("%s", note)
    return trace.times


def load(path: str | os.PathLike[str], scale: float = 1.0, text: TextOptions = _DEFAULTS) -> Trace:
    return _load(Source.of(path), ColumnNames(), None, scale, text)


def _load(
    source: Source, columns: ColumnNames, stage: int | None, scale: float, text: TextOptions
) -> Trace:
    """A member names a Spark stage, the three columns with commas between, or an array."""
    if _checks.amount("scale", scale) == math.inf:
        raise ValueError("scale must be finite")
    notes: list[str] = []
    with source.reading(), source.open() as file:
        kind = source.kind()
        start = file.read(256).removeprefix(codecs.BOM_UTF8).lstrip() if kind == "text" else b""
        file.seek(0)
        found = None
        if start.startswith(b"{"):
            stage = int(source.member) if source.member else stage
            indices, seconds, hosts = logs.spark(file, stage, notes)
            found = _pivot(0 * indices, indices, seconds, None, hosts, notes)
        elif start.startswith(b"["):
            found = _wide(logs.lithops(file)[None], None, notes)
    if found is None:
        if source.member is not None and kind in ("text", "parquet"):
            if len(names := source.member.split(",")) != 3:
                raise ValueError(f"name the columns as {source.path}:ROUND,WORKER,SECONDS")
            columns = ColumnNames(*(name or None for name in names))
            source = Source(source.path)
        if kind == "npy":  # a vector is one round, as for `emulate`
            found = _wide(np.atleast_2d(inputs.read_matrix(source.path)), None, notes)
        else:
            table = inputs.read_table(
                f"{source.path}{f':{source.member}' if source.member else ''}", text
            )
            found = _from_table(table, columns, notes)
            notes[:0] = [note.removeprefix(f"{table.path}: ") for note in table.notes]
    if not len(found.times):
        raise ValueError(
            f"{source.path} has no round with a time for each of its {len(found.workers)} workers"
        )
    times = _checks.times(source.path, found.times) * scale
    return Trace(times, found.workers, found.hosts, [f"{source.path}: {note}" for note in notes])


def _from_table(table: Table, columns: ColumnNames, notes: list[str]) -> Trace:
    def find(given: str | None, usual: tuple[str, ...], *taken: int | None) -> int | None:
        if given is not None:
            return table.find(given)
        return next((c for c in map(table.lookup, usual) if c is not None and c not in taken), None)

    stamps = [column for name in logs.LITHOPS if (column := table.lookup(name)) is not None]
    if len(stamps) == 2 and columns.seconds is None:
        return _wide(
            (table.measurements(stamps[1]) - table.measurements(stamps[0]))[None], None, notes
        )
    worker = find(columns.worker, _WORKERS)
    usual = (*_SECONDS, *_MILLISECONDS)
    clock = find(columns.seconds, usual if worker is None else (*usual, "time"))
    round_ = find(columns.round, _ROUNDS, clock)
    if clock is None:
        return _from_wide_table(table, round_, worker, notes)
    seconds = table.measurements(clock).astype(float)
    if (seconds < 0).any():
        raise table.fault(int(np.argmax(seconds < 0)), clock, "a time cannot be negative")
    if table.names and table.names[clock].lower() in _MILLISECONDS:
        seconds /= 1000
    if (flags := table.lookup("estimated")) is not None and (count := table.numbers(flags).sum()):
        notes.append(f"{count} times are estimates, for workers that a round did not wait for")
    rounds = None if round_ is None else _coded(table, round_)[0]
    workers, names = (None, None) if worker is None else _coded(table, worker)
    if workers is None:
        workers = np.arange(table.rows) if rounds is None else _occurrences(rounds)
    hosts = None
    if (host := find(None, _HOSTS)) is not None:
        codes, texts = _coded(table, host)
        hosts = np.array(texts, object)[codes].tolist()
    rounds = _occurrences(workers) if rounds is None else rounds
    return _pivot(rounds, workers, seconds, names, hosts, notes)


def _from_wide_table(
    table: Table, round_: int | None, worker: int | None, notes: list[str]
) -> Trace:
    advice = f"name its columns as {table.path}:ROUND,WORKER,SECONDS, or with read_trace's keywords"
    if worker is not None:
        raise ValueError(f"{table.path} has no usual name for the seconds; {advice}")
    kept = [c for c in range(table.width) if c != round_ and c not in table.unnamed()]
    values = [table.measurements(column) for column in kept]
    for column, each in zip(kept, values, strict=True):
        steps = np.diff(each) if each.dtype.kind == "i" else np.zeros(0)
        if len(steps) > 2 and set(steps.tolist()) in ({1}, {0, 1}):
            raise ValueError(
                f"{table.path}: {table.title(column)} counts up, so it is no time; {advice}"
            )
    notes.append(f"read a row as a round, and {len(kept)} columns as workers")
    names = table.names and [table.names[column] for column in kept]
    return _wide(np.array(values, float).reshape(-1, table.rows).T, names, notes)


def _coded(table: Table, column: int) -> tuple[Array, list[str]]:
    labels = table.labels(column)
    categories = Categories.of(labels)
    return categories.codes(labels), categories.values


def _occurrences(codes: Array) -> Array:
    """Return how often each entry's value has come before."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts


def _pivot(
    rounds: Array,
    workers: Array,
    seconds: Array,
    names: list[str] | None,
    hosts: list[str] | None,
    notes: list[str],
) -> Trace:
    ids, firsts, workers = np.unique(workers, return_index=True, return_inverse=True)
    known = ~np.isnan(seconds)
    cells, places = np.unique((rounds * len(ids) + workers)[known], return_inverse=True)
    longest = np.full(len(cells), -np.inf)
    np.maximum.at(longest, places, seconds[known])
    if duplicates := len(places) - len(cells):
        notes.append(
            f"{duplicates} duplicate {'time' if duplicates == 1 else 'times'}; kept the longest"
        )
    complete = np.bincount(cells // len(ids), minlength=rounds.max() + 1) == len(ids)
    _count_incomplete(complete, notes)
    times = longest[complete[cells // len(ids)]].reshape(-1, len(ids))
    return Trace(times, names or list(map(str, ids)), hosts and [hosts[i] for i in firsts], [])


def _wide(times: Array, names: list[str] | None, notes: list[str]) -> Trace:
    complete = np.isnan(times).sum(axis=1) == 0
    _count_incomplete(complete, notes)
    return Trace(times[complete], names or list(map(str, range(times.shape[1]))), None, [])


def _count_incomplete(complete: Array, notes: list[str]) -> None:
    if not complete.all():
        notes.append(f"left out {np.sum(~complete)} of {len(complete)} rounds as incomplete")
