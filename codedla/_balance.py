"""When workers' speeds differ steadily enough for their shares to follow.

The pool and the simulator both go by this rule.
"""

from typing import NamedTuple

import numpy as np

from codedla._checks import Array

LEAST_ROUNDS, MOST_ROUNDS = 16, 64  # that are judged together
LEAST_ROUND_SECONDS = 2e-3  # shorter ones say more of the messages than of the workers
_LEAST_GAIN = 0.03
_STANDARD_ERRORS = 4
_MEDIAN_ERROR = 1.86  # of a median of n: so many median deviations, over sqrt(n)
_LEAST_SHARE, _MOST_SHARE = 0.05, 2.0  # a larger share takes more memory


class Balance(NamedTuple):
    shares: Array  # by worker; their mean is 1
    saving: float  # seconds a round


def better(paces: Array, shares: Array) -> Balance | None:
    """Return shares at which all would finish together, if those are clearly better than these.

    ``paces`` is each worker's seconds for an equal share, shape (rounds, workers). Noise is not
    chased: the slowest must lag by more than chance explains, and shares that are fitted to either
    half of the rounds must pay in the other.
    """
    typical = np.median(paces, axis=0)
    error = _MEDIAN_ERROR * np.median(np.abs(paces / typical - 1)) / np.sqrt(len(paces))
    lag = (typical * shares).max() * (1 / typical).mean() - 1
    if lag < _LEAST_GAIN + _STANDARD_ERRORS * error:
        return None
    early, late = np.array_split(paces, 2)
    for fitted, tested in (early, late), (late, early):
        if _round(tested, _even(fitted)) > (1 - _LEAST_GAIN) * _round(tested, shares):
            return None
    even = _even(paces)
    return Balance(even, _round(paces, shares) - _round(paces, even))


def _even(paces: Array) -> Array:
    speeds = 1 / np.median(paces, axis=0)
    shares = np.clip(speeds / speeds.mean(), _LEAST_SHARE, _MOST_SHARE)
    return shares / shares.mean()


def _round(paces: Array, shares: Array) -> float:
    return float(np.median((paces * shares).max(axis=1)))
