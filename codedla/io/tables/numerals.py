"""Numbers as people write them, with a decimal point or a decimal comma.

A column's cells come joined by `JOINT`, so that one search covers them all.
"""

import re

import numpy as np

from codedla._checks import Array

JOINT = "\0"
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."])
_GROUPING = " '\u2019\u00a0\u202f"
_TRUTH = {"true": 1, "false": 0}
_START, _END = r"(?<![^\0])[-+\u2212]?", r"(?![^\0])"


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _grouped(mark: str) -> str:
    return rf"[1-9][0-9]{{0,2}}(?:[{_other(mark)}{_GROUPING}][0-9]{{3}})+"


def _number(mark: str) -> str:
    whole, fraction = rf"(?:[0-9]+|{_grouped(mark)})", rf"\{mark}[0-9]"
    # Only a point may stand first or last. A comma there is a delimiter.
    ending, bare = (r"\.?", rf"|{fraction}+") if mark == "." else ("", "")
    exponent = r"(?:(?:[eE][-+]?|[dD][-+])[0-9]{1,4})?"
    return rf"(?:{whole}(?:{fraction}+|{ending}){bare}){exponent}"


NUMBER = {mark: re.compile(_START + _number(mark) + _END) for mark in ".,"}
# Cells that are numbers with this mark only, and those that it could as well be grouping.
_PROOF = {
    mark: re.compile(
        _START + f"(?!{_number(_other(mark))}{_END})" + _number(mark) + _END,
    )
    for mark in ".,"
}
DOUBTFUL = re.compile(_START + r"[1-9][0-9]{0,2}[.,][0-9]{3}" + _END)
_NOT_PLAIN = re.compile(r"[^-+0-9.eE\0]")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def is_value(cell: str) -> bool:
    """Say whether a cell belongs in a column of numbers, though it may be unusable there."""
    return is_number(cell) or cell.lower().lstrip("+-") in ("inf", "nan", *_TRUTH)


def proven_marks(chunks: list[str]) -> set[str]:
    """Return the decimal marks of the cells that can be read in only one way."""
    return {
        mark
        for mark, proof in _PROOF.items()
        if any(
            ("." in chunk or "," in chunk) and mark in chunk and proof.search(chunk)
            for chunk in chunks
        )
    }


def plain(text: str, mark: str) -> str:
    """Rewrite numbers as Python reads them."""
    changes = {
        **dict.fromkeys(_GROUPING + _other(mark)),
        mark: ".",
        "\u2212": "-",
        "d": "e",
        "D": "e",
    }
    return text.translate(str.maketrans(changes))


def parse(chunk: str, mark: str) -> Array | None:
    """Return a chunk's numbers, as integers if they all are. Return None if a cell is no number."""
    if mark == "," or _NOT_PLAIN.search(chunk):
        if len(NUMBER[mark].findall(chunk)) <= chunk.count(JOINT):
            truths = [_TRUTH.get(cell, -1) for cell in chunk.lower().split(JOINT)]
            return np.array(truths) if min(truths) >= 0 else None
        chunk = plain(chunk, mark)
    cells = chunk.split(JOINT)
    for kind in (float,) if "." in chunk else (int, float):
        try:
            return np.array(list(map(kind, cells)), np.int64 if kind is int else np.float64)
        except (ValueError, OverflowError):
            continue
    return None
