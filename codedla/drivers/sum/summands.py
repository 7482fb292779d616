"""The values that a sum adds up: an array, or a tuple of arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from codedla import _checks
from codedla._checks import Array

Summand: TypeAlias = Array | tuple[Array, ...]


def of(value: Any) -> Summand:
    """Check what a user's function returned."""
    return tuple(map(_array, value)) if isinstance(value, tuple) else _array(value)


def _array(value: Any) -> Array:
    if _checks.sparse(value):
        raise TypeError("func returned a sparse matrix; return its toarray()")
    array = _checks.array("func's result", value)
    if array.dtype.kind not in "biufc":
        kind = type(value).__name__
        if isinstance(value, np.ndarray):
            kind += f" of dtype {array.dtype}"
        raise TypeError(f"func must return numbers, an array or a tuple of those, not {kind}")
    # Like numpy.sum, count in the widest integers.
    return array.astype(_summed(array.dtype), copy=False)


def _summed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype.kind, dtype.type))


def arrays(summand: Summand) -> tuple[Array, ...]:
    return summand if isinstance(summand, tuple) else (summand,)


def each(function: Callable[..., Any], summand: Summand, *others: Sequence[Any]) -> Any:
    """Apply ``function`` to each array, with the matching entry of ``others``."""
    results = tuple(function(*entries) for entries in zip(arrays(summand), *others, strict=True))
    return results if isinstance(summand, tuple) else results[0]


def add(total: Summand | None, term: Summand | None, weight: float = 1.0) -> Summand | None:
    """Return ``total + weight * term``, in the memory of ``total`` if it can. None is zero.

    Weighted terms are widened to double precision, so that decoding amplifies only that rounding.
    """
    if term is None:
        return total
    if weight != 1:
        term = each(lambda a: np.asarray(np.multiply(a, weight, dtype=_wide(a))), term)
    if total is None:
        return term if weight != 1 else each(lambda a: np.array(a, order="C"), term)
    if _shape(total) != _shape(term):
        raise ValueError(
            f"func must give the same shapes for all parts, not {_shape(total)} and {_shape(term)}"
        )
    return each(_add, total, arrays(term))


def widened(summand: Summand) -> Summand:
    return each(lambda a: a.astype(_wide(a), copy=False), summand)


def _wide(array: Array) -> np.dtype[Any]:
    return np.promote_types(array.dtype, np.float64)


def _add(total: Array, term: Array) -> Array:
    if total.dtype != term.dtype:
        total = total.astype(np.promote_types(total.dtype, term.dtype), copy=False)
    return np.add(total, term, out=total)


def _shape(summand: Summand) -> Any:
    return [a.shape for a in summand] if isinstance(summand, tuple) else summand.shape


def sampling_error(estimate: Summand, sample: list[Summand], population: int) -> float:
    """Estimate the relative error of a sum of ``population`` terms, from those that were seen.

    The unseen terms are taken to scatter as the seen ones do. A tuple gives its largest error.
    """
    seen, unseen, errors = len(sample), population - len(sample), [0.0]
    if seen == 1 and unseen:
        return math.inf
    for guess, *terms in zip(arrays(estimate), *map(arrays, sample), strict=True):
        mean = sum(term.astype(_wide(term)) for term in terms) / seen
        scatter = sum(_square(term - mean) for term in terms) / max(1, seen - 1)
        square = _square(guess - population * mean) + scatter * unseen * population / seen
        size = _square(population * mean)
        errors.append(math.sqrt(square / size) if size else math.inf if square else 0.0)
    return float(np.max(errors))


def _square(array: Any) -> float:
    return float(np.vdot(array, array).real)
