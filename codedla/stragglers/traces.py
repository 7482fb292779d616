"""Run times from files."""

import logging
import math
import os
from collections.abc import Sequence

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.io import inputs
from codedla.io.plurals import counted
from codedla.io.sources import Source, TextOptions
from codedla.io.tables.joined import JoinedTable
from codedla.io.tables.table import Table
from codedla.stragglers import logs, tabular
from codedla.stragglers.columns import ColumnNames
from codedla.stragglers.tabular import Trace

_DEFAULTS = TextOptions()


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

    It reads what `codedla profile` writes, other long tables, JSON records, wide tables and arrays,
    Spark event logs and Lithops statistics. Of duplicates it keeps the longest, and it leaves out
    rounds that lack a worker. It logs their counts as warnings.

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
    trace = _load([Source.of(path)], ColumnNames(round, worker, seconds), stage, scale, _DEFAULTS)
    if trace.taken:
        logging.getLogger("codedla").info("%s", trace.taken)
    for note in trace.notes:
        logging.getLogger("codedla").warning("%s", note)
    return trace.times


def load(*paths: str | os.PathLike[str], scale: float = 1, text: TextOptions = _DEFAULTS) -> Trace:
    """Read one trace from one file, or from several tables, such as one for each rank."""
    return _load(list(map(Source.of, paths)), ColumnNames(), None, scale, text)


def _load(
    sources: Sequence[Source],
    given: ColumnNames,
    stage: int | None,
    scale: float,
    text: TextOptions,
) -> Trace:
    if _checks.amount("scale", scale) == math.inf:
        raise ValueError("scale must be finite")
    name = sources[0].path
    if sources[1:]:
        name += f" and {counted(len(sources) - 1, 'other file')}"
    notes: list[str] = []
    for source in sources:
        given = _named_columns(source) or given
    read = [_read(source, given, stage, text, notes) for source in sources]
    tables = [each for each in read if isinstance(each, Table)]
    if sources[1:] and len(tables) < len(sources):
        raise ValueError(f"{name}: only tables and JSON records can be joined; give one file")
    found = JoinedTable(name, tables) if sources[1:] else read[0]
    trace = tabular.from_table(found, given, notes) if isinstance(found, Table) else found
    if not len(trace.times):
        everyone = counted(len(trace.workers), "worker")
        causes = "; ".join(filter(None, [*notes[-1:], trace.taken]))
        raise ValueError(f"{name} has no round with a time for each of its {everyone}: {causes}")
    earlier = found.notes if isinstance(found, Table) else []
    return trace._replace(
        times=_checks.times(name, trace.times) * scale,
        notes=[*earlier, *(f"{name}: {note}" for note in notes)],
        taken=trace.taken and f"{name}: {trace.taken}",
    )


def _kind(source: Source) -> str:
    with source.reading():
        kind = source.kind()
        return logs.kind(source) if kind == "text" else kind


def _named_columns(source: Source) -> ColumnNames | None:
    """A member names a table's three columns, or else a Spark stage or an array."""
    if source.member is None or _kind(source) not in ("text", "parquet", "json"):
        return None
    if len(names := source.member.split(",")) != 3:
        raise ValueError(f"name the columns as {source.path}:ROUND,WORKER,SECONDS")
    return ColumnNames(*(name or None for name in names))


def _read(
    source: Source, given: ColumnNames, stage: int | None, text: TextOptions, notes: list[str]
) -> Table | Trace:
    kind = _kind(source)
    if kind == "json":
        with source.reading():
            return logs.records(source, given.seconds)
    if kind == "spark":
        with source.reading(), source.open() as file:
            stage = int(source.member) if source.member else stage
            indices, seconds, hosts = logs.spark(file, stage, notes)
        return tabular.pivot(0 * indices, indices, seconds, None, hosts, notes)
    if kind == "npy":  # a vector is one round, as for `emulate`
        return tabular.wide(np.atleast_2d(inputs.read_matrix(source.path)), None, notes)
    whole = source.member is None or kind in ("text", "parquet")
    return inputs.read_table(source.path if whole else f"{source.path}:{source.member}", text)
