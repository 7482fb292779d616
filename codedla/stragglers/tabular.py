"""A table or a list of records, arranged as times by round and worker."""

import re
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.io.tables import totals
from codedla.io.tables.table import Table
from codedla.stragglers import columns, logs
from codedla.stragglers.columns import ColumnNames, Columns, coded

_SUMMARIES = re.compile("total|sum|mean|average|avg|median|min|max", re.IGNORECASE)


class Trace(NamedTuple):
    times: Array  # (rounds, workers)
    workers: list[str]
    hosts: list[str] | None  # by worker
    notes: list[str]  # what was left out or assumed
    taken: str = ""  # which columns of a long table were read


def from_table(table: Table, given: ColumnNames, notes: list[str]) -> Trace:
    stamps = [column for name in logs.LITHOPS if (column := table.lookup(name)) is not None]
    if len(stamps) == 2 and given.seconds is None:
        latencies = table.measurements(stamps[1]) - table.measurements(stamps[0])
        taken = f"took {logs.LITHOPS[1]!r} less {logs.LITHOPS[0]!r} as one round's seconds"
        return wide(latencies[None], None, notes)._replace(taken=taken)
    chosen = columns.choose(table, given)
    if chosen.seconds is None:
        return _from_wide(table, chosen.round, notes)
    return _from_long(table, chosen.seconds, chosen, notes)


def _from_long(table: Table, clock: int, chosen: Columns, notes: list[str]) -> Trace:
    seconds = table.measurements(clock) / columns.unit(table, clock)
    if (seconds < 0).any():
        raise table.fault(int(np.argmax(seconds < 0)), clock, "a time cannot be negative")
    flags = table.lookup("estimated")
    if flags is not None and (count := int(np.nansum(table.measurements(flags)))):
        estimates = counted(count, "time is an estimate", "times are estimates")
        notes.append(f"{estimates}, for workers that a round did not wait for")
    workers, names, by_worker = _workers(table, chosen.worker)
    rounds, by_round = _rounds(table, chosen, workers)
    if workers is None:
        workers = np.arange(table.rows) if rounds is None else _occurrences(rounds)
    if rounds is None:
        rounds = _occurrences(workers)
    hosts = None
    if chosen.host is not None:
        codes, texts = coded(table, chosen.host)
        hosts = np.array(texts, object)[codes].tolist()
    unit = "seconds" if columns.unit(table, clock) == 1 else "milliseconds"
    taken = (
        f"took the rounds from {by_round}, the workers from {by_worker}, "
        f"and the {unit} from {table.title(clock)}"
    )
    return pivot(rounds, workers, seconds, names, hosts, notes)._replace(taken=taken)


def _workers(table: Table, column: int | None) -> tuple[Array | None, list[str] | None, str]:
    """Return each row's worker, their names, and what told them."""
    if column is not None:
        codes, names = coded(table, column)
        if len(names) > 1 or table.parts is None:
            return codes, names, table.title(column)
    return table.parts, None, f"the {'rows' if table.parts is None else 'files'}' order"


def _rounds(table: Table, chosen: Columns, workers: Array | None) -> tuple[Array | None, str]:
    """Return each row's round, and what told it. A step's number may not be enough."""
    if chosen.round is None:
        return None, "the rows' order"
    rounds, title = coded(table, chosen.round)[0], table.title(chosen.round)
    repeats = _occurrences(rounds if workers is None else _paired(rounds, workers))
    if not repeats.any():
        return rounds, title
    if chosen.epoch is not None and chosen.epoch != chosen.round:
        finer = _paired(coded(table, chosen.epoch)[0], rounds)
        if finer.max() > rounds.max():
            rounds, title = finer, f"{table.title(chosen.epoch)} with {title}"
            repeats = _occurrences(rounds if workers is None else _paired(rounds, workers))
    if workers is None or np.mean(repeats > 0) < 0.25:  # a few are retries
        return rounds, title
    if chosen.round == chosen.epoch:
        return _paired(rounds, repeats), f"{title} with the rows' order"
    if (passes := _passes(rounds, workers)) is not None:
        return _paired(passes, rounds), f"{title}, which restarts {counted(passes.max(), 'time')}"
    return rounds, title


