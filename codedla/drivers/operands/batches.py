"""Users' values on their way into or out of a function that works on plain arrays."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array

_WHOLE = 2**53  # a double holds every integer up to this


def uncoerced(name: str, value: Any) -> Array:
    """Return an array: of objects, where a common dtype would change some of the values."""
    found = _checks.array(name, value)
    if found.dtype.kind in "US" and isinstance(value, list | tuple):
        objects = np.array(value, object)
        return found if objects.tolist() == found.tolist() else objects
    table = hasattr(value, "iloc")
    if found.dtype.char not in "dD" or not (table or isinstance(value, list | tuple)):
        return found
    if not (large := np.abs(found.real) >= _WHOLE).any():
        return found
    objects = value.to_numpy(object) if table else np.array(value, object)
    rounded = (int(each) != float(each) for each in objects[large] if isinstance(each, Integral))
    return objects if any(rounded) else found


def joined(blocks: list[Array]) -> Array:
    """Concatenate: as objects, where a common dtype would change some of the values."""
    if len({block.dtype.kind for block in blocks}) > 1 and any(map(_changes_if_mixed, blocks)):
        return np.concatenate(blocks, dtype=object)
    return np.concatenate(blocks)


def _changes_if_mixed(block: Array) -> bool:
    if block.dtype.kind in "iu":
        return bool((np.abs(block, dtype=float) >= _WHOLE).any())
    return block.dtype.kind in "US"


def warn_of_labels(name: str, value: object, stacklevel: int) -> None:
    """Warn if making an array of it drops labels or a unit. ``stacklevel`` is the caller's."""
    if not all(map(_is_numbering, _checks.labels(value))):
        warnings.warn(
            f"the labels or units of {name} are dropped: it is taken as a plain array, by "
            f"position. If that is meant, pass numpy.asarray({name})",
            stacklevel=stacklevel + 1,
        )


def index(value: Any, axis: int) -> Any:
    """Return the labels along an axis of a pandas or xarray value, or None."""
    if hasattr(value, "iloc"):
        return value.axes[axis]
    if hasattr(value, "dims") and hasattr(value, "indexes") and axis < len(value.dims):
        return value.indexes.get(value.dims[axis])
    return None


def check_order(
    columns: Any, factor: Any, what: str = "what it multiplies", stacklevel: int = 2
) -> None:
    """Be loud if a matrix's ``columns`` are labelled otherwise than the rows of its ``factor``."""
    rows = None if columns is None else index(factor, 0)
    if rows is None or len(rows) != len(columns) or rows.equals(columns):
        return
    if set(rows) == set(columns):
        _checks.common_labels(f"the matrix and {what}", (columns,), (rows,))
    if not (_is_numbering(rows) or _is_numbering(columns)):
        warnings.warn(
            f"the matrix and {what} have different labels, and are matched by "
            "position. If that is meant, pass either through numpy.asarray",
            stacklevel=stacklevel + 1,
        )


def _is_numbering(label: Any) -> bool:
    """Say whether it is pandas' default index, which says no more than the position."""
    return getattr(label, "start", None) == 0 and getattr(label, "step", None) == 1
