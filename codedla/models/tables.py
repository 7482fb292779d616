"""How `codedla fit` turns a table into a model's X, y and weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.io import inputs
from codedla.io.sources import TextOptions
from codedla.io.tables.encoding import Categories, Encoding
from codedla.io.tables.table import Table
from codedla.models import targets

Data = tuple[Any, Array, Array | None]


class Layout(NamedTuple):
    kind: str
    encoding: Encoding
    classes: Categories | None
    weights: int | None  # their column

    @property
    def categorical(self) -> dict[int, Categories]:
        target = {} if self.classes is None else {self.encoding.target: self.classes}
        return self.encoding.one_hot | target

    def review(self, path: str, titles: dict[int, str]) -> list[str]:
        """Check the categorical columns, which have these titles, and return notes on them."""
        if self.classes is not None:
            targets.check_classes(self.classes, path, titles[self.encoding.target])
        found = (each.twins(f"{path}, {titles[at]}") for at, each in self.categorical.items())
        return [note for notes in found for note in notes]

    def data(self, table: Table, places: Array, weighted: bool = True) -> Data:
        """``places`` says which of the table's columns each of the encoding's is."""
        table.text_advice = "choose another --target, or --model logistic for classes"
        y = targets.read(table, places[self.encoding.target], self.kind, self.classes)
        table.text_advice = "take the column with --one-hot, or leave it out with --drop"
        X = self.encoding.encode(table, places, y if self.classes is None else None)
        if self.weights is None or not weighted:
            return X, y, None
        table.text_advice = "choose other --weights"
        names = self.encoding.names
        column = table.find(names[self.weights]) if names and names != table.names else self.weights
        return X, y, _weights(table, column)


class Recipe(NamedTuple):
    """The command's options."""

    kind: str
    target: str | None
    one_hot: Sequence[str]
    drop: Sequence[str]
    weights: str | None
    text: TextOptions

    def read(self, path: Any) -> Table:
        return inputs.read_table(path, self.text)

    def layout(self, table: Table) -> Layout:
        weights = None if self.weights is None else table.find(self.weights)
        encoding = Encoding.learn(table, self.target, self.one_hot, self.drop, weights)
        classes = Categories.of(table.labels(encoding.target)) if self.kind == "logistic" else None
        return Layout(self.kind, encoding, classes, weights)

    def goal(self, table: Table, layout: Layout) -> str:
        if table.labelled and self.target is None:
            return "the label"
        return table.title(layout.encoding.target)


def _weights(table: Table, column: int) -> Array:
    weights = table.numbers(column)
    if weights.dtype.kind == "c":
        raise ValueError(f"{table.path} has complex numbers, and models take real ones")
    if weights.min() < 0:
        raise table.fault(int(np.argmax(weights < 0)), column, "a weight cannot be negative")
    return weights
