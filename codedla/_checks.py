"""Checks of arguments, shared by all layers."""

import itertools
import math
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from codedla import _dlpack

Array: TypeAlias = NDArray[Any]
Labels: TypeAlias = tuple[Any, ...]

_BARE = (float, int, complex, str, bytes, np.number, np.bool_)
_SAMPLE = 1024  # entries of an array, by which a change is noticed


def integer(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return ``value`` as an int within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = int(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def amount(name: str, value: object, *, zero: bool = False) -> float:
    """Return ``value`` as a float above zero, or from zero up if ``zero``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if math.isnan(number) or number < 0 or (number == 0 and not zero):
        raise ValueError(f"{name} must be {'zero or more' if zero else 'positive'}, not {number}")
    return number


def choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not (np.isscalar(value) and value in choices):
        raise ValueError(f"unknown {name} {value!r}; choose {', '.join(map(str, choices))}")


def numbers(name: str, values: Array) -> Array:
    """Return ``values`` as finite float64."""
    try:
        converted = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(converted).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return converted


def listed(name: str, values: object, empty: bool = False) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list or other iterable, not {type(values).__name__}")
    if isinstance(values, list | tuple | range | np.ndarray):
        found = list(values)
    else:
        yielded = Unchanged(name)
        found = list(map(yielded.add, values))
        yielded.check()
    if not (found or empty):
        raise ValueError(f"{name} is empty; at least one is needed")
    return found


class Unchanged:
    """Notices a source that overwrites what it gave before. Copies could double the memory."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seen: list[tuple[Any, int]] = []

    def add(self, value: Any) -> Any:
        watched = [value] if isinstance(value, list | dict) else []
        self._seen += [(each, _fingerprint(each)) for each in (*watched, *_arrays_in(value))]
        return value

    def check(self) -> None:
        if any(_fingerprint(value) != before for value, before in self._seen):
            raise ValueError(
                f"{self._name} overwrote a value that it had given before; all of them are kept, "
                "so give a copy each time"
            )


def _arrays_in(value: Any, depth: int = 3) -> Iterator[Array]:
    if isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
        yield np.asarray(value)
    elif sparse(value):
        yield from _arrays_in(getattr(value, "data", None))
    elif depth and isinstance(value, list | tuple | dict):
        for entry in _first_entries(value):
            yield from _arrays_in(entry, depth - 1)


def _first_entries(container: Any) -> list[Any]:
    entries = container.values() if isinstance(container, dict) else container
    return list(itertools.islice(entries, 16))


def _fingerprint(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.flat[:: value.size // _SAMPLE | 1].tobytes())
    entries = _first_entries(value)
    return hash(tuple(entry if isinstance(entry, _BARE) else id(entry) for entry in entries))


def function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")


def floating(name: str, dtype: DTypeLike) -> np.dtype[Any]:
    """Return the native float32, float64, complex64 or complex128 that ``dtype`` is computed in."""
    given = np.dtype(dtype)
    if given.kind in "biu":
        return np.dtype(np.float64)
    if given.char in "efdFD":
        return np.dtype("f" if given.char == "e" else given.char)
    raise TypeError(
        f"{name} has dtype {given}; it must hold integers, or real or complex numbers "
        "of at most double precision"
    )


def sparse(value: object) -> bool:
    """Say whether it is one of SciPy's sparse matrices, without making a worker import SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def array(name: str, value: object) -> Array:
    """Return ``value`` as a plain array, without a copy where possible."""
    if type(value) is np.ndarray:
        return value
    entries = list(_unlisted(value))
    if any(map(np.ma.is_masked, entries)):
        raise ValueError(f"{name} has masked entries; fill them first")
    return np.asarray(_unwrapped(name, value) if any(map(_dlpack.is_foreign, entries)) else value)


def _unwrapped(name: str, value: object) -> Any:
    if isinstance(value, list | tuple):
        return [_unwrapped(name, entry) for entry in value]
    return _dlpack.unwrapped(name, value)


def _unlisted(value: object) -> Iterator[Any]:
    """Yield a value, or the entries of nested lists, less those that can only be bare."""
    if not isinstance(value, list | tuple):
        if type(value) is not np.ndarray and not isinstance(value, _BARE):
            yield value
    elif not {float, int, str}.issuperset(map(type, value)):
        for entry in value:
            yield from _unlisted(entry)


def labels(value: object, first_axis: int = 0) -> Labels:
    """Return the axes' labels and the unit, which `array` drops. It imports no library for that."""
    if type(value) is np.ndarray or isinstance(value, _BARE):
        return ()
    if not isinstance(value, list | tuple):
        return _own_labels(value, first_axis)
    if first_axis:  # rows that are listed one by one are stacked by position, as NumPy would
        return ()
    return tuple(label for entry in _unlisted(value) for label in _own_labels(entry, 0))


def _own_labels(value: Any, first_axis: int) -> Labels:
    if hasattr(value, "iloc"):  # pandas
        return tuple(value.axes[first_axis:])
    if hasattr(value, "dims") and hasattr(value, "indexes"):  # xarray
        indexes = [value.indexes.get(dim) for dim in value.dims[first_axis:]]
        return (*value.dims, *indexes, *labels(value.data))
    for attribute in ("column_names", "columns", "unit", "units"):  # Arrow, Polars, Astropy, Pint
        if (found := getattr(value, attribute, None)) is not None:
            return (str(found),)
    return ()


def common_labels(name: str, first: Labels, second: Labels) -> Labels:
    """Return the labels of two values that are matched by position. Either may have none."""
    if not (first and second):
        return first or second
    pairs = list(itertools.zip_longest(first, second, fillvalue="nothing"))
    for one, other in pairs:
        if not _same_label(one, other):
            raise ValueError(
                f"{name} differ in their labels or units, which codedla does not align: "
                f"{one!r} and {other!r}. Give them the same ones in the same order, as reindex "
                "does, or plain arrays"
            )
    return tuple(other if one is None else one for one, other in pairs)


def _same_label(one: Any, other: Any) -> bool:
    if one is None or other is None:  # an xarray dimension without an index fits any
        return True
    if hasattr(one, "equals") != hasattr(other, "equals"):
        return False
    return bool(one.equals(other) if hasattr(one, "equals") else one == other)


def times(name: str, value: object) -> Array:
    """Return a copy of seconds by round and worker. A vector is one round."""
    given = array(name, value)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be an array of seconds, not of {given.dtype}")
    if given.ndim not in (1, 2) or not given.size:
        raise ValueError(f"{name} has shape {given.shape}, not (workers,) or (rounds, workers)")
    if not (given >= 0).all():
        raise ValueError(f"{name} must hold seconds from zero up, or inf; not NaN or negatives")
    return np.array(given, np.float64, ndmin=2)
