"""Rounding noise in the data, which scaling or a solver would otherwise take for data."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models.caller import warn
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.standard import Moments
from codedla.models.sums import Target

# A column's range, in units of the last place of its largest value.
_SURELY_NOISE = 16
_LIKELY_NOISE = 256
# A difference that should be zero is tiny, and has kept few bits.
_TINY = 1e-9
_FEW_BITS = 16
# Beside the predictions' spread: terms that cancel, and the noise that they then add.
_CANCELLING = 100
_AUDIBLE = 0.01  # over the root of the rows, as a fit to noise shrinks
_DEVIATIONS = 6  # in a usual column's range
_LOST = 1e-14  # of the largest target
_DOUBLE_BITS = 53
_SINGLE_BITS = (23, 24)  # values with fewer, such as halves and quarters, are exact


class _Grain(NamedTuple):
    """How finely some columns' values are spaced."""

    low: Array
    high: Array
    between: Array  # whether there is a third value
    quantum: Array  # the largest power of two that divides them all
    bits: Array  # that the longest of them needs

    def joined(self, other: "_Grain") -> "_Grain":
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        ends = np.array([self.low, self.high, other.low, other.high])
        between = self.between | other.between | ((low < ends) & (ends < high)).any(axis=0)
        quantum = np.minimum(self.quantum, other.quantum)
        return _Grain(low, high, between, quantum, np.maximum(self.bits, other.bits))

    @property
    def peak(self) -> Array:
        return np.maximum(-self.low, self.high)

    @np.errstate(over="ignore", invalid="ignore")
    def last_place(self) -> Array:
        """Return the spacing in the narrowest type that holds them, or 0 for whole numbers."""
        single = np.spacing(self.peak.astype(np.float32))
        is_single = np.isin(self.bits, _SINGLE_BITS) & np.isfinite(single)
        spacing = np.where(is_single, single, np.spacing(self.peak))
        return np.where((self.quantum >= 1) & (self.peak < 2**_DOUBLE_BITS), 0.0, spacing)


def constants(rows: Rows, target: Target, found: Moments, centred: bool) -> Array:
    """Return which columns are of no use, or would be but for rounding. Warn of those in doubt."""
    width = _LIKELY_NOISE * np.finfo(np.float32).eps
    constant = found.size == 0
    narrow = centred & (found.deviation <= found.size * width)
    suspects = np.flatnonzero(~constant & (narrow | (found.size < _TINY)))
    if not suspects.size:
        return constant
    grain = _grain(rows, target, suspects)
    last_place = grain.last_place()
    narrow = centred & (grain.low >= grain.high - grain.peak * width)
    places = np.where(narrow & (grain.low == grain.high), 0.0, np.inf)
    np.divide(grain.high - grain.low, last_place, out=places, where=narrow & (last_place > 0))
    coarse = grain.quantum >= np.ldexp(1.0, np.frexp(grain.peak)[1] - _FEW_BITS)
    places[(grain.peak < _TINY) & grain.between & coarse] = _LIKELY_NOISE
    constant[suspects] = places <= _LIKELY_NOISE
    if (doubtful := suspects[constant[suspects] & (places > _SURELY_NOISE)]).size:
        warn(
            f"features {doubtful[:10].tolist()} (counted from 0) vary only as rounding errors do, "
            "so they are taken for constants; if they hold data, centre and scale them first"
        )
    return constant


def warn_if_amplified(
    rows: Rows, target: Target, count: int, found: Moments, coef: Array, spread: Array
) -> None:
    """Warn if coef, shape (outputs, features), sets columns against each other to fit noise.

    ``spread`` is the range of each output over the ``count`` rows.
    """
    weights = (np.abs(coef) / target.unit[:, None]).max(axis=0)
    widest = (spread / target.unit).max()
    large = np.flatnonzero(weights * found.deviation * _DEVIATIONS > _CANCELLING * widest)
    if not (large.size and widest):
        return
    noise = weights[large] @ _grain(rows, target, large).last_place()
    if noise > _AUDIBLE * widest / np.sqrt(count):
        warn(
            f"features {large[:10].tolist()} (counted from 0) are so nearly collinear that "
            "their coefficients amplify rounding errors; drop one of them, or set alpha above 0"
        )


def warn_if_dwarfed(y: Array, places: Array) -> None:
    """Warn if most targets are lost in the rounding of a few huge ones. ``places`` are rows."""
    for column, values in enumerate(y.T):
        deviations = np.abs(values - np.median(values))
        usual = np.quantile(deviations, 0.9, method="lower")
        if 0 < usual < _LOST * deviations.max():
            worst = deviations.argmax()
            index = f"{places[worst]}, {column}" if y.shape[1] > 1 else places[worst]
            warn(
                f"y[{index}] is {values[worst]:g}, beside which most other "
                "targets are lost in rounding; remove such rows, or transform y"
            )


def _grain(rows: Rows, target: Target, chosen: Array) -> _Grain:
    found = rows.gather(partial(_grain_of_part, target, chosen))
    return reduce(_Grain.joined, (each for each in found if each is not None))


def _grain_of_part(target: Target, chosen: Array, part: Part) -> _Grain | None:
    found = None
    for X, _, _ in target.slabs(part):
        grain = _grain_of_slab(X[:, chosen])
        found = grain if found is None else found.joined(grain)
    return found


def _grain_of_slab(X: Any) -> _Grain:
    stored = scipy.sparse.coo_array(X)
    stored.eliminate_zeros()
    values = stored.data

    def over_columns(operation: np.ufunc, of: Array, start: Any) -> Array:
        result = np.full(X.shape[1], start)
        operation.at(result, stored.col, of)
        return result

    has_zero = np.bincount(stored.col, minlength=X.shape[1]) < X.shape[0]
    low = over_columns(np.minimum, values, np.where(has_zero, 0.0, np.inf))
    high = over_columns(np.maximum, values, np.where(has_zero, 0.0, -np.inf))
    inside = (low[stored.col] < values) & (values < high[stored.col])
    between = over_columns(np.logical_or, inside, has_zero & (low < 0) & (high > 0))
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, _DOUBLE_BITS).astype(np.int64)
    bits = _DOUBLE_BITS + 1 - np.frexp(digits & -digits)[1]
    quantum = over_columns(np.minimum, np.ldexp(1.0, exponents - bits), np.inf)
    return _Grain(low, high, between, quantum, over_columns(np.maximum, bits, 0))
