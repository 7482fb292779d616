"""How many threads a kernel gets.

The allowance is BLAS's. So it follows the user's variables, threadpoolctl, and the limit that
`codedla.run` sets to each rank's share of the cores.
"""

import functools
import os
from typing import Any

import threadpoolctl

from codedla import _checks

_BYTES_PER_THREAD = 2**19  # less is done before a sleeping thread has woken
_MOST = 256


def allowed(nbytes: int) -> int:
    """Return the threads for encoding or decoding that reads and writes so many bytes."""
    if nbytes < 2 * _BYTES_PER_THREAD:
        return 1
    return useful(_allowance(unknown=1), nbytes)


def requested(workers: int | None) -> int:
    """Return how many threads ``workers`` asks for. As in `scipy.fft`, -1 is all that there are."""
    if workers is None:
        return 1
    cores = os.cpu_count() or 1
    count = _checks.integer("workers", workers, -cores)
    if count == 0:
        raise ValueError("workers must not be 0; give a number of threads, or -1 for all")
    return count if count > 0 else max(1, _allowance(unknown=cores) + 1 + count)


def useful(threads: int, nbytes: int) -> int:
    """Return how many of these threads so many bytes keep busy."""
    return max(1, min(threads, nbytes // _BYTES_PER_THREAD, _MOST))


def _allowance(unknown: int) -> int:
    return min((library.num_threads for library in _blas()), default=unknown)


@functools.cache
def _blas() -> list[Any]:
    """Finding the libraries takes milliseconds, and asking one a microsecond."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
