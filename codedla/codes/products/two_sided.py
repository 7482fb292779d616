"""Codes for a product of two large matrices, of which each worker gets a combination of blocks.

``khatri-rao`` cuts A by rows and B by columns. The first workers multiply plain blocks, and the
rest random combinations. ``polynomial`` cuts them likewise, and evaluates them as Chebyshev series
(Fahim and Cadambe). ``polar`` codes each side with a polar code, on a grid of workers. ``matdot``
cuts the inner dimension m ways and needs 2m - 1 replies: choose it where that dimension is by far
the longest. Each takes the cheapest cut whose gain stays within the limit.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from codedla._checks import Array
from codedla.codes import readout
from codedla.codes.polar import Polar
from codedla.codes.readout import Readout

_BYTES_A_SECOND = 1e9  # a rough rate at which the root encodes and sends
_TRIALS, _POLAR_TRIALS = 1000, 5000
_DRAWS, _SPARES = 8, 2


class Problem(NamedTuple):
    shape: tuple[int, int, int]  # A's rows, the inner dimension, and B's columns
    workers: int
    lost: int
    gain: float
    share_seconds: float
    both_sides: bool = True  # must be cut if they can be, even where that takes longer

    def seconds(self, rows: int, inner: int, columns: int) -> float:
        """Estimate the time with each dimension cut so many ways."""
        m, p, q = (
            math.ceil(a / b) for a, b in zip(self.shape, (rows, inner, columns), strict=True)
        )
        work = self.share_seconds * m * p * q / math.prod(self.shape)
        return self.workers * (work + 8 * (m * p + p * q + m * q) / _BYTES_A_SECOND)


class TwoSided:
    """Worker w multiplies ``left[w] @`` A's blocks by ``right[w] @`` B's, if they have a row w."""

    def __init__(self, name: str, left: Array, right: Array, inner: bool = False) -> None:
        self.name, self.left, self.right, self.inner = name, left, right, inner
        a, b = left.shape[1], right.shape[1]
        self.cuts = (1, a, 1) if inner else (a, 1, b)
        # The workers that give the product's blocks as they are, in order; or none.
        self.plain: list[int] = []
        noise = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        if inner:  # the product is the constant term of a series of twice the degree
            generator = chebvander(readout.spread_points(len(left)), 2 * a - 2)
            self.readout = Readout(generator, np.eye(1, 2 * a - 1), noise)
        else:
            generator = (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
            self.readout = Readout(generator, np.eye(a * b), noise)
            if np.array_equal(generator[: a * b], np.eye(a * b)):
                self.plain = list(range(a * b))


def _cuts(problem: Problem, most: int) -> list[tuple[int, int]]:
    """List the cuts into at most so many blocks, best first."""
    cuts = [
        (a, b)
        for a in range(1, min(most, problem.shape[0]) + 1)
        for b in range(1, min(most // a, problem.shape[2]) + 1)
    ]
    cuts.sort(key=lambda cut: problem.seconds(cut[0], 1, cut[1]))
    return sorted(cuts, key=lambda cut: problem.both_sides and min(cut) == 1)


def _plain(a: int, b: int) -> tuple[Array, Array]:
    return np.repeat(np.eye(a), b, axis=0), np.tile(np.eye(b), (a, 1))


def _mixed(plain: Array, workers: int, random: np.random.RandomState) -> Array:
    """Add random rows for the other workers. A side that is not cut goes to all as it is."""
    shape = workers - len(plain), plain.shape[1]
    return np.vstack([plain, random.standard_normal(shape) if shape[1] > 1 else np.ones(shape)])


def _khatri_rao(problem: Problem) -> Iterator[TwoSided]:
    spares = _SPARES if math.comb(problem.workers, problem.lost) > _TRIALS else 0
    left = problem.workers - problem.lost
    for a, b in _cuts(problem, max(left - spares, min(left, 4))):
        for seed in range(_DRAWS):
            random = np.random.RandomState(seed)
            first, second = (_mixed(plain, problem.workers, random) for plain in _plain(a, b))
            yield TwoSided("khatri-rao", first, second)


def _polynomial(problem: Problem) -> Iterator[TwoSided]:
    series = chebvander(readout.spread_points(problem.workers), problem.workers)
    most = problem.workers - problem.lost
    for a, b in _cuts(problem, most):
        if a * b <= most:
            yield TwoSided("polynomial", series[:, :a], series[:, : a * b : a])
            most = min(most, a * b - a * b // 16)  # that one failed, and so would others like it


def _polar(problem: Problem) -> Iterator[TwoSided]:
    generator = functools.cache(lambda n, k: Polar(n, k).encode(np.eye(k)))
    workers, most = np.arange(problem.workers), problem.workers - problem.lost
    for a, b in _cuts(problem, most):
        if a * b > most:
            continue
        # The grids that spread the redundancy over both sides most evenly.
        heights = range(a, problem.workers // b + 1)
        for height in sorted(heights, key=lambda h: abs(h / a - problem.workers // h / b))[:4]:
            width = problem.workers // height
            rows, columns = np.divmod(workers % (height * width), width)
            yield TwoSided("polar", generator(height, a)[rows], generator(width, b)[columns])
        most = min(most, a * b - a * b // 16)


def _matdot(problem: Problem) -> Iterator[TwoSided]:
    count = min((problem.workers - problem.lost + 1) // 2, problem.shape[1])
    while count:
        series = chebvander(readout.spread_points(problem.workers), count - 1)
        series[:, 1:] *= math.sqrt(2)
        yield TwoSided("matdot", series, series, inner=True)
        count -= 1 + count // 16


def _uncoded(problem: Problem) -> Iterator[TwoSided]:
    yield TwoSided("uncoded", *_plain(*_cuts(problem, problem.workers)[0]))


_Candidates: TypeAlias = Callable[[Problem], Iterator[TwoSided]]
SCHEMES: dict[str, _Candidates] = {
    "khatri-rao": _khatri_rao,
    "polynomial": _polynomial,
    "matdot": _matdot,
    "polar": _polar,
    "uncoded": _uncoded,
}


@functools.lru_cache(maxsize=8)
def build(name: str, problem: Problem) -> TwoSided:
    if name == "auto":
        problem = problem._replace(both_sides=False)
        codes = [build(each, problem) for each in ("khatri-rao", "matdot")]
        return min(codes, key=lambda code: problem.seconds(*code.cuts))
    # A run of points is the worst to lose.
    ring = np.argsort(readout.spread_points(problem.workers))
    trials = _POLAR_TRIALS if name == "polar" else _TRIALS
    ones = np.ones((problem.workers, 1))
    candidates = itertools.chain(SCHEMES[name](problem), [TwoSided(name, ones, ones)])
    return next(
        c for c in candidates if c.readout.survives(problem.lost, problem.gain, trials, ring)
    )
