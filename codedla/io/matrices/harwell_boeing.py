"""Assembled Harwell-Boeing files. SciPy's reader knows too few of Fortran's formats for them."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io import limits
from codedla.io.matrices import entries

_SYMMETRIES = {"S": "symmetric", "Z": "skew-symmetric", "H": "hermitian"}
_FORMAT = re.compile(r"\((?:(?P<scale>-?\d+)P,?)?(?P<each>\d*)(?P<letter>[IFEDG])S?(?P<width>\d+)")
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))(?:(?:[ED]|(?=[-+]))([-+]?\d+))?")


def read(content: bytes, notes: list[str]) -> Any:
    text = content.decode("latin-1").split("\n")
    kind, *sizes = text[2].upper().split()[:4]
    rows, columns, count = map(int, sizes)
    if kind[2] != "A":
        raise ValueError(f"line 3 gives the type {kind}, which is not assembled; assemble it")
    limits.check_shape((rows, columns), count)
    sides = any(map(int, text[1].split()[4:]))
    if sides:
        notes.append("left out its right-hand sides")
    formats = iter(re.findall(r"\([^)]*\)", "".join(text[3:4]).upper().replace(" ", "")))
    lines = (each for each in itertools.islice(enumerate(text, 1), 4 + sides, None))
    starts = _section(lines, next(formats, ""), columns + 1, np.int64) - 1
    indices = _section(lines, next(formats, ""), count, np.int64) - 1
    values = _values(lines, next(formats, ""), count, kind[0])
    if starts[-1] != count:
        raise ValueError(f"line 3 declares {count} entries, but it has {starts[-1]}")
    if not sides and (extra := next((n for n, line in lines if line.strip()), None)):
        raise ValueError(f"line {extra} comes after the {count} entries that line 3 declares")
    matrix = entries.checked(scipy.sparse.csc_array((values, indices, starts), (rows, columns)))
    if kind[1] not in _SYMMETRIES:
        return matrix
    if rows != columns:
        raise ValueError(f"it is declared {_SYMMETRIES[kind[1]]}, but is {rows} x {columns}")
    return entries.mirrored(matrix.tocoo(), _SYMMETRIES[kind[1]])


def _values(lines: Iterator[tuple[int, str]], form: str, count: int, field: str) -> Array:
    if field == "P":
        return np.ones(count)
    if field == "C":
        return _section(lines, form, 2 * count, np.float64).view(np.complex128)
    return _section(lines, form, count, np.int64 if "I" in form else np.float64)


def _section(lines: Iterator[tuple[int, str]], form: str, count: int, dtype: Any) -> Array:
    """Read ``count`` numbers in the Fortran format ``form``."""
    parts = _FORMAT.match(form)
    if parts is None:
        raise ValueError(f"line 4 has the format {form!r}, not one like (10I8) or (1P,4E20.12)")
    width = int(parts["width"])
    found: list[int | float] = []
    while len(found) < count:
        number, line = next(lines, (0, ""))
        if not number:
            raise ValueError("it is truncated: line 3 declares more entries")
        fields = line.upper().split()  # some writers, SciPy among them, ignore their own widths
        due = min(int(parts["each"] or 1), count - len(found))
        if len(fields) < due and len(line.rstrip()) == due * width:  # the fields touch
            fields = [line[at : at + width].strip().upper() for at in range(0, due * width, width)]
        try:
            found += [int(each) if dtype is np.int64 else _real(each, parts) for each in fields]
        except ValueError:
            raise ValueError(f"line {number} does not fit the format {form}") from None
    if len(found) > count:
        raise ValueError(f"line {number} has more numbers than line 3 declares")
    return np.array(found, dtype)


def _real(field: str, form: re.Match[str]) -> float:
    found = _NUMBER.fullmatch(field)
    # Under F, Fortran would imply a decimal point that a person may not have meant.
    if found is None or (form["letter"] == "F" and "." not in field and float(found[1])):
        raise ValueError(field)
    return float(f"{found[1]}E{found[2] or -int(form['scale'] or 0)}")
