"""The values that a sum adds up: an array, or a tuple of arrays."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.pools.wire.channels import form_of

Plain: TypeAlias = Array | tuple[Array, ...]

_READY = frozenset(map(np.dtype, "fdFD"))
_SMALL_INTEGER = 2**36  # int64 holds the sum of a hundred million of these


@dataclass(frozen=True)
class Marked:
    """A summand with what its arrays do not say. Most need none of it, and travel bare."""

    plain: Plain
    halves: list[bool]  # by array: whether it is float16, held as float32
    labels: list[Labels]
    overflowed: bool = False


Summand: TypeAlias = Plain | Marked


def of(value: Any) -> Summand:
    """Check what a user's function returned."""
    values = value if isinstance(value, tuple) else (value,)
    if all(map(_ready, values)):
        return tuple(map(np.asarray, value)) if isinstance(value, tuple) else np.asarray(value)
    found = tuple(map(_array, values))
    halves = [array.dtype.char == "e" for array in found]
    labels = list(map(_checks.labels, values))
    found = tuple(map(_summable, found))
    plain = found if isinstance(value, tuple) else found[0]
    return Marked(plain, halves, labels) if any(halves) or any(labels) else plain


def _ready(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype in _READY or is_bfloat16(value)
    return isinstance(value, float)


def is_bfloat16(array: Array) -> bool:
    """That of ml_dtypes is sent and added as it is, since its purpose is to halve the bytes."""
    return array.dtype.kind == "V" and array.dtype.name == "bfloat16"


def _array(value: Any) -> Array:
    if _checks.sparse(value):
        raise TypeError("func returned a sparse matrix; return its toarray()")
    array = _checks.array("func's result", value)
    if isinstance(value, int | list) or array.dtype.kind == "O":
        objects = np.array(value, object)
        if objects.size and _all_integers(objects):  # Python's, which never wrap around
            small = max(map(abs, objects.flat)) <= _SMALL_INTEGER
            return objects.astype(np.int64) if small else objects
    if array.dtype.kind not in "biufc":
        kind = type(value).__name__
        if array.ndim:
            kind += f" of dtype {array.dtype}"
        raise TypeError(
            "func must return numbers (int, float or complex), an array or a tuple of those, "
            f"not {kind}"
        )
    return array


def _all_integers(objects: Array) -> bool:
    return all(isinstance(entry, int) for entry in objects.flat)


def _summable(array: Array) -> Array:
    """Like numpy.sum, count in the widest integers, and add float16 as float32."""
    if array.dtype.kind in "biu":
        return array.astype(np.uint64 if array.dtype.kind == "u" else np.int64, copy=False)
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def result(total: Summand) -> Any:
    """Return what the caller gets: func's dtypes again, and numbers for arrays of no dimension."""
    if isinstance(total, Marked):
        if total.overflowed:
            warnings.warn(
                "overflow in adding up func's results, so the sum holds infinity or NaN even where "
                "they cancel; scale them down, or return a wider dtype",
                RuntimeWarning,
                stacklevel=3,
            )
        total = each(lambda a, half: a.astype(np.float16) if half else a, total.plain, total.halves)
    return each(_unboxed, total)


def _unboxed(array: Array) -> Any:
    if array.dtype.kind == "O":
        natural = np.array(array.tolist())
        if natural.dtype.kind == "i" or not _all_integers(array):
            array = natural
    return array[()]


def arrays(summand: Summand) -> tuple[Array, ...]:
    if isinstance(summand, Marked):
        summand = summand.plain
    return summand if isinstance(summand, tuple) else (summand,)


def each(function: Callable[..., Any], summand: Summand, *others: Sequence[Any]) -> Any:
    """Apply ``function`` to each array, with the matching entry of ``others``."""
    if isinstance(summand, Marked):
        return replace(summand, plain=each(function, summand.plain, *others))
    if isinstance(summand, tuple):
        return tuple(function(*entries) for entries in zip(summand, *others, strict=True))
    return function(summand, *[other[0] for other in others])


def add(total: Summand | None, term: Summand | None, weight: float = 1.0) -> Summand | None:
    """Return ``total + weight * term``, in the memory of ``total`` if it can. None is zero.

    It never shares memory with ``term``, which may be an array that func will write to again.
    Weighted terms are widened to double precision, so that decoding amplifies only that rounding.
    """
    if term is None:
        return total
    if weight != 1:
        with np.errstate(all="ignore"):
            term = each(lambda a: np.asarray(np.multiply(a, weight, dtype=_wide(a))), term)
    if total is None:
        return term if weight != 1 else each(_copy, term)
    if isinstance(total, Marked) or isinstance(term, Marked):
        return _add_marked(_marked(total), _marked(term))
    return _add_plain(total, term)


def alike(terms: list[Any]) -> bool:
    """Say whether all are plain summands of numbers, with the same shapes and dtypes."""
    forms = list(map(form_of, terms))
    return bool(forms) and forms[0] is not None and forms.count(forms[0]) == len(forms)


def add_alike(terms: list[Plain]) -> Plain | None:
    """Return what `add` makes of them one after another, only sooner; or None on overflow."""
    try:
        with np.errstate(all="ignore", over="raise"):
            if isinstance(terms[0], tuple):
                return tuple(map(_add_arrays, zip(*terms, strict=True)))
            return _add_arrays(terms)
    except FloatingPointError:
        return None


def added(total: Plain, overflowed: bool) -> Summand:
    return replace(_marked(total), overflowed=True) if overflowed else total


def _add_arrays(terms: Sequence[Any]) -> Array:
    total = _copy(terms[0])
    for term in terms[1:]:
        total += term
    return total


def _add_plain(total: Plain, term: Plain) -> Summand:
    if _shape(total) != _shape(term):
        raise ValueError(
            f"func must give the same shapes for all parts, not {_shape(total)} and {_shape(term)}"
        )
    overflows: list[str] = []
    with np.errstate(all="ignore", over="call", call=lambda kind, _: overflows.append(kind)):
        total = each(_add, total, arrays(term))
    return added(total, bool(overflows))


def _add_marked(total: Marked, term: Marked) -> Marked:
    found = _marked(_add_plain(total.plain, term.plain))
    halves = [one and other for one, other in zip(total.halves, term.halves, strict=True)]
    common = partial(_checks.common_labels, "func's results for two parts")
    labels = list(map(common, total.labels, term.labels))
    overflowed = found.overflowed or total.overflowed or term.overflowed
    return Marked(found.plain, halves, labels, overflowed)


def _marked(summand: Summand) -> Marked:
    if isinstance(summand, Marked):
        return summand
    count = len(arrays(summand))
    return Marked(summand, [False] * count, [()] * count)


def widened(summand: Summand) -> Summand:
    """Return it in double precision. Python's large integers become NaN, which forces a repeat."""
    return each(
        lambda a: np.full(a.shape, np.nan) if a.dtype.kind == "O" else np.asarray(a, _wide(a)),
        summand,
    )


def _wide(array: Array) -> np.dtype[Any]:
    return np.promote_types(array.dtype, np.float64)


def _copy(array: Array) -> Array:
    return np.array(array, order="C")


def _add(total: Array, term: Array) -> Array:
    if total.dtype != term.dtype:
        total = total.astype(np.promote_types(total.dtype, term.dtype), copy=False)
    return np.add(total, term, out=total)


def _shape(summand: Plain) -> Any:
    return [a.shape for a in summand] if isinstance(summand, tuple) else summand.shape


def sampling_error(estimate: Summand, sample: list[Summand], population: int) -> float:
    """Estimate the relative error of a sum of ``population`` terms, from those that were seen.

    The unseen terms are taken to scatter as the seen ones do. A tuple gives its largest error.
    """
    seen, unseen = len(sample), population - len(sample)
    if seen == 1 and unseen:
        return math.inf
    errors = [0.0]
    for guess, *terms in zip(arrays(estimate), *map(arrays, sample), strict=True):
        mean = sum(term.astype(_wide(term)) for term in terms) / seen
        scatter = sum(_square(term - mean) for term in terms) / max(1, seen - 1)
        square = _square(guess - population * mean) + scatter * unseen * population / seen
        size = _square(population * mean)
        if square:
            errors.append(math.sqrt(square / size) if size else math.inf)
    return float(np.max(errors))


def _square(array: Any) -> float:
    return float(np.vdot(array, array).real)
