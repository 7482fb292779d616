"""Several files as one table, which only the workers read.

They first describe each file. From that the root works out one layout, with the categories and
classes of all, by which the workers then load them for the fit.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from codedla._checks import Array
from codedla.drivers.tasks.driver import Executor
from codedla.io.sources import Source
from codedla.io.tables.encoding import Categories, Encoding
from codedla.io.tables.libsvm import LibsvmTable
from codedla.io.tables.table import Labels, folded
from codedla.models import parts
from codedla.models.tables import Data, Layout, Recipe
from codedla.pools.pool import Pool

T = TypeVar("T")
_CHUNK = 2**20


class _Description(NamedTuple):
    layout: Layout  # as if it were the only file
    labels: dict[str, Labels]  # of the categorical columns, by `_keys`
    titles: dict[int, str]
    open_ended: bool  # its format does not say how many features there are
    goal: str
    rows: int
    entries: int
    notes: list[str]
    digest: str


class Files:
    def __init__(self, pool: Pool, paths: Sequence[Path], recipe: Recipe, digests: bool) -> None:
        self._pool = pool
        self._recipe = recipe
        self.paths = paths
        self.name = f"{paths[0]} and {len(paths) - 1} more"
        found = self._on_each(partial(_describe, recipe, digests))
        for path, each in zip(paths, found, strict=True):
            _check_alike(paths[0], found[0], path, each)
        self.notes = [note for each in found for note in each.notes]
        self.layout = self._joined(found)
        self.goal = found[0].goal
        self.rows = sum(each.rows for each in found)
        self._entries = sum(each.entries for each in found)
        content = ascii([self.layout, [each.digest for each in found]])
        self.identity = {"features": f"sha256:{hashlib.sha256(content.encode()).hexdigest()}"}

    def _on_each(self, task: Callable[[Path], T]) -> list[T]:
        executor = Executor(self._pool)
        try:
            return list(executor.map(task, self.paths))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _joined(self, found: list[_Description]) -> Layout:
        first = found[0]
        encoding = first.layout.encoding
        merged = {}
        for column, key in _keys(first.layout, first.open_ended, first.titles).items():
            merged[column] = _categories([each.labels[key] for each in found])
        classes = merged.pop(encoding.target, None)
        encoding = dataclasses.replace(encoding, one_hot=merged)
        layout = first.layout._replace(encoding=encoding, classes=classes)
        self.notes += layout.review(self.name, first.titles)
        if not first.open_ended:
            return layout
        return layout._replace(encoding=_widest(encoding, [each.layout.encoding for each in found]))

    def columns_in_use(self) -> Any:
        if not 0 < self._entries < self.layout.encoding.features / 2:
            return slice(None)
        found = self._on_each(partial(_columns_of, self._recipe, self.layout))
        return np.unique(np.concatenate(found))

    def loader(self, columns: Any) -> Callable[[Path], Data]:
        return partial(_load, self._recipe, self.layout, columns)


def _describe(recipe: Recipe, digest: bool, path: Path) -> _Description:
    table = recipe.read(path)
    layout = recipe.layout(table)
    X = layout.data(table, layout.encoding.columns)[0]
    open_ended = isinstance(table, LibsvmTable)
    labels = {
        key: table.labels(column)._replace(codes=np.empty(0, int))
        for column, key in _keys(layout, open_ended, layout.categorical).items()
    }
    return _Description(
        layout,
        labels,
        {column: table.title(column) for column in layout.categorical},
        open_ended,
        recipe.goal(table, layout),
        table.rows,
        parts.entries(X),
        table.notes,
        _digest(path) if digest else "",
    )


def _keys(layout: Layout, open_ended: bool, columns: Any) -> dict[int, str]:
    """Return what these columns are known by in every file."""
    encoding = layout.encoding
    if encoding.names is not None:
        return {column: folded(encoding.names[column]) for column in columns}
    label = encoding.width - 1 if open_ended else None
    return {
        column: "label" if column == label else str(column - encoding.from_zero)
        for column in columns
    }


def _check_alike(first_path: Path, first: _Description, path: Path, other: _Description) -> None:
    ours = _roles(first)
    theirs = _roles(other)
    if ours["columns"] != theirs["columns"]:
        raise ValueError(f"{path} has other columns than {first_path}")
    for option in ours:
        if ours[option] != theirs[option]:
            raise ValueError(
                f"{path} and {first_path} number their columns differently, so {option} would "
                "not mean the same in both"
            )


def _roles(described: _Description) -> dict[str, Any]:
    layout = described.layout
    encoding = layout.encoding

    def known_as(columns: Any) -> list[str]:
        return sorted(_keys(layout, described.open_ended, columns).values())

    unnamed = None if described.open_ended else encoding.width
    return {
        "columns": unnamed if encoding.names is None else known_as(range(encoding.width)),
        "--target": known_as([encoding.target]),
        "--weights": known_as([] if layout.weights is None else [layout.weights]),
        "--drop": known_as(encoding.dropped),
        "--one-hot": known_as(encoding.one_hot),
    }


def _widest(first: Encoding, encodings: list[Encoding]) -> Encoding:
    """A LIBSVM file may lack the last features, and the one numbered 0."""
    from_zero = any(each.from_zero for each in encodings)
    width = max(each.width + (from_zero and not each.from_zero) for each in encodings)
    target = width - 1 if first.target == first.width - 1 else first.target
    return dataclasses.replace(first, width=width, from_zero=from_zero, target=target)


def _categories(found: list[Labels]) -> Categories:
    numbers = {t: n for each in found for t, n in zip(each.texts, each.numbers, strict=True)}
    return Categories.of(Labels(list(numbers), np.empty(0, int), list(numbers.values())))


def _digest(path: Path) -> str:
    source = Source.of(path)
    digest = hashlib.sha256(ascii(source.member).encode())
    with Path(source.path).open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _load(recipe: Recipe, layout: Layout, columns: Any, path: Path) -> Data:
    X, y, weights = layout.data(*layout.encoding.align(recipe.read(path)))
    return X if isinstance(columns, slice) else X[:, columns], y, weights


def _columns_of(recipe: Recipe, layout: Layout, path: Path) -> Array:
    return np.unique(_load(recipe, layout, slice(None), path)[0].nonzero()[1])
