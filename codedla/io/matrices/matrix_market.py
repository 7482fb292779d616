"""Matrix Market files, through SciPy.

Its reader takes the longest number that starts a field and skips the rest of the line, so it
would read ``1,5`` as 1 and ``2D+03`` as 2. The lines are checked first.
"""

import codecs
import inspect
import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.io

from codedla._checks import Array
from codedla.io import limits
from codedla.io.matrices import entries

_WHOLE = rb"[-+]?\d+"
_REAL = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?|nan))"
_VALUES = {
    b"pattern": [],
    b"integer": [_WHOLE],
    b"unsigned-integer": [_WHOLE],
    b"real": [_REAL],
    b"double": [_REAL],
    b"complex": [_REAL, _REAL],
}
_TRIANGULAR = (b"symmetric", b"skew-symmetric", b"hermitian")
_HEADER = re.compile(
    rb"\s*(?P<banner>%%?matrixmarket[ \t]+matrix[ \t]+(?P<form>coordinate|array)"
    rb"[ \t]+(?P<field>\S+)[ \t]+(?P<symmetry>\S+))[^\n]*\n"
    rb"(?:[ \t\r]*(?:%[^\n]*)?\n)*(?P<sizes>[^\n]*)(?:\n|\Z)",
    re.IGNORECASE,
)


def read(text: bytes) -> Any:
    text = text.removeprefix(codecs.BOM_UTF8)
    header = _HEADER.match(text)
    if header is None or header["field"].lower() not in _VALUES:
        raise ValueError(
            "its Matrix Market header is incomplete, misplaced, or not that of a matrix"
        )
    form, field, symmetry = (header[part].lower() for part in ("form", "field", "symmetry"))
    fields = [rb"\d+", rb"\d+", *_VALUES[field]] if form == b"coordinate" else _VALUES[field]
    _check_lines(text, header.end(), fields)
    # SciPy would mirror the entries without looking whether their images are listed too.
    triangle = form == b"coordinate" and symmetry in _TRIANGULAR
    told = b"general" if triangle else symmetry
    banner = b"%%MatrixMarket matrix " + b" ".join([form, field, told])
    # SciPy refuses a leading plus sign. Blank lines keep the numbers in its messages right.
    body = text[header.end() :].replace(b"+", b"")
    sizes = header["sizes"].strip()
    _check_sizes(sizes, form == b"array", symmetry, body)
    gap = b"\n%" * max(0, text.count(b"\n", 0, header.start("sizes")) - 1)
    del text, header
    matrix = mmread(io.BytesIO(b"".join([banner, gap, b"\n", sizes, b"\n", body, b"\n"])))
    if form == b"array":
        entries.check_diagonal(matrix.diagonal(), symmetry.decode())
        return matrix
    return entries.checked(entries.mirrored(matrix, symmetry.decode()) if triangle else matrix)


def sparse_arrays(reader: Callable[..., Any], source: Any, **options: Any) -> Any:
    """Call one of SciPy's readers, whose later versions warn unless told which class to give."""
    choosy = "spmatrix" in inspect.signature(reader).parameters
    return reader(source, **options, **({"spmatrix": False} if choosy else {}))


def mmread(source: Any) -> Any:
    return sparse_arrays(scipy.io.mmread, source)


def _check_lines(text: bytes, start: int, fields: list[bytes]) -> None:
    entry = rb"[ \t]+".join(fields)
    bad = re.compile(rb"^(?![ \t]*(?:" + entry + rb")?[ \t\r]*$).+", re.MULTILINE).search(
        text, start
    )
    if bad:
        line = text.count(b"\n", 0, bad.start()) + 1
        kind = "whole number(s)" if _REAL not in fields else "number(s) like 1.5e3"
        shown = bad[0][:60].decode(errors="replace").strip()
        raise ValueError(
            f"line {line} is {shown!r}, but its header calls for "
            f"{len(fields)} {kind}, separated by spaces"
        )


def _check_sizes(line: bytes, dense: bool, symmetry: bytes, body: bytes) -> None:
    """Refuse a header that promises more than there is, before SciPy takes memory for it."""
    if not re.fullmatch(rb"\d+\s+\d+" if dense else rb"\d+\s+\d+\s+\d+", line):
        raise ValueError(f"its line of sizes is {line[:60].decode(errors='replace')!r}")
    rows, columns, *listed = map(int, line.split())
    limits.check_shape((rows, columns), 0)  # its entries are all in the file
    if symmetry != b"general" and rows != columns:
        raise ValueError(f"it is declared {symmetry.decode()}, but is {rows} x {columns}")
    triangle = rows * (rows - 1 if symmetry == b"skew-symmetric" else rows + 1) // 2
    declared = listed[0] if listed else rows * columns if symmetry == b"general" else triangle
    blank = len(re.findall(rb"^[ \t\r]*$", body, re.MULTILINE))
    found = body.count(b"\n") + 1 - blank
    if found != declared:
        problem = "it is truncated: " if found < declared else ""
        raise ValueError(f"{problem}its header declares {declared} entries, but it has {found}")


def write(file: Any, values: Array) -> None:
    columns = values if values.ndim == 2 else values[:, np.newaxis]
    scipy.io.mmwrite(file, columns, symmetry="general")
