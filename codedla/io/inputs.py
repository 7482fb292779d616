"""A matrix, a vector or a table, from a file in any format. Nothing is unpickled."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io.matrices import containers, harwell_boeing, matrix_market
from codedla.io.matrices.containers import Members
from codedla.io.sources import Source, TextOptions
from codedla.io.tables import libsvm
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
    with source.reading():
        found = _read(source, options, _one_array)
        if not isinstance(found, Table) and found.dtype.names:
            found = _table(source, found)
        if not isinstance(found, Table):
            if found.dtype.kind not in "biufc":
                raise ValueError(f"it holds {found.dtype}, not numbers")
            return found
    for each in found.notes:
        note(each)
    if source.member is not None and source.kind() in ("text", "parquet", "libsvm"):
        return np.array(found.numbers(found.find(source.member)))
    if found.labelled:
        note(f"{source.path}: left out the labels, which are {source.path}:label")
    if found.unnamed():
        raise ValueError(
            f"{source.path}: column {found.unnamed()[0] + 1} has no name, and may be row numbers; "
            f"remove it, or choose one column as {source.path}:NAME"
        )
    values = found.matrix(range(found.width - found.labelled))
    return values[:, 0] if found.width == 1 else values


def read_vector(
    path: str | os.PathLike[str], options: TextOptions, note: Callable[[str], object]
) -> Array:
    """Return a vector that was stored as one, or as a single row or column."""
    values = read_matrix(path, options, note)
    if values.ndim not in (1, 2) or max(values.shape) != np.prod(values.shape):
        raise ValueError(
            f"{os.fspath(path)} has shape {values.shape}, but must be one row or one column; "
            "choose a table's column as FILE:NAME"
        )
    return np.array(values.toarray() if scipy.sparse.issparse(values) else values).ravel()


def read_table(path: str | os.PathLike[str], options: TextOptions = _DEFAULTS) -> Table:
    source = Source.of(path)
    with source.reading():
        if source.member is not None and source.kind() in ("text", "parquet", "libsvm"):
            raise ValueError(f"it is one table, so :{source.member} means nothing here")
        found = _read(source, options, _arrays_as_table)
        return found if isinstance(found, Table) else _table(source, found)


def _read(source: Source, options: TextOptions, choose: Callable[[Source, Members], Any]) -> Any:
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
            return choose(source, members)
    if source.member is not None:
        raise ValueError(f"it is one matrix, so :{source.member} means nothing here")
    if kind == "npy":
        return _read_npy(source.path)
    with source.open() as file:
        return (matrix_market if kind == "mtx" else harwell_boeing).read(file.read())


def _read_npy(path: str) -> Array:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "mmap length" in str(error) or "mmap offset" in str(error):
            raise ValueError("it is truncated: its header promises more data") from error
        raise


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
