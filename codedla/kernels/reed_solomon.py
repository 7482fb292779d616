"""Reed-Solomon kernels, real and over prime fields. Points are int64 arrays."""

import functools

import numpy as np

from codedla._checks import Array
from codedla.kernels import _core
from codedla.kernels.rows import Rows, threads_for


def choose(n: int, k: int, known: Array, keep: int) -> Array:
    """Reorder the points so that the first k spread best. The first ``keep`` stay in place."""
    ordered = known.copy()
    _core.rs_choose(n, k, ordered, keep)
    return ordered


def weights(n: int, known: Array, wanted: Array) -> Array:
    """Return the matrix that takes values at k ``known`` points to values at ``wanted`` ones."""
    result = np.empty((len(wanted), len(known)))
    _core.rs_weights(result, n, known, wanted)
    return result


def suspect(n: int, k: int, known: Array, values: Array, noise: float) -> int:
    """Return the place of the most surely wrong of k + 2 or more finite real values."""
    return _core.rs_suspect(n, k, known, np.ascontiguousarray(values, np.float64), noise)


@functools.lru_cache(maxsize=16)
def _field(prime: int, n: int) -> _core.Field:
    size = 1 << (n - 1).bit_length()
    # The least non-residue's order is divisible by every power of two that divides prime - 1.
    base = next(g for g in range(2, prime) if pow(g, (prime - 1) // 2, prime) != 1)
    return _core.Field(prime, pow(base, (prime - 1) // size, prime), size)


def finite_recover(
    prime: int, n: int, k: int, out: Rows, wanted: Array, rows: Rows, known: Array
) -> int | None:
    """Fill int64 rows ``out`` from ``rows``, or return a column that is not a codeword."""
    threads = threads_for(out, rows)
    conflict = _field(prime, n).recover(k, out, wanted, rows, known, rows[0].size, threads)
    return None if conflict < 0 else conflict


def finite_locate(prime: int, n: int, k: int, known: Array, values: Array) -> Array | None:
    """Return the points of the wrong ``values``, or None if there are too many to locate."""
    wrong = np.zeros(len(known), np.uint8)
    return known[wrong.astype(bool)] if _field(prime, n).locate(k, wrong, values, known) else None
