"""A matrix, a vector or a table, from a file in any format. Nothing is unpickled."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io.matrices import containers, entries, harwell_boeing, matrix_market, petsc
from codedla.io.matrices.containers import Members
from codedla.io.plurals import counted
from codedla.io.sources import Source, TextOptions
from codedla.io.tables import libsvm, totals
from codedla.io.tables.table import ColumnTable, MatrixTable, Table

_DEFAULTS = TextOptions()
_SUITESPARSE = "Problem.A"
_FEATURES, _TARGETS = ("x", "data", "features"), ("y", "target", "labels", "label")


def read_matrix(
    path: str | os.PathLike[str],
    options: TextOptions = _DEFAULTS,
    note: Callable[[str], object] = lambda text: None,
) -> Any:
    """Return an array or a sparse matrix. A .npy file is mapped, and one column is a vector."""
    source = Source.of(path)
    notes: list[str] = []
    with source.reading():
        found = _read(source, options, _one_array, notes)
        for each in notes:
            note(f"{source.path}: {each}")
        if not isinstance(found, Table) and found.dtype.names:
            found = _table(source, found)
        if not isinstance(found, Table):
            if found.dtype.kind not in "biufc":
                raise ValueError(f"it holds {found.dtype}, not numbers")
            return found
    values = _numbers(source, found)
    if found.names is not None:
        totals.report(found, values.real.reshape(found.rows, -1))
    for each in found.notes:
        note(each)
    return values


def _numbers(source: Source, table: Table) -> Any:
    if source.member is not None and source.kind() in ("text", "parquet", "libsvm"):
        return np.array(table.numbers(table.find(source.member)))
    if table.labelled:
        table.notes.append(f"{source.path}: left out the labels, which are {source.path}:label")
    advice = f"remove it, or choose one column as {source.path}:NAME"
    if table.unnamed():
        raise ValueError(
            f"{source.path}: column {table.unnamed()[0] + 1} has no name, and may be row numbers; "
            f"{advice}"
        )
    table.text_advice = advice if table.width > 1 else ""
    values = table.matrix(np.arange(table.width - table.labelled))
    return values[:, 0] if table.width == 1 else values


def read_table(path: str | os.PathLike[str], options: TextOptions = _DEFAULTS) -> Table:
    source = Source.of(path)
    with source.reading():
        if source.member is not None and source.kind() in ("text", "parquet", "libsvm"):
            raise ValueError(f"it is one table, so :{source.member} means nothing here")
        notes: list[str] = []
        found = _read(source, options, _arrays_as_table, notes)
        table = found if isinstance(found, Table) else _table(source, found)
    table.notes += [f"{source.path}: {note}" for note in notes]
    return table


def _read(
    source: Source, options: TextOptions, choose: Callable[[Source, Members], Any], notes: list[str]
) -> Any:
    kind = source.kind()
    if kind == "text":
        from codedla.io.tables.text import TextTable  # Arrow is slow to import

        return TextTable(source, options)
    if kind == "libsvm":
        return libsvm.read(source)
    if kind == "parquet":
        from codedla.io.tables import parquet

        return parquet.read(source.path)
    if kind in ("npz", "mat", "hdf5"):
        with containers.members(source.path, kind) as members:
            return choose(source, {n: partial(_summable, members[n], notes) for n in members})
    if kind == "petsc":
        return choose(source, _petsc_members(source, notes))
    if source.member is not None:
        raise ValueError(f"it is one matrix, so :{source.member} means nothing here")
    if kind == "npy":
        return _read_npy(source.path, notes)
    if kind == "mtx":
        return entries.summable(matrix_market.read(source.read()), notes)
    return entries.summable(harwell_boeing.read(source.read(), notes), notes)


def _petsc_members(source: Source, notes: list[str]) -> Members:
    """A system is usually saved as one matrix and then vectors. That matrix is the default."""
    members = petsc.members(source.content(), notes)
    if source.member is None and "Mat" in members and "Mat2" not in members:
        notes += [f"left out {source.path}:{name}" for name in members if name != "Mat"]
        members = {"Mat": members["Mat"]}
    return {name: partial(_summable, load, notes) for name, load in members.items()}


def _summable(load: Callable[[], Any], notes: list[str]) -> Any:
    return entries.summable(load(), notes)


def _read_npy(path: str, notes: list[str]) -> Array:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "mmap length" in str(error) or "mmap offset" in str(error):
            raise ValueError("it is truncated: its header promises more data") from error
        raise
    if surplus := os.path.getsize(path) - values.offset - values.nbytes:
        notes.append(
            f"left out {counted(surplus, 'byte')} after the array that its header declares"
        )
    return values


def _one_array(source: Source, members: Members) -> Any:
    if source.member is None:
        name = next(iter(members)) if len(members) == 1 else _SUITESPARSE
    else:
        name = source.member.lstrip("/")
    if name not in members:
        if not members:
            raise ValueError("it holds no array of numbers")
        raise ValueError(f"it holds {', '.join(members)}; choose one as {source.path}:NAME")
    return members[name]()


def _arrays_as_table(source: Source, members: Members) -> Any:
    """Take features and a target by their usual names, or else vectors as named columns."""
    if source.member is not None or len(members) < 2 or _SUITESPARSE in members:
        return _one_array(source, members)
    X, y = ([name for name in members if name.lower() in usual] for usual in (_FEATURES, _TARGETS))
    features = members[X[0]]() if len(X) == len(y) == 1 else np.empty(0)
    if features.ndim == 2 and (len(members) == 2 or min(features.shape) > 1):
        target = _vector(members[y[0]]())
        if target is None or len(target) != features.shape[0]:
            raise ValueError(f"{y[0]} must have one entry for each row of {X[0]}")
        table = MatrixTable(source.path, features, target)
        if others := [name for name in members if name not in X + y]:
            table.notes.append(f"{source.path}: left out {', '.join(others)}")
        return table
    columns = [vector for load in members.values() if (vector := _vector(load())) is not None]
    if len(columns) < len(members) or len(set(map(len, columns))) > 1:
        raise ValueError(
            f"it holds {', '.join(members)}, but a table is arrays named X and y, or vectors of "
            f"one length, or one array that you choose as {source.path}:NAME"
        )
    return ColumnTable(source.path, list(members), columns)


def _vector(values: Any) -> Array | None:
    if not values.ndim or max(values.shape) != np.prod(values.shape):
        return None
    return np.ravel(values.toarray() if scipy.sparse.issparse(values) else values)


def _table(source: Source, values: Any) -> Table:
    if not values.dtype.names:
        return MatrixTable(source.path, values)
    columns = [values[name] for name in values.dtype.names]
    if any(column.ndim != 1 for column in columns):
        raise ValueError("its records must form one list, with one value in each field")
    return ColumnTable(source.path, list(values.dtype.names), columns)
