"""What every table offers, whatever file it came from. Columns are numbered from 0 in the code,
and from 1 for users."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array

MOST_COLUMNS = 2**24
_LISTED = 12


class Labels(NamedTuple):
    """A column as categories: row i has ``texts[codes[i]]``."""

    texts: list[str]
    codes: Array
    numbers: list[str | None]  # each text in the spelling of `number_label`, if it is a number


class Table(ABC):
    labelled = False  # its last column is known to be the target
    from_zero = False  # it is a LIBSVM file that counts its features from 0

    def __init__(self, path: str, rows: int, width: int, names: list[str] | None) -> None:
        if width > MOST_COLUMNS:
            raise ValueError(f"it has {width} columns, past the limit of {MOST_COLUMNS}")
        if not rows or not width:
            raise ValueError("it has no data")
        self.path, self.rows, self.width, self.names = path, rows, width, names
        self.notes: list[str] = []  # what was left out, to tell the user

    @abstractmethod
    def numbers(self, column: int) -> Array:
        """Return a column of finite numbers, or raise an error that says where it is not."""

    @abstractmethod
    def measurements(self, column: int) -> Array:
        """Return a column of numbers that may have infinities, and NaN for gaps."""

    def labels(self, column: int) -> Labels:
        values, codes = np.unique(self.numbers(column), return_inverse=True)
        texts = [number_label(str(value)) for value in values]
        return Labels(texts, codes, list(texts))

    def matrix(self, columns: Sequence[int] | Array) -> Any:
        """Return these columns as an array, or as a sparse one if the file is."""
        values = np.empty((self.rows, len(columns)), np.int64)
        for place, column in enumerate(columns):
            numbers = self.numbers(int(column))
            values = values.astype(np.promote_types(values.dtype, numbers.dtype), copy=False)
            values[:, place] = numbers
        return values

    def with_features(self, count: int, from_zero: bool) -> "Table":
        """Return the table with ``count`` features, if its format leaves their number open."""
        return self

    def lookup(self, name: str) -> int | None:
        """Return the column of this name, in any letter case."""
        for fold in (str, str.casefold):
            found = [i for i, each in enumerate(self.names or ()) if fold(each) == fold(name)]
            if len(found) > 1:
                raise ValueError(
                    f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both {name!r}"
                )
            if found:
                return found[0]
        return None

    def find(self, name: str) -> int:
        """Return the column of this name, or else of this number."""
        if (column := self.lookup(name := name.strip())) is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        if self.labelled and name.casefold() in ("label", "y"):
            return self.width - 1
        raise ValueError(f"{self.path} has no column {name!r}; {self.listing()}")

    def listing(self) -> str:
        if self.names is None:
            return f"its columns have no names, and are numbered 1 to {self.width}"
        more = f" and {self.width - _LISTED} more" * (self.width > _LISTED)
        return f"it has {', '.join(map(repr, self.names[:_LISTED]))}{more}"

    def title(self, column: int) -> str:
        named = self.names is not None and self.names[column]
        return f"column {named!r}" if named else f"column {column + 1}"

    def unnamed(self) -> list[int]:
        """Return the columns that a header leaves blank, as it does for row numbers."""
        return [column for column, name in enumerate(self.names or ()) if not name]

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def fault(self, row: int, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, {self.place(row)}, {self.title(column)}: {cause}")

    def finite(self, values: Array, column: int) -> Array:
        if values.dtype.kind not in "biufc":
            raise self.fault(0, column, f"{str(values[0])!r} is {TEXT}")
        if not (finite := np.isfinite(values)).all():
            row = int(np.argmin(finite))
            raise self.fault(row, column, MISSING if np.isnan(values[row]) else INFINITE)
        return values.astype(np.int64) if values.dtype.kind == "b" else values


MISSING = "the value is missing; fill it in, or remove the row"
INFINITE = "the value is infinite"
TEXT = "not a number; `fit` takes such a column with --one-hot, or leaves it out with --drop"


def number_label(text: str) -> str:
    """Return one spelling for all ways to write a number: +1, 1.0 and 1e0 are all 1."""
    number = Decimal(text)
    if number == number.to_integral_value() and number.adjusted() < 40:
        return str(int(number))
    return repr(float(number))


class MatrixTable(Table):
    """An array or a sparse matrix, and perhaps a target that was stored beside it."""

    def __init__(self, path: str, values: Any, target: Array | None = None) -> None:
        if values.ndim not in (1, 2):
            raise ValueError(f"it has shape {values.shape}, and a table has 2 dimensions")
        values = values.reshape(-1, 1) if values.ndim == 1 else values
        self.labelled = target is not None
        super().__init__(path, values.shape[0], values.shape[1] + self.labelled, None)
        self.values = scipy.sparse.csc_array(values) if scipy.sparse.issparse(values) else values
        self.target = target

    def _column(self, column: int) -> Array:
        if self.target is not None and column == self.width - 1:
            return self.target
        values = self.values[:, [column]]
        return (values.toarray() if scipy.sparse.issparse(values) else values)[:, 0]

    def numbers(self, column: int) -> Array:
        return self.finite(self._column(column), column)

    def measurements(self, column: int) -> Array:
        values = self._column(column)
        return self.numbers(column) if _is_text(values) else values

    def labels(self, column: int) -> Labels:
        values = self._column(column)
        return text_labels(self, values, column) if _is_text(values) else super().labels(column)

    def matrix(self, columns: Sequence[int] | Array) -> Any:
        if not len(columns) or max(columns) >= self.values.shape[1] or _is_text(self.values):
            return super().matrix(columns)
        values = self.values[:, columns]
        if scipy.sparse.issparse(values):
            faults = (
                np.searchsorted(values.indptr, np.flatnonzero(~np.isfinite(values.data)), "right")
                - 1
            )
        else:
            faults = np.flatnonzero(~np.isfinite(values).all(axis=0))
        if len(faults):
            self.numbers(int(columns[faults[0]]))
        return values


class ColumnTable(Table):
    """Named arrays of one length."""

    def __init__(self, path: str, names: list[str], columns: list[Array]) -> None:
        super().__init__(path, len(columns[0]) if columns else 0, len(names), names)
        self._columns = columns

    def _column(self, column: int) -> Array:
        values = self._columns[column]
        if np.ma.is_masked(values):
            raise self.fault(int(np.argmax(np.ma.getmaskarray(values))), column, MISSING)
        return np.asarray(values)

    def numbers(self, column: int) -> Array:
        return self.finite(self._column(column), column)

    def measurements(self, column: int) -> Array:
        values = self._columns[column]
        return self.numbers(column) if _is_text(values) else np.ma.filled(values, np.nan)

    def labels(self, column: int) -> Labels:
        values = self._column(column)
        plain = values.dtype.kind in "iuf"
        return super().labels(column) if plain else text_labels(self, values, column)


def _is_text(values: Any) -> bool:
    return values.dtype.kind not in "biufc"


def text_labels(table: Table, values: Array, column: int) -> Labels:
    texts, codes = np.unique(np.char.strip(values.astype(str)), return_inverse=True)
    if not texts[0]:
        raise table.fault(int(np.argmin(codes)), column, MISSING)
    return Labels(texts.tolist(), codes, [None] * len(texts))
