"""Testing a matrix that is called symmetric, whose products will then stand in for its adjoint's.

They keep the accuracy promise if each row differs from its column by no more than the promise
times the row's norm. That is what is tested, so a small row does not hide behind a large one.
"""

import enum
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy
from codedla.drivers.operands import row_norms
from codedla.drivers.operands.operand import Operand

_DEVIATIONS = 4
_SIZING_PRODUCTS = 4
_BAND_BITS = 6  # rows whose norms are within so many powers of two are probed together
_ADVICE = "If that is only rounding, give (A + A.T) / 2; otherwise use adjoint=True"


class Symmetry(enum.Flag):
    """A complex matrix with real entries has both."""

    PLAIN = enum.auto()
    HERMITIAN = enum.auto()


def check_square(shape: tuple[int, int]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"symmetric=True needs a square matrix, not one of shape {shape}")


def of_entries(A: Operand, exact: bool) -> Symmetry:
    """Compare one random combination of the rows with the same one of the columns."""
    if exact:
        differ = np.ravel((A.values != A.values.T).sum(axis=1)) > 0
        return _judged({Symmetry.PLAIN: differ}, A.dtype)
    size = A.shape[0]
    logs = row_norms.log_norms(A)
    row_norms.exponents(logs)  # which refuses NaN
    scale = 1 / (4 * size + 1)  # so that no sum overflows
    x = scale * _draw(np.random.default_rng(0), size)
    across, down = A.transposed().combine_rows(x), A.combine_rows(x)
    allowed = np.exp2(logs + math.log2(_DEVIATIONS * accuracy.promise(A.dtype) * scale))
    allowed += size * np.finfo(np.float64).smallest_subnormal
    wrong = {kind: np.abs(across - mirror) > allowed for kind, mirror in _mirrors(down)}
    return _judged(wrong, A.dtype)


def of_products(multiply: Callable[[Array], Array], size: int, dtype: np.dtype[Any]) -> Symmetry:
    """Compare ``u A v`` with ``v A u``, for each band of rows of like norms in turn.

    u lies in the band, and v in the rows that are no smaller. Both are divided by the rows' norms,
    so every term has the same small error, and a random sign.
    """
    random = np.random.default_rng(0)
    scale = 1 / (4 * size + 1)
    norms = np.zeros(size)
    for _ in range(_SIZING_PRODUCTS):
        y = multiply(scale * random.standard_normal((size, 1)))
        np.maximum(norms, np.abs(y[:, 0]), out=norms)
    if not norms.any():
        return ~Symmetry(0)
    norms[norms == 0] = norms[norms > 0].min()
    bands = ((np.log2(norms) - np.log2(norms.min())) // _BAND_BITS).astype(np.int16)
    wrong = {kind: np.zeros(size, bool) for kind in Symmetry}
    for band in np.unique(bands):
        inside, above = bands == band, bands >= band
        shrink = norms[inside].min() / np.where(above, norms, np.inf)
        signs = _draw(random, size) * inside, _draw(random, size) * above
        u, v = (scale * shrink * each for each in signs)
        one = (signs[1] * multiply(u[:, None])[:, 0] / norms).sum()
        other = (signs[0] * multiply(v[:, None])[:, 0] / norms).sum()
        lengths = np.linalg.norm(u) * math.sqrt(above.sum())
        lengths += np.linalg.norm(v) * math.sqrt(inside.sum())
        noise = accuracy.promise(np.float64) * lengths / scale
        allowed = _DEVIATIONS * (noise + accuracy.promise(dtype) * math.sqrt(inside.sum()))
        for kind, mirror in _mirrors(other):
            wrong[kind] |= inside & (abs(one - mirror) > allowed)
    return _judged(wrong, dtype, "some of its rows differ from their columns")


def after_edit(symmetry: Symmetry, index: Array, old: Any, new: Any) -> Symmetry:
    """Return what is left of it once these rows are replaced, and raise if nothing is."""
    if _checks.sparse(old) != _checks.sparse(new):
        old, new = (each.toarray() if _checks.sparse(each) else each for each in (old, new))
    outside = np.setdiff1d(np.arange(new.shape[1]), index)
    exact = new.dtype.kind in "iu"
    logs = np.maximum(_logs(old), _logs(new))
    allowed = -np.inf if exact else logs + math.log2(_DEVIATIONS * accuracy.promise(new.dtype))
    block, left = new[:, index], Symmetry(0)
    with np.errstate(over="ignore"):
        changes = _logs(new[:, outside] - old[:, outside])
        for kind, mirror in _mirrors(block.T):
            if (np.maximum(changes, _logs(block - mirror)) <= allowed).all():
                left |= kind & symmetry
    if not left:
        raise ValueError(
            "the new rows would leave the matrix unsymmetric: an entry (i, j) can change only "
            "together with (j, i), so replace rows i and j in one call"
        )
    return left


def _logs(rows: Any) -> Array:
    return row_norms.log_norms(Operand(rows.tocsr() if _checks.sparse(rows) else rows))


def _draw(random: np.random.Generator, size: int) -> Array:
    """Return random numbers of sizes from 1/2 to 1, so that no entry of the matrix is missed."""
    values = random.uniform(-0.5, 0.5, size)
    return values + np.copysign(0.5, values)


def _mirrors(values: Any) -> Iterator[tuple[Symmetry, Any]]:
    yield Symmetry.PLAIN, values
    yield Symmetry.HERMITIAN, values.conj()


def _judged(wrong: dict[Symmetry, Array], dtype: np.dtype[Any], fault: str = "") -> Symmetry:
    """Take, for each kind, the rows that are at odds with it."""
    found = Symmetry(sum(kind.value for kind, rows in wrong.items() if not rows.any()))
    if not found:
        row = np.argmax(min(wrong.values(), key=np.count_nonzero))
        what = "neither symmetric nor Hermitian" if dtype.kind == "c" else "not symmetric"
        fault = fault or f"row {row} differs from column {row} (counting from 0)"
        raise ValueError(f"symmetric=True, but A is {what}: {fault}. {_ADVICE}")
    return found
