"""A single-precision matrix times a few real vectors, with no long sum in single precision."""

import numpy as np

from codedla._checks import Array
from codedla.kernels import _core, threads

# For more vectors or shorter rows, BLAS is quicker in spite of its further passes.
_MOST_VECTORS = 4
_LEAST_COLUMNS = 16


def suits(A: Array, X: Array) -> bool:
    laid_out = A.flags.c_contiguous and A.flags.aligned
    few = X.dtype in (np.float32, np.float64) and X.shape[1] <= _MOST_VECTORS
    return A.dtype == np.float32 and A.shape[1] >= _LEAST_COLUMNS and laid_out and few


def multiply(A: Array, X: Array) -> Array:
    """Return ``A @ X``, for operands that it `suits`."""
    out = np.empty((len(A), X.shape[1]), X.dtype)
    vectors = np.require(X.T, requirements=["C", "A"])
    _core.dots(out, A, vectors, X.itemsize, threads.allowed(A.nbytes))
    return out