def _passes(rounds: Array, workers: Array) -> Array | None:
    """Return how often each row's worker had started again, if all do so equally often."""
    order = np.argsort(workers, kind="stable")
    steps = np.diff(rounds[order], prepend=-1)
    firsts = _occurrences(workers[order]) == 0
    restarts = (steps < 0) & ~firsts
    counts = np.bincount(workers[order], restarts)[np.unique(workers)]
    afresh = (rounds[order][restarts] <= 1).all()  # unlike shuffled rows
    if not (afresh and counts.min() == counts.max() > 0 and steps[~firsts].all()):
        return None
    passes = np.empty_like(order)
    passes[order] = np.cumsum(restarts) - (np.cumsum(firsts) - 1) * int(counts[0])
    return passes


def _from_wide(table: Table, round_: int | None, notes: list[str]) -> Trace:
    table.text_advice = f"remove the column, or {columns.ADVICE}"
    ignored = {round_, *map(table.lookup, columns.ROUNDS), *table.unnamed()}
    kept = {}
    for column in sorted(set(range(table.width)) - ignored):
        values = table.measurements(column)
        if cause := _why_no_worker(table, column, values):
            notes.append(f"left out {table.title(column)}, which {cause}")
        else:
            kept[column] = values / columns.unit(table, column)
    if not kept:
        raise ValueError(f"{table.path} has no column of times; {columns.ADVICE}")
    notes.append(f"read a row as a round, and {counted(len(kept), 'column')} as workers")
    times = np.column_stack(list(kept.values()))
    totals.report(table, times)
    return wide(times, table.names and [table.names[column] for column in kept], notes)


def _why_no_worker(table: Table, column: int, values: Array) -> str | None:
    if np.isnan(values).all():
        return "is empty"
    if columns.is_date(values):
        return "looks like a clock"
    if table.names and _SUMMARIES.fullmatch(table.names[column]):
        return "sums up the others"
    steps = np.diff(values) if values.dtype.kind == "i" else np.zeros(0)
    if len(steps) > 2 and set(steps.tolist()) in ({1}, {0, 1}):
        raise ValueError(
            f"{table.path}: {table.title(column)} counts up, so it is no time; {columns.ADVICE}"
        )
    return None


def _paired(outer: Array, inner: Array) -> Array:
    """Return each row's place among the sorted pairs."""
    return np.unique(outer * (inner.max() + 1) + inner, return_inverse=True)[1]


def _occurrences(codes: Array) -> Array:
    """Return how often each entry's value has come before."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts


def pivot(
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
        notes.append(f"{counted(duplicates, 'duplicate time')}; kept the longest")
    complete = np.bincount(cells // len(ids), minlength=rounds.max() + 1) == len(ids)
    names = names or list(map(str, ids))
    _count_incomplete(complete, np.bincount(cells % len(ids), minlength=len(ids)), names, notes)
    times = longest[complete[cells // len(ids)]].reshape(-1, len(ids))
    return Trace(times, names, hosts and [hosts[i] for i in firsts], [])


def wide(times: Array, names: list[str] | None, notes: list[str]) -> Trace:
    known = ~np.isnan(times)
    complete = np.asarray(known.all(axis=1))
    names = names or list(map(str, range(times.shape[1])))
    _count_incomplete(complete, known.sum(axis=0), names, notes)
    return Trace(times[complete], names, None, [])


def _count_incomplete(complete: Array, counts: Array, names: list[str], notes: list[str]) -> None:
    """``counts`` says how many times each worker has."""
    if not complete.all():
        notes.append(f"left out {np.sum(~complete)} of {len(complete)} rounds as incomplete")
    if len(counts) and not complete.any():
        notes.append(f"worker {names[counts.argmin()]} has {counted(counts.min(), 'time')}")
