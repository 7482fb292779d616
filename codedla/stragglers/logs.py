"""Other systems' logs, as records of (round, worker, seconds)."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.io.sources import Source
from codedla.io.tables.table import ColumnTable, MatrixTable, Table
from codedla.stragglers import columns

LITHOPS = ("host_submit_tstamp", "worker_end_tstamp")
_NEXT = re.compile(r"[^\s,\ufeff]")


def kind(source: Source) -> str:
    """Tell Spark's events and other JSON from a text table."""
    with source.open() as file:
        start = file.read(2**12).removeprefix(codecs.BOM_UTF8).lstrip()
    if re.search(rb'"Event"\s*:\s*"[\w.]*SparkListener', start):
        return "spark"
    return "json" if start.startswith((b"{", b"[")) else "text"


def spark(file: IO[bytes], stage: int | None, notes: list[str]) -> tuple[Array, Array, list[str]]:
    """Return one stage's task indices, seconds and hosts. The default took the most task time."""
    stages: dict[int, list[tuple[int, float, str]]] = defaultdict(list)
    failed: dict[int, int] = defaultdict(int)
    for number, event in _task_ends(file, notes):
        try:
            task = event["Task Info"]
            if task.get("Failed") or task.get("Killed"):
                failed[event["Stage ID"]] += 1
            else:
                seconds = (task["Finish Time"] - task["Launch Time"]) / 1000
                stages[event["Stage ID"]].append((task["Index"], seconds, task.get("Host", "")))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"line {number} is not a whole task record ({error})") from None
    ranked = sorted(stages, key=lambda each: -sum(task[1] for task in stages[each]))
    if not ranked:
        raise ValueError("it has no finished Spark task")
    busiest = f"the busiest stages are {', '.join(map(str, ranked[:8]))}"
    if stage is None:
        stage = ranked[0]
        notes.append(f"took the tasks of stage {stage} as one round; {busiest}")
    if stage not in stages:
        raise ValueError(f"it has no finished task in stage {stage}; {busiest}")
    if failed[stage]:
        notes.append(f"left out {counted(failed[stage], 'failed or killed task')}")
    indices, seconds, hosts = zip(*stages[stage], strict=True)
    return np.array(indices), np.array(seconds), list(hosts)


def _task_ends(file: IO[bytes], notes: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file, 1):
        if b"SparkListenerTaskEnd" in line:
            try:
                event = json.loads(line)
            except ValueError:
                if line.endswith(b"\n"):
                    raise ValueError(f"line {number} is not JSON") from None
                notes.append(f"left out line {number}, which was cut short")
                return
            if event.get("Event") == "SparkListenerTaskEnd":
                yield number, event


def records(source: Source, seconds: str | None) -> Table:
    """Return JSON objects as a table, less those that have no time, as a loss's may not."""
    notes: list[str] = []
    found = _values(source.read().decode("utf-8-sig"), notes)
    if found and all(isinstance(each, list) for each in found):
        return MatrixTable(source.path, np.array(found, float))
    if not all(isinstance(each, dict) for each in found):
        raise ValueError("it must be JSON objects, one a line or in a list")
    table = _table(source.path, found)
    wanted = [seconds] if seconds else [*columns.DURATIONS, "time", LITHOPS[1]]
    clock = next((column for column in map(table.lookup, wanted) if column is not None), None)
    if clock is not None and table.names:
        timed = [each for each in found if table.names[clock] in each]
        if untimed := len(found) - len(timed):
            notes.append(f"left out {counted(untimed, 'record')} with no {table.names[clock]!r}")
            table = _table(source.path, timed)
    elif table.width == 1:
        raise ValueError(f"each record needs its seconds, or {' and '.join(LITHOPS)}")
    table.notes += [f"{source.path}: {note}" for note in notes]
    return table


def _values(text: str, notes: list[str]) -> list[Any]:
    """Return JSON values that follow each other, with those of a list in its place."""
    found: list[Any] = []
    decoder = json.JSONDecoder()
    end = 0
    while start := _NEXT.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if not found or "\n" in text[start.start() :]:
                raise ValueError(f"line {error.lineno} is not JSON ({error.msg})") from None
            notes.append(f"left out line {error.lineno}, which was cut short")
            break
        nested = isinstance(value, list) and all(isinstance(v, dict | list) for v in value)
        found += value if nested else [value]
    return found


def _table(path: str, found: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for each in found for name in each))
    return ColumnTable(path, names, [_column([each.get(name) for each in found]) for name in names])


def _column(values: list[Any]) -> Array:
    whole = all(isinstance(value, int) for value in values)
    try:
        return np.array(values, int if whole else float).reshape(len(values))
    except (TypeError, ValueError, OverflowError):
        return np.array(["" if value is None else str(value) for value in values], object)
