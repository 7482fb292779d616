"""The accuracy promise, as a limit on how much a decoder may amplify rounding noise.

A plan's *gain* is the largest standard deviation of a decoded block, when each block read has
independent noise as large as its row of the generator.
"""

import math
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.kernels.rows import Schedule, replay

_PROMISE = {32: 1e-4, 64: 1e-10}
_PROBES = 32


def roundoff(dtype: Any) -> float:
    """Return the largest relative error of one rounding."""
    return float(np.finfo(dtype).eps) / 2


def promise(dtype: Any) -> float:
    """Return how far off an entry may be, against the norms of its row and of the vector."""
    return _PROMISE[np.finfo(dtype).bits]


def gain_limit(dtype: Any, roundings: float) -> float:
    """Return the largest gain that keeps the promise, given blocks wrong by ``roundings``."""
    return promise(dtype) / (roundings * roundoff(dtype))


def dense_gain(weights: Array, norms: Array | float = 1.0) -> float:
    """Return the gain of ``weights``, whose columns read generator rows of the given norms."""
    with np.errstate(over="ignore"):
        scaled = weights * norms
    return math.sqrt(np.einsum("ij,ij->i", scaled, scaled).max(initial=1.0))


def probes(count: int) -> Array:
    """Return fixed noise of unit variance, shape (count, _PROBES)."""
    return np.random.RandomState(0).standard_normal((count, _PROBES))


def response(schedule: Schedule, outputs: int, noise: Array) -> Array:
    """Estimate each output's standard deviation by running a schedule on ``noise``."""
    out = np.empty((outputs, _PROBES))
    replay(schedule, out, noise)
    with np.errstate(over="ignore"):
        return np.sqrt(np.einsum("ij,ij->i", out, out) / _PROBES)
