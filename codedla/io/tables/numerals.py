"""Numbers as people write them, with a decimal point or a decimal comma."""

import contextlib
import re
from typing import Any, TypeAlias

import pyarrow
import pyarrow.compute as pc

from codedla._checks import Array

Cells: TypeAlias = Any  # a chunked Arrow array of text

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."])
TRUTH = {"true": "1", "false": "0"}
_GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}


def _number(mark: str) -> str:
    """Python and Arrow both take this pattern."""
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_GROUPING[mark]}][0-9]{{3}})+)"
    # Only a point may stand first or last. A comma there is a delimiter.
    digits = rf"{whole}(?:\.[0-9]*)?|\.[0-9]+" if mark == "." else f"{whole}(?:,[0-9]+)?"
    return f"[-+\u2212]?(?:{digits})(?:(?:[eE][-+]?|[dD][-+])[0-9]{{1,4}})?"


NUMBER = {mark: re.compile(_number(mark)) for mark in ".,"}


def marks(cell: str) -> list[str]:
    """Return the decimal marks with which a cell is a number."""
    return [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]


def is_value(cell: str) -> bool:
    """Say whether a cell belongs in a column of numbers, though it may be unusable there."""
    return bool(marks(cell)) or cell.lower().lstrip("+-") in ("inf", "nan", *TRUTH)


def matching(cells: Cells, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def characters(cells: Cells) -> bytes:
    return b"".join(chunk.buffers()[2] for chunk in cells.chunks)


def prove(cells: Cells, mark: str) -> bool:
    """Say whether a cell is a number with this decimal mark, and with no other."""
    ours, theirs = (NUMBER[each].pattern for each in (".," if mark == "." else ",."))
    return mark.encode() in characters(cells) and any(
        pc.any(pc.and_not(matching(part, ours), matching(part, theirs))).as_py()
        for part in (cells[:200], cells)
    )


def plain(cells: Cells, mark: str) -> Cells:
    """Rewrite numbers in lower case as programs read them."""
    changes = {**dict.fromkeys(_GROUPING[mark], ""), mark: ".", "\u2212": "-", "d": "e", **TRUTH}
    present = characters(cells)
    for old, new in changes.items():
        if old.encode() in present:
            cells = pc.replace_substring(cells, old, new)
    return cells


def parse(cells: Cells) -> Array | None:
    """Return plain numbers, as integers if they all are. Return None if a cell is no number."""
    if "." not in cells[0].as_py() and not characters(cells).translate(None, b"+-0123456789"):
        signed = b"+" in characters(cells)
        whole = pc.replace_substring_regex(cells, r"^\+\b", "") if signed else cells
        with contextlib.suppress(pyarrow.ArrowInvalid):
            return whole.cast("int64").to_numpy()
    with contextlib.suppress(pyarrow.ArrowInvalid):
        return cells.cast("float64").to_numpy()
    return None
