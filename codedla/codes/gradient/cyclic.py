"""Tandon and others' cyclic code, and their scheme for partial stragglers.

Worker i sends one combination of chunks i to i + s, and any n - s of those give the sum. Every
round takes s + 1 times the work, but a straggler costs no further message.

The weights are the coefficients of a polynomial whose s roots are equally spaced on the unit
circle. That is a trigonometric check matrix in place of the paper's Gaussian one.
"""

import functools
import math
from collections.abc import Collection

import numpy as np

from codedla._checks import Array
from codedla.codes import accuracy
from codedla.codes.gradient import copies
from codedla.codes.gradient.code import Combination, Duties, GradientCode, cut
from codedla.codes.gradient.copies import Copies
from codedla.codes.layout import Demand

_MOST_WORKERS = 2048  # decoding takes an SVD of this size
_PLANS = 64


class Cyclic(GradientCode):
    """Piece w is worker w's. The code's own chunks are the last n."""

    def __init__(self, chunks: list[range], n: int, s: int) -> None:
        if n > _MOST_WORKERS:
            raise ValueError(f"cyclic codes take at most {_MOST_WORKERS} workers, not {n}")
        self.chunks = chunks
        self._n = n
        self._s = s
        self._matrix = matrix = _encoding(n, s)
        first = len(chunks) - n
        self.windows = [[first + (w + step) % n for step in range(s + 1)] for w in range(n)]
        self.duties = [
            Duties({w: {chunk: float(matrix[w, chunk - first]) for chunk in window}}, {})
            for w, window in enumerate(self.windows)
        ]
        self._decoding = functools.lru_cache(_PLANS)(self._solve)
        self.fallback = Copies(chunks, [w[:1] for w in self.windows], [w[1:] for w in self.windows])

    def combine(self, heard: Collection[int]) -> Combination | None:
        if len(heard) < self._n - self._s:
            return None
        lost = tuple(w for w in range(self._n) if w not in heard)
        return self._decoding(lost) if len(lost) <= self._s else None

    def finish(self, arrivals: Array) -> Array:
        return np.sort(arrivals[:, : self._n])[:, self._n - self._s - 1]

    @functools.cached_property
    def _decoders(self) -> tuple[Array, Array]:
        """One decoding vector, and the left null space, by which all others differ from it."""
        left, values, right = np.linalg.svd(self._matrix)
        k = self._n - self._s
        return left[:, :k] @ (right[:k].sum(axis=1) / values[:k]), left[:, k:]

    def _solve(self, lost: tuple[int, ...]) -> Combination:
        (vector, free) = self._decoders
        rows = list(lost)
        if lost:
            vector = vector - free @ np.linalg.lstsq(free[rows], vector[rows], rcond=None)[0]
            vector[rows] = 0
        gain = (np.abs(vector) @ np.abs(self._matrix)).max()
        residual = np.abs(vector @ self._matrix - 1).max()
        noise = residual + gain * math.sqrt(self._n + self._s) * accuracy.roundoff(float)
        return Combination([{w: float(a) for w, a in enumerate(vector) if a}], float(noise))


def _encoding(n: int, s: int) -> Array:
    """Return an (n, n) matrix of rank n - s, any n - s of whose rows span the row of ones."""
    k = n - s
    places = np.arange(n)
    # The stride keeps neighbours, who straggle together, far apart on the circle.
    strides = (t for t in range(1, 2 * n, 2) if math.gcd(t, n) == 1)
    angle = 2 * np.pi / n * min(strides, key=lambda t: abs(t - 0.38 * n))
    # Real weights need frequencies symmetric about 0. For even k those are halves of odd
    # numbers, and a row changes sign where it wraps around.
    inside = np.arange(k) - (k - 1) / 2
    roots = np.exp(1j * angle * (inside[-1] + 1 + np.arange(s)))
    points = np.exp(2j * np.pi * np.arange(s + 1) / (s + 1))
    weights = np.fft.fft(np.prod(points[:, None] - roots, axis=1)).real
    matrix = np.zeros((n, n))
    wrapped = 1 if k % 2 else -1
    for step, weight in enumerate(weights / np.abs(weights).max()):
        matrix[places, (places + step) % n] = weight * np.where(places + step < n, 1, wrapped)
    if k % 2:
        return matrix
    # The rows then span no constant, but a square wave. Dividing by it makes that the ones.
    halves = inside[inside > 0]
    wave = np.sin(np.outer(angle * places + np.pi / n, halves)) @ (1 / halves)
    return matrix / wave


class Partial(GradientCode):
    """A private share first, and then a cyclic code on the rest.

    The private share is what a worker ``slowdown`` times slower finishes while the others do both.
    The paper waits for it. Here it also has copies, which the others turn to when they are done.
    """

    def __init__(self, demand: Demand, parts: int, slowdown: float) -> None:
        n, s = demand.workers, demand.lost
        private = round(parts * (s + 1) / (s + slowdown))
        chunks, owned, copied = copies.placement(demand, range(private))
        self.chunks = chunks + cut(range(private, parts), n)
        self._private = Copies(self.chunks, owned, copied, first=n)
        self._coded = coded = Cyclic(self.chunks, n, s)
        self.duties = [
            Duties(mine.own | shared.own, mine.extra)
            for mine, shared in zip(self._private.duties, coded.duties, strict=True)
        ]
        self.fallback = Copies(
            self.chunks,
            [own + window[:1] for own, window in zip(owned, coded.windows, strict=True)],
            [extra + window[1:] for extra, window in zip(copied, coded.windows, strict=True)],
        )

    def combine(self, heard: Collection[int]) -> Combination | None:
        private = self._private.combine(heard)
        if private is None or (coded := self._coded.combine(heard)) is None:
            return None
        return Combination(private.terms + coded.terms, coded.noise)

    def finish(self, arrivals: Array) -> Array:
        return np.maximum(self._private.finish(arrivals), self._coded.finish(arrivals))

    def superseded_by(self, piece: int) -> int:
        return self._private.superseded_by(piece)

    def wanted(self, worker: int, heard: Collection[int], asked: dict[int, int]) -> list[int]:
        return self._private.wanted(worker, heard, asked)


def cyclic(demand: Demand, parts: int) -> GradientCode:
    return Cyclic(cut(range(parts), demand.workers), demand.workers, demand.lost)
