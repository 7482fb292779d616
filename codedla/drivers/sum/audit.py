"""Comparing the pieces of a sum that two workers happened to compute from the same parts."""

from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.gradient.code import GradientCode
from codedla.drivers.sum import summands


class Heard(NamedTuple):
    worker: int
    piece: int
    value: Any


def dispute(code: GradientCode, heard: list[Heard]) -> range | None:
    """Return the first parts of a piece on which workers disagree by more than rounding."""
    firsts: dict[tuple[int, ...], Any] = {}
    for worker, piece, value in heard:
        own, extra = code.duties[worker]
        weights = own.get(piece) or extra.get(piece) or {}
        if value is None or set(weights.values()) != {1}:
            continue
        chunks = tuple(weights)
        if firsts.setdefault(chunks, value) is not value and _differ(value, [firsts[chunks]]):
            return code.chunks[chunks[0]]
    for chunks, value in firsts.items():
        singles = [firsts[chunk,] for chunk in chunks if (chunk,) in firsts]
        if 1 < len(singles) == len(chunks) and _differ(value, singles):
            return code.chunks[chunks[0]]
    return None


def _differ(total: Any, terms: list[Any]) -> bool:
    by_array = zip(summands.arrays(total), *map(summands.arrays, terms), strict=False)
    with np.errstate(all="ignore"):
        return any(_arrays_differ(first, rest) for first, *rest in by_array)


def _arrays_differ(total: Array, terms: list[Array]) -> bool:
    if any(term.shape != total.shape for term in terms):
        return True
    if summands.is_bfloat16(total):
        eps = 2.0**-7
    elif total.dtype.kind in "fc":
        eps = float(np.finfo(total.dtype).eps)
    else:
        return not np.array_equal(total, sum(terms))
    # Half the digits, since a GPU or a threaded library may add in another order each time.
    size = max(np.abs(array).max(initial=0) for array in (total, *terms))
    return bool(np.abs(total - sum(terms)).max(initial=0) > eps**0.5 * size)
