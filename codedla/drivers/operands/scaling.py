"""Scaling rows to about unit norm before they are coded, by powers of two, which is exact.

Parity mixes rows. Without this, a row of norm 1 beside one of norm 1e8 would decode as noise.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from codedla._checks import Array


def largest_part(x: Array, axis: int) -> Array:
    """Return the largest size of a real or imaginary part along an axis; NaN if there is one."""
    return np.max([np.abs(part).max(axis=axis, initial=0) for part in real_parts(x)], axis=0)


def rescale(x: Array, exponents: Array | int, out: Array) -> None:
    """Set ``out`` to ``x * 2**exponents``, however large they are."""
    with np.errstate(over="ignore", under="ignore"):
        for part, target in zip(real_parts(x), real_parts(out), strict=True):
            np.ldexp(part.astype(np.result_type(part, target), copy=False), exponents, out=target)


def real_parts(x: Array) -> tuple[Array, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


class RowScales(NamedTuple):
    """Multiplies row i by ``signs[i] * 2**exponents[i]``. The sign 0 gives exactly zero."""

    exponents: Array
    signs: Array
    factors: Array | None  # a column of those numbers, if float64 holds them: it is faster

    @classmethod
    def of(cls, exponents: Array, signs: Array) -> "RowScales":
        if np.abs(exponents).max(initial=0) > 1000:
            return cls(exponents, signs, None)
        return cls(exponents, signs, np.ldexp(signs.astype(np.float64), exponents)[:, None])

    def with_rows(self, index: Array, exponents: Array, signs: Array) -> "RowScales":
        """Return the scales with these rows `written`, which may change the present ones."""
        new, factors = RowScales.of(exponents, signs), None
        if self.factors is not None and new.factors is not None:
            factors = written(self.factors, index, new.factors)
        exponents = written(self.exponents, index, exponents)
        return RowScales(exponents, written(self.signs, index, signs), factors)

    def loader(self, rows: slice | Array) -> Callable[[Array, Array], None]:
        """Return what scales these rows alone."""
        if self.factors is not None:
            return partial(_multiply, self.factors[rows])
        return RowScales(self.exponents[rows], self.signs[rows], None).apply

    def apply(self, x: Array, out: Array, more: Array | None = None) -> None:
        """Scale the rows, and multiply the columns by ``2**more``."""
        if more is None and self.factors is not None:
            with np.errstate(over="ignore", under="ignore"):
                _multiply(self.factors, x, out)
        else:
            exponents = self.exponents[:, None] + (0 if more is None else more)
            rescale(x * self.signs[:, None].astype(np.float32), exponents, out)


def written(array: Array, index: Array, values: Array) -> Array:
    """Return the array with these rows replaced, in place; or a longer one, if they continue it."""
    if index[0] >= len(array):
        return np.concatenate([array, values])
    array[index] = values
    return array


def _multiply(factors: Array, x: Array, out: Array) -> None:
    np.multiply(x, factors, out=out, casting="same_kind")
