"""LIBSVM files, through scikit-learn, whose errors name no line. The label is the last column."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import scipy.sparse

from codedla import _lazy
from codedla._checks import Array
from codedla.io import limits
from codedla.io.plurals import counted
from codedla.io.sources import Source
from codedla.io.tables.table import MOST_COLUMNS, MatrixTable, Table

_REAL = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = re.compile(_REAL + rb"(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:" + _REAL + rb")*")


def read(source: Source) -> "LibsvmTable":
    datasets = _lazy.optional("sklearn.datasets", "learn", "reading LIBSVM")
    content = b"\n".join(line for _, line in _checked(io.BytesIO(source.read())))
    try:
        features, labels = datasets.load_svmlight_file(io.BytesIO(content), zero_based=True)
    except (ValueError, OverflowError):
        with source.open() as file:
            _find_disorder(file)
        raise
    features = scipy.sparse.csr_array(features)
    from_zero = bool((features.indices == 0).any())
    table = LibsvmTable(
        source.path, features, labels, features.shape[1] - (not from_zero), from_zero
    )
    if b"qid:" in content:
        table.notes.append(f"{source.path}: left out the query ids")
    return table


def _checked(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(file, 1):
        if line := line.removeprefix(codecs.BOM_UTF8).split(b"#")[0].strip():
            if not _LINE.fullmatch(line):
                label, *pairs = line.split()
                odd = [pair for pair in pairs if not _LINE.fullmatch(b"0 " + pair)] or [line]
                shown = odd[0] if _LINE.fullmatch(label) else label
                raise ValueError(
                    f"line {number} has {shown[:60].decode(errors='replace')!r}, but "
                    "LIBSVM calls for one numeric label and then pairs like 7:0.5"
                )
            yield number, line


def _find_disorder(file: IO[bytes]) -> None:
    for number, line in _checked(file):
        indices = list(map(int, re.findall(rb"(\d+):", line)))
        if indices != sorted(set(indices)):
            raise ValueError(f"line {number} does not list its features once each, in rising order")
        if indices and indices[-1] > MOST_COLUMNS:
            raise ValueError(
                f"line {number} has feature {indices[-1]}, past the limit of {MOST_COLUMNS}"
            )


class LibsvmTable(MatrixTable):
    """``stored`` has a column for each index as written, from 0 on."""

    def __init__(self, path: str, stored: Any, labels: Array, count: int, from_zero: bool) -> None:
        if count > MOST_COLUMNS:
            raise ValueError(f"it has {count} features, past the limit of {MOST_COLUMNS}")
        limits.check_shape((len(labels), count), stored.nnz)
        self._stored = stored
        self.from_zero = from_zero
        values = stored[:, int(not from_zero) :][:, :count]
        values.resize(len(labels), count)
        super().__init__(path, values, labels)

    def with_features(self, count: int, from_zero: bool) -> Table:
        if self.from_zero and not from_zero:
            raise ValueError(f"{self.path} has a feature 0, but the model's features count from 1")
        assert self.target is not None
        table = LibsvmTable(self.path, self._stored, self.target, count, from_zero)
        if unknown := self._stored.nnz - table.values.nnz:
            table.notes.append(
                f"{self.path}: left out {counted(unknown, 'value')} of features beyond the "
                f"model's {count}"
            )
        return table
