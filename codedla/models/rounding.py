"""Rounding noise in the data, which scaling or a solver would otherwise take for data."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array

# A column's range, in units of the last place of its largest value.
_SURELY_NOISE = 16
_LIKELY_NOISE = 256
# A difference that should be zero is tiny, and has kept few bits.
_TINY = 1e-9
_FEW_BITS = 16
# Beside the predictions' spread: terms that cancel, and the noise that they then add.
_CANCELLING = 100
_AUDIBLE = 0.01  # over the root of the rows, as a fit to noise shrinks
_LOST = 1e-14  # of the largest target


def noise_columns(X: Any, centred: bool) -> Array:
    """Return which columns would be constant but for rounding. Warn of those in doubt."""
    low, high = extremes(X)
    peak = np.maximum(-low, high)
    narrow = centred & (low >= high - peak * _LIKELY_NOISE * np.finfo(np.float32).eps)
    suspects = np.flatnonzero((low < high) & (narrow | (peak < _TINY)))
    places = np.full(len(peak), np.inf)
    for index, values in zip(suspects, _columns(X, suspects), strict=True):
        if peak[index] < _TINY and _has_few_bits(values):
            places[index] = _LIKELY_NOISE
        elif narrow[index] and (last_place := _last_place(values)):
            places[index] = (high[index] - low[index]) / last_place
    noise = places <= _LIKELY_NOISE
    if (doubtful := np.flatnonzero(noise & (places > _SURELY_NOISE))).size:
        warnings.warn(
            f"features {doubtful[:10].tolist()} (counted from 0) vary only as rounding errors do, "
            "so they are taken for constants; if they hold data, centre and scale them first",
            stacklevel=4,
        )
    return noise


def warn_if_amplified(X: Any, coef: Array) -> None:
    """Warn if coef, shape (outputs, features), sets columns against each other to fit noise."""
    low, high = extremes(X)
    weights = np.abs(coef).max(axis=0)
    spread = np.ptp(X @ coef.T, axis=0).max()
    large = np.flatnonzero(weights * (high - low) > _CANCELLING * spread)
    noise = weights[large] @ [_last_place(values) for values in _columns(X, large)]
    if noise > _AUDIBLE * spread / np.sqrt(X.shape[0]):
        warnings.warn(
            f"features {large[:10].tolist()} (counted from 0) are so nearly collinear that "
            "their coefficients amplify rounding errors; drop one of them, or set alpha above 0",
            stacklevel=4,
        )


def warn_if_dwarfed(y: Array) -> None:
    """Warn if most targets are lost in the rounding of a few huge ones."""
    deviations = np.abs(y - np.median(y))
    usual = np.quantile(deviations, 0.9, method="lower")
    if 0 < usual < _LOST * deviations.max():
        warnings.warn(
            f"y[{deviations.argmax()}] is {y[deviations.argmax()]:g}, beside which most other "
            "targets are lost in rounding; remove such rows, or transform y",
            stacklevel=5,
        )


def extremes(X: Any) -> tuple[Array, Array]:
    """Return each column's least and greatest value."""
    if scipy.sparse.issparse(X):
        columns = X.tocsc()
        both = [row.toarray().ravel() for row in (columns.min(axis=0), columns.max(axis=0))]
    else:
        both = [X.min(axis=0), X.max(axis=0)]
    return both[0].astype(np.float64), both[1].astype(np.float64)


def _columns(X: Any, chosen: Array) -> list[Array]:
    """Return the stored values of some columns."""
    if not chosen.size:
        return []
    if not scipy.sparse.issparse(X):
        return [X[:, index] for index in chosen]
    columns = X[:, chosen].tocsc()
    return np.split(columns.data, columns.indptr[1:-1])


def _has_few_bits(values: Array) -> bool:
    exponent = np.frexp(np.abs(values).max())[1]
    return len(np.unique(values)) > 2 and not (np.ldexp(values, _FEW_BITS - exponent) % 1).any()


@np.errstate(over="ignore")
def _last_place(values: Array) -> float:
    """Return the spacing in the narrowest type that holds these, or 0 for exact whole numbers."""
    peak = float(np.abs(values).max())
    if peak < 2**53 and not (values % 1).any():
        return 0.0
    narrowed = values.astype(np.float32)
    uses_last_bits = (narrowed.view(np.uint32) % 4).any()  # halves and quarters are exact
    single = uses_last_bits and (narrowed == values).all()
    return float(np.spacing(np.float32(peak) if single else peak))
