"""Some rows of a problem as the user gave them, read a slab at a time so that none is copied."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.operands.operand import Operand
from codedla.models import labels

_SLAB_ENTRIES = 2**17  # they stay in a core's cache from one product to the next
_LEAST_ROWS = 16  # each slab adds a whole gradient


class Part(NamedTuple):
    X: Any  # an array or a canonical CSR matrix, of any real dtype
    y: Array  # numbers, shape (rows,) or (rows, targets); or places among the classes
    weights: Array | None = None
    classes: Array | None = None
    names: list[str] | None = None  # of the features
    number: int = 0

    def between(self, start: int, stop: int) -> "Part":
        """Return these rows, as views."""
        weights = None if self.weights is None else self.weights[start:stop]
        return self._replace(X=_between(self.X, start, stop), y=self.y[start:stop], weights=weights)


def _between(X: Any, start: int, stop: int) -> Any:
    if not scipy.sparse.issparse(X):
        return X[start:stop]
    marks = X.indptr[start : stop + 1]
    view = scipy.sparse.csr_array((len(marks) - 1, X.shape[1]))  # SciPy's slices would be copies
    view.data = X.data[marks[0] : marks[-1]]
    view.indices = X.indices[marks[0] : marks[-1]]
    view.indptr = marks - marks[0]
    return view


def entries(X: Any) -> int:
    return X.nnz if scipy.sparse.issparse(X) else X.size


def slabs(X: Any, height: int | None = None) -> Iterator[tuple[slice, Any]]:
    """Yield runs of rows, and their entries in float64, which must not be written to."""
    rows, features = X.shape
    if height is None:
        wanted = max(_SLAB_ENTRIES, _LEAST_ROWS * features)
        height = max(1, wanted * rows // max(1, entries(X), rows))
    for start in range(0, rows, height):
        slab = X if height >= rows else _between(X, start, start + height)
        yield slice(start, start + height), slab.astype(np.float64, copy=False)


def product(X: Any, matrix: Array) -> Array:
    """Return ``X @ matrix``, for which NumPy would convert all of X at once."""
    if X.dtype == np.float64 or getattr(X, "format", "csr") != "csr":
        return X @ matrix
    return np.concatenate([slab @ matrix for _, slab in slabs(X)])


def as_meant(name: str, values: Any) -> Any:
    """scikit-learn would drop a mask, and add up repeated sparse entries in their narrow type."""
    if _checks.sparse(values) and not getattr(values, "has_canonical_format", True):
        return Operand.of(values, name).values
    return _checks.array(name, values) if np.ma.isMaskedArray(values) else values


def checked_weights(given: Any, rows: int) -> Array | None:
    if given is None:
        return None
    weights = _checks.numbers("sample_weight", _checks.array("sample_weight", given))
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows")
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative, but holds {weights.min():g}")
    return np.broadcast_to(weights, rows)


def of(X: Any, y: Array, weights: Any, categorical: bool) -> Part:
    """Return a part, for an X that has been checked."""
    weights = checked_weights(weights, X.shape[0])
    if categorical:
        classes, places = np.unique(y, return_inverse=True)
        return Part(X, places, weights, classes)
    return Part(X, _checks.numbers("y", y), weights)


def loaded(given: Any, categorical: bool) -> Part:
    """Check what a user's ``load`` returned. This runs on workers, which lack scikit-learn."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise TypeError(f"load must return (X, y) or (X, y, weights), not {type(given).__name__}")
    table, target, weights = (*given, None)[:3]
    if reordered := labels.reordered(table, y=target, sample_weight=weights):
        raise ValueError(reordered[0])
    X = _features(as_meant("X", table))
    y = _checks.array("y", target)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if not 1 <= y.ndim <= (1 if categorical else 2) or len(y) != X.shape[0] or 0 in y.shape[1:]:
        raise ValueError(f"y has shape {y.shape}, and X has shape {X.shape}")
    if y.dtype.kind == "c":
        raise ValueError("y has complex numbers, and models take real ones")
    if categorical:
        _check_classes(y)
    names = list(getattr(table, "columns", ()))
    named = names and all(isinstance(name, str) for name in names)
    return of(X, y, weights, categorical)._replace(names=names if named else None)


def _features(given: Any) -> Any:
    X = given if scipy.sparse.issparse(given) else _checks.array("X", given)
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(f"X must have shape (rows, features), not {X.shape}")
    if X.dtype.kind == "c":
        raise ValueError("X has complex numbers, and models take real ones")
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X)
    elif X.dtype.kind not in "biuf":
        X = _checks.numbers("X", X)
    for _, slab in slabs(X):
        if not np.isfinite(slab.data if scipy.sparse.issparse(slab) else slab).all():
            raise ValueError("X contains NaN or infinity")
    return X


def _check_classes(y: Array) -> None:
    if y.dtype.kind == "O" and not all(isinstance(label, str) for label in y):
        raise ValueError("y holds objects that are not text; a class may be missing")
    if y.dtype.kind == "f" and (_checks.numbers("y", y) % 1).any():
        raise ValueError("y has continuous values, but a classifier needs classes")
