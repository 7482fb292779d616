"""How a table's columns become a model's features, the same way in training and afterwards."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.io.tables import totals
from codedla.io.tables.table import Labels, Table, composed, folded


@dataclass(frozen=True)
class Categories:
    """The distinct values of a column. If all are numbers, their spelling does not matter."""

    values: list[str]
    numeric: bool

    @classmethod
    def of(cls, labels: Labels) -> "Categories":
        numbers = {number for number in labels.numbers if number is not None}
        if None in labels.numbers:
            spellings = {composed(text): text for text in sorted(labels.texts)}
            return cls(sorted(spellings.values()), False)
        return cls(sorted(numbers, key=lambda text: (float(text), text)), True)

    def codes(self, labels: Labels) -> Array:
        """Return each row's place among the values, or -1."""
        places = {value: place for place, value in enumerate(self.values)}
        if self.numeric:
            found = [places.get(number or "", -1) for number in labels.numbers]
            return np.array(found)[labels.codes]
        same = {composed(value): place for value, place in places.items()}
        alike: dict[str, int] = {}
        for value, place in places.items():
            alike[folded(value)] = -1 if folded(value) in alike else place
        # An older model may tell apart two spellings of one text, so the exact one goes first.
        found = [
            places.get(text, same.get(composed(text), alike.get(folded(text), -1)))
            for text in labels.texts
        ]
        return np.array(found)[labels.codes]

    def twins(self, where: str) -> list[str]:
        """Tell of values that differ only in how they were typed, and so may be meant as one."""
        first: dict[str, str] = {}
        twins = []
        for value in self.values:
            words = folded(unicodedata.normalize("NFKC", value)).rstrip(".").split()
            if (other := first.setdefault(" ".join(words), value)) != value:
                twins.append(f"{other!r} and {value!r}")
        if not twins:
            return []
        more = f", as do {len(twins) - 1} more" if twins[1:] else ""
        return [
            f"{where}: {twins[0]} differ only in case, spacing or a full stop{more}, and count as "
            "different categories; spell them alike if they are one"
        ]


@dataclass(frozen=True)
class Encoding:
    """The features are the plain columns in their order, and then the one-hot ones'."""

    names: list[str] | None
    width: int
    from_zero: bool
    target: int
    dropped: list[int]
    one_hot: dict[int, Categories]

    @classmethod
    def learn(
        cls,
        table: Table,
        target: str | None,
        one_hot: Sequence[str],
        drop: Sequence[str],
        weights: int | None = None,
    ) -> "Encoding":
        """The column of ``weights`` is no feature, and so counts as dropped."""
        goal = table.width - 1 if target is None else table.find(target)
        dropped = _listed(table, drop) | (set() if weights is None else {weights})
        if list(one_hot) == ["all"] and table.lookup("all") is None:
            hot = set(range(table.width)) - dropped - {goal}
        else:
            hot = _listed(table, one_hot)
        if twice := (hot & dropped) | ({goal} & (hot | dropped)):
            raise ValueError(
                f"{table.path}: {table.title(min(twice))} can be only one of the target, one-hot "
                f"and {'the weights' if min(twice) == weights else 'dropped'}"
            )
        if unnamed := set(table.unnamed()) - dropped - hot - {goal}:
            raise ValueError(
                f"{table.path}: column {min(unnamed) + 1} has no name, and may be row numbers; "
                f"name it, or pass --drop {min(unnamed) + 1}"
            )
        if len(dropped) + 1 == table.width:
            raise ValueError(f"{table.path} has no column for features beside the target")
        for column, name in enumerate(table.names or ()):
            if name and column not in dropped:
                table.lookup(name)  # a name that is there twice could not be found again
        categories = {column: Categories.of(table.labels(column)) for column in sorted(hot)}
        return cls(table.names, table.width, table.from_zero, goal, sorted(dropped), categories)

    @property
    def _not_plain(self) -> list[int]:
        return [self.target, *self.dropped, *self.one_hot]

    @property
    def columns(self) -> Array:
        """Return the places of the training table's own columns. There may be millions."""
        return np.arange(self.width, dtype=np.int32)

    @property
    def features(self) -> int:
        plain = self.width - len(self._not_plain)
        return plain + sum(len(each.values) for each in self.one_hot.values())

    def align(self, table: Table) -> tuple[Table, Array]:
        """Return the table and, for each training column, the one of it that matches, or -1."""
        table = table.with_features(self.width - 1, self.from_zero)
        columns = self.columns
        if table.labelled and table.width == self.width == self.target + 1:
            return table, columns
        needed = np.delete(columns, [self.target, *self.dropped])
        places = np.full(self.width, -1)
        if self.names is not None and table.names is not None:
            for column in (*needed, self.target):
                found = table.lookup(self.names[column])
                if found is None and column != self.target:
                    raise ValueError(
                        f"{table.path} lacks the column {self.names[column]!r}; {table.listing()}"
                    )
                places[column] = -1 if found is None else found
            known = set(map(folded, self.names))
            if extra := [name for name in table.names if folded(name) not in known]:
                table.notes.append(
                    f"{table.path}: the model does not use {', '.join(map(repr, extra))}"
                )
            return table, places
        others = np.delete(columns, self.target)
        for order in ([] if table.labelled else [columns]) + [others, needed]:
            if len(order) == table.width - table.labelled:
                places[order] = np.arange(len(order))
                places[self.target] = table.width - 1 if table.labelled else places[self.target]
                if not table.labelled:
                    table.notes.append(f"{table.path}: matched the columns by position")
                return table, places
        raise ValueError(
            f"{table.path} has {table.width} columns, and there are no names to match them by; the "
            f"model was fitted on {self.width}, with the target"
        )

    def encode(self, table: Table, places: Array, target: Array | None = None) -> Any:
        """Return the features, which are sparse if the table is, or if any are one-hot.

        A ``target`` of numbers helps to tell a row of totals.
        """
        plain = table.matrix(np.delete(places, self._not_plain))
        if plain.dtype.kind == "c":
            raise ValueError(f"{table.path} has complex numbers, and models take real ones")
        if not scipy.sparse.issparse(plain):
            totals.report(table, plain, *([] if target is None else [target[:, None]]))
        blocks = [plain.astype(np.float64, copy=False)]
        for column, categories in self.one_hot.items():
            codes = categories.codes(table.labels(places[column]))
            rows = np.flatnonzero(codes >= 0)
            shape = table.rows, len(categories.values)
            blocks.append(scipy.sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape))
            if len(rows) < table.rows:
                unseen = counted(table.rows - len(rows), "row has", "rows have")
                table.notes.append(
                    f"{table.path}, {table.title(places[column])}: {unseen} "
                    "a category that the model has not seen, and it counts as none"
                )
        if len(blocks) == 1 and not scipy.sparse.issparse(plain):
            return blocks[0]
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")


def _listed(table: Table, options: Sequence[str]) -> set[int]:
    """Find columns, given one to an option or several with commas between."""
    names = (
        n
        for each in options
        for n in ([each] if table.lookup(each) is not None else each.split(","))
    )
    return set(map(table.find, names))
