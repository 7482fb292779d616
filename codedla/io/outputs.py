"""Results, in the format that their file's name says."""

import csv
import gzip
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from codedla._checks import Array
from codedla.io import atomic
from codedla.io.matrices import matrix_market

_SUFFIXES = (".npy", ".mtx", ".mtx.gz", ".csv", ".txt")
# What a spreadsheet would take for a formula, a date, or a number that it spells differently.
_NOT_TEXT = re.compile(r"[-=+@'\t\r]|(?!(?:0|[1-9]\d{0,10})$)[.$(]?\d[-+.,:/%)\deE ]*$")


def check_output(path: Path, is_complex: bool = False) -> None:
    if not path.name.lower().endswith(_SUFFIXES):
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(_SUFFIXES)}")
    if is_complex and path.suffix.lower() in (".csv", ".txt"):
        raise ValueError(f"cannot write {path}: the result is complex; write .npy or .mtx")
    atomic.check_writable(path)


def write_matrix(path: Path, values: Array, names: Sequence[str] = ()) -> None:
    """Write a dense array. Only a .csv file has the column ``names``."""
    check_output(path, values.dtype.kind == "c")
    suffix = path.suffix.lower()
    if values.dtype.kind == "U" and suffix in (".mtx", ".gz"):
        raise ValueError(f"cannot write {path}: the result is text; write .csv or .npy")
    with atomic.replacing(path) as file:
        if suffix == ".npy":
            np.save(file, values, allow_pickle=False)
        elif suffix == ".mtx":
            matrix_market.write(file, values)
        elif suffix == ".gz":
            with gzip.GzipFile("", "wb", fileobj=file) as packed:
                matrix_market.write(packed, values)
        else:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            _write_text(text, values, names if suffix == ".csv" else (), suffix == ".csv")
            text.detach()


def _write_text(text: io.TextIOWrapper, values: Array, names: Sequence[str], commas: bool) -> None:
    writer = csv.writer(text, delimiter="," if commas else "\t", lineterminator="\n")
    if names:
        writer.writerow(map(as_text, names))
    for row in values if values.ndim == 2 else values[:, None]:
        writer.writerow(map(as_text, row.tolist()) if values.dtype.kind == "U" else row.tolist())


def as_text(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would change or run."""
    return f"'{label}" if _NOT_TEXT.match(label) else label
