"""What every table offers, whatever file it came from. Columns are numbered from 0 in the code,
and from 1 for users."""

import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cached_property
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
    text_advice = ""  # what the user of this command can do about text among the numbers
    parts: Array | None = None  # for each row, which of several joined tables it came from

    def __init__(self, path: str, rows: int, width: int, names: list[str] | None) -> None:
        if width > MOST_COLUMNS:
            raise ValueError(f"it has {width} columns, past the limit of {MOST_COLUMNS}")
        if not rows or not width:
            raise ValueError("it has no data")
        self.path = path
        self.rows = rows
        self.width = width
        self.names = names
        self.notes: list[str] = []  # what was left out, to tell the user

    def numbers(self, column: int) -> Array:
        """Return a column of finite numbers, or raise an error that says where it is not."""
        values = self.measurements(column)
        if not (finite := np.isfinite(values)).all():
            row = int(np.argmin(finite))
            raise self.fault(row, column, MISSING if np.isnan(values[row]) else INFINITE)
        return values.astype(np.int64) if values.dtype.kind == "b" else values

    @abstractmethod
    def measurements(self, column: int) -> Array:
        """Return a column of numbers that may have infinities, and NaN for gaps."""

    @abstractmethod
    def labels(self, column: int) -> Labels: ...

    def matrix(self, columns: Sequence[int] | Array) -> Any:
        """Return these columns as an array, or as a sparse one if the file is."""
        values = np.empty((self.rows, len(columns)), np.int64, order="F")
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            apply = threads.map if self.rows > 2**14 else map  # threads pay only on long columns
            for place, numbers in enumerate(apply(self.numbers, map(int, columns))):
                if not np.can_cast(numbers.dtype, values.dtype):
                    done = values[:, :place]
                    values = np.empty_like(values, np.result_type(values, numbers))
                    values[:, :place] = done
                values[:, place] = numbers
        return values

    def with_features(self, count: int, from_zero: bool) -> "Table":
        """Return the table with ``count`` features, if its format leaves their number open."""
        return self

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for column, name in enumerate(self.names or ()):
            index.setdefault(folded(name), []).append(column)
        return index

    def lookup(self, name: str) -> int | None:
        """Return the column of this name, in any letter case."""
        alike = self._by_name.get(folded(name), [])
        found = [column for column in alike if self.names and self.names[column] == name] or alike
        if len(found) > 1:
            raise ValueError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both {name!r}"
            )
        return found[0] if found else None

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
        more = f" and {self.width - _LISTED} more" if self.width > _LISTED else ""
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

    def text_fault(self, row: int, column: int, cell: str) -> ValueError:
        cause = f"{cell[:60]!r} is not a number"
        return self.fault(
            row, column, f"{cause}; {self.text_advice}" if self.text_advice else cause
        )


MISSING = "the value is missing; fill it in, or remove the row"
INFINITE = "the value is infinite"


def composed(text: str) -> str:
    """Return one spelling for all ways that Unicode has to write the same letters."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    return composed(composed(text).casefold())


def number_label(text: str) -> str:
    """Return one spelling for all ways to write a number: +1, 1.0 and 1e0 are all 1."""
    number = Decimal(text)
    if number == number.to_integral_value() and number.adjusted() < 40:
        return str(int(number))
    return repr(float(number))


class _ArrayTable(Table):
    """A table whose columns are arrays already. A mask marks gaps."""

    @abstractmethod
    def _column(self, column: int) -> Array: ...

    def _whole(self, column: int) -> Array:
        values = self._column(column)
        if np.ma.is_masked(values):
            raise self.fault(int(np.argmax(np.ma.getmaskarray(values))), column, MISSING)
        return np.asarray(values)

    def measurements(self, column: int) -> Array:
        values = self._column(column)
        if _is_text(values):
            cells = list(map(str, self._whole(column)))
            row = next((row for row, cell in enumerate(cells) if re.search("[^-+.e0-9]", cell)), 0)
            raise self.text_fault(row, column, cells[row])
        return np.ma.filled(values, np.nan)

    def labels(self, column: int) -> Labels:
        values = self._whole(column)
        # Named columns of booleans keep their words.
        if values.dtype.kind in ("iuf" if self.names else "biufc"):
            distinct, codes = np.unique(self.numbers(column), return_inverse=True)
            numbers = [number_label(str(value)) for value in distinct]
            return Labels(numbers, codes, list(numbers))
        texts, codes = np.unique(np.char.strip(values.astype(str)), return_inverse=True)
        if not texts[0]:
            raise self.fault(int(np.argmin(codes)), column, MISSING)
        return Labels(texts.tolist(), codes, [None] * len(texts))


class MatrixTable(_ArrayTable):
    """An array or a sparse matrix, and perhaps a target that was stored beside it."""

    def __init__(self, path: str, values: Any, target: Array | None = None) -> None:
        if values.ndim not in (1, 2):
            raise ValueError(f"it has shape {values.shape}, and a table has 2 dimensions")
        values = values.reshape(-1, 1) if values.ndim == 1 else values
        self.labelled = target is not None
        super().__init__(path, values.shape[0], values.shape[1] + self.labelled, None)
        self.values = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else values
        self.target = target

    @cached_property
    def _by_column(self) -> Any:
        """Not made unless needed, since it takes memory for every column, however empty."""
        return self.values.tocsc() if scipy.sparse.issparse(self.values) else self.values

    def _column(self, column: int) -> Array:
        if self.target is not None and column == self.width - 1:
            return self.target
        values = self._by_column[:, [column]]
        return (values.toarray() if scipy.sparse.issparse(values) else values)[:, 0]

    def matrix(self, columns: Sequence[int] | Array) -> Any:
        if not len(columns) or np.max(columns) >= self.values.shape[1] or _is_text(self.values):
            return super().matrix(columns)
        sparse = scipy.sparse.issparse(self.values)
        whole = len(columns) == self.values.shape[1] and np.less(columns[:-1], columns[1:]).all()
        values = self.values if sparse and whole else self.values[:, columns]
        if sparse:
            faults = np.sort(values.indices[~np.isfinite(values.data)])
        else:
            faults = np.flatnonzero(~np.isfinite(values).all(axis=0))
        if len(faults):
            self.numbers(int(columns[faults[0]]))
        return values


class ColumnTable(_ArrayTable):
    """Named arrays of one length."""

    def __init__(self, path: str, names: list[str], columns: list[Array]) -> None:
        super().__init__(path, len(columns[0]) if columns else 0, len(names), names)
        self._columns = columns

    def _column(self, column: int) -> Array:
        return self._columns[column]


def _is_text(values: Any) -> bool:
    return values.dtype.kind not in "biufc"
