"""A product that a deadline cut short, and how far off it probably is."""

import math
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.scaler import Scaler
from codedla.drivers.operands import scaling


class Guess(NamedTuple):
    product: Array
    error: float


def relative_error(z: Array, missing: Array, scaler: Scaler, more: Array | None) -> float:
    """Estimate it by taking the missing rows to be like the rest, for their norms.

    ``z`` is the scaled product, ``missing`` the share of each row that it lacks, and ``more`` the
    exponents taken out of its columns.
    """
    missing = missing[scaler.nonzero]
    if not missing.any():
        return 0.0
    exponents = scaler.exponents[scaler.nonzero].astype(np.int32)
    sizes = np.abs(z[scaler.nonzero]).astype(np.float64)
    if scaler.scales is None:
        scaling.rescale(sizes, -exponents[:, None], sizes)
    if more is not None:
        scaling.rescale(sizes, more - more.max(), sizes)
    if not sizes.any():
        return 1.0
    energy = ((sizes / sizes.max()) ** 2).sum(axis=1)
    weights = np.ldexp(1.0, 2 * (exponents - exponents.max()))
    absent = energy.sum() / (1 - missing).sum() * (weights @ missing)
    return math.sqrt(absent / (absent + weights @ energy))
