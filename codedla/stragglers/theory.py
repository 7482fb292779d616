"""Closed forms, from Lee and others, and Pilanci's computational polarization.

In the shifted exponential model the whole job takes 1 + Exp(rate mu) on one worker, and a 1/l share
takes 1/l of that.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array

_MOST_WORKERS, _MOST_INPUTS = 2**24, 2**16
_GRID = 512


def shifted_exponential(rounds: int, workers: int, mu: float, seed: int | None = None) -> Array:
    """Return random times, shape (rounds, workers): each is (1 + Exp(mu)) / workers."""
    shape = _checks.integer("rounds", rounds, 1), _checks.integer("workers", workers, 1)
    delays = np.random.default_rng(seed).exponential(1 / _checks.amount("mu", mu), shape)
    return (1 + delays) / workers


def fit_shifted_exponential(times: ArrayLike) -> tuple[float, float]:
    """Return the likeliest ``(mu, scale)``, for times like ``scale * shifted_exponential(...)``.

    The shift is the shortest time, so one outlier there moves it. Infinite times are left out.
    """
    table = _checks.times("times", times)
    finite = table[np.isfinite(table)]
    if not finite.size or not finite.min():
        raise ValueError("a shifted exponential needs finite times, and none of zero")
    shift, delay = float(finite.min()), float(np.mean(finite - finite.min()))
    return shift / delay if delay else math.inf, shift * table.shape[1]


def expected_time(code: str, n: int, k: int | None = None, mu: float = 1.0) -> float:
    """Return the mean round of ``"uncoded"``, ``"repetition"`` or ``"mds"``, in the model.

    The job is cut into k blocks for n workers. For repetition, k must divide n.

    Examples
    --------
    >>> round(expected_time("uncoded", 10) / expected_time("mds", 10, 7), 3)
    1.312
    """
    means = _means(code, n, mu)
    if k is None and code != "uncoded":
        raise TypeError(f"code={code!r} needs k")
    k = n if k is None else _checks.integer("k", k, 1, n)
    if means[k - 1] == math.inf:
        raise ValueError(f"code={code!r} needs k to {'be' if code == 'uncoded' else 'divide'} n")
    return float(means[k - 1])


def best_k(n: int, mu: float = 1.0, code: str = "mds") -> int:
    """Return the k with the least `expected_time`."""
    return int(np.argmin(_means(code, n, mu))) + 1


def _means(code: str, n: int, mu: float) -> Array:
    """Return the mean round for k = 1 to n, and infinity where there is no such code."""
    _checks.choice("code", code, ["uncoded", "repetition", "mds"])
    n, mu = _checks.integer("n", n, 1, _MOST_WORKERS), _checks.amount("mu", mu)
    k = np.arange(1, n + 1)
    if code == "mds":
        return (1 + np.cumsum(1 / k[::-1]) / mu) / k
    means = (1 + k * np.cumsum(1 / k) / (n * mu)) / k
    return np.where(n % k == 0 if code == "repetition" else k == n, means, np.inf)


def polarize(times: ArrayLike, n: int) -> tuple[Array, Array]:
    """Return the run-time distribution of each input of a polar code on n workers.

    The workers' times are taken as independent draws from ``times``, of any shape. An input's run
    time is when it can be decoded, given those before it.

    Returns
    -------
    grid : ndarray, shape (g,)
        Up to 512 of the finite times, in rising order.
    chances : ndarray, shape (n, g)
        The probability that each input is ready by each of them.
    """
    if _checks.integer("n", n, 1, _MOST_INPUTS) & (n - 1):
        raise ValueError(f"n must be a power of two, not {n}")
    sample = np.sort(_checks.times("times", np.ravel(times))[0])
    if not len(grid := np.unique(sample[np.isfinite(sample)])):
        raise ValueError("times has no finite entry")
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), _GRID)).round().astype(int)]
    chances = np.searchsorted(sample, grid, "right")[None] / len(sample)
    while len(chances) < n:  # the later of two, and then the earlier
        chances = np.stack([chances**2, chances * (2 - chances)], 1).reshape(-1, len(grid))
    return grid, chances


def frozen_set(times: ArrayLike, n: int, k: int) -> Array:
    """Return the n - k inputs with the longest mean run time, in rising order.

    Examples
    --------
    >>> frozen_set(shifted_exponential(100, 8, 1.0, seed=0), 8, 4)
    array([0, 1, 2, 4])
    """
    grid, chances = polarize(times, n)
    means = (1 - chances[:, :-1]) @ np.diff(grid)
    slowest_first = np.lexsort([-means, chances[:, -1].round(12)])
    return np.sort(slowest_first[: n - _checks.integer("k", k, 1, n)])
