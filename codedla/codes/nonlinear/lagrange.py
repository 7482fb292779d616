"""Lagrange coded computing (Yu and others), for a function that is a polynomial in its input.

The k blocks lie on a curve of degree k - 1. Along it a polynomial of degree d has degree d (k - 1),
so any d (k - 1) + 1 answers give all outputs. Each worker does about d times an uncoded one's work.
"""

import functools
import math
from collections.abc import Collection, Mapping

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from codedla._checks import Array
from codedla.codes import accuracy, readout
from codedla.codes.nonlinear.code import Function, Inaccurate, MapCode
from codedla.codes.readout import Readout

_MOST_GAIN = 100
_TRIALS = 500
_ROUNDINGS = 16  # by which an answer is taken to be off, against its largest entry


class Lagrange(MapCode):
    exact = True

    def __init__(self, n: int, k: int, degree: int) -> None:
        self.n = n
        self.k = k
        self._degree = degree
        points = readout.spread_points(n)
        self.plain = np.argsort(points)[((np.arange(k) + 0.5) * n / k).astype(int)].tolist()
        curve = chebvander(points, k - 1)
        image = chebvander(points, degree * (k - 1))
        self._weights = np.linalg.solve(curve[self.plain].T, curve.T).T
        self._readout = Readout(image, image[self.plain], np.ones(n))

    def encode(self, blocks: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            queries = np.tensordot(self._weights, blocks, 1).astype(blocks.dtype)
        queries[self.plain] = blocks
        return list(queries)

    def function(self, query: int, func: Function) -> Function:
        return _Checked(func, self._degree)

    def decodes(self, known: Collection[int]) -> bool:
        return len(known) >= self._readout.k

    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
        """Inputs of very different sizes share a curve, and the large may drown the small."""
        if (weights := self._readout.weights(answers)) is None:
            raise Inaccurate
        stacked = np.stack([answers[query] for query in weights.reads])
        matrix = weights.matrix
        if stacked.dtype == np.float16:  # whose rounding no decode can bear
            raise Inaccurate
        with np.errstate(all="ignore"):
            found = np.tensordot(matrix[wanted], stacked, 1)
            noise = np.abs(matrix[wanted]) @ _largest(stacked)
            limit = accuracy.gain_limit(np.result_type(stacked, np.float32), _ROUNDINGS)
            if not (np.isfinite(noise).all() and (noise <= limit * _largest(found)).all()):
                raise Inaccurate
        return found


def _largest(blocks: Array) -> Array:
    return np.abs(blocks).reshape(*blocks.shape[:2], -1).max(axis=2, initial=0)


class _Checked:
    """Before its first answer, tries whether func has the degree along a line through an input."""

    def __init__(self, func: Function, degree: int) -> None:
        self._func = func
        self._degree = degree
        self._trusted = False

    def __call__(self, query: Array) -> Array:
        if not self._trusted and np.isfinite(query).all():
            order = self._degree + 1
            start = query[0]
            size = np.abs(query).max() or 1
            line = size * np.random.RandomState(0).standard_normal(start.shape)
            steps = np.multiply.outer(np.linspace(-1, 1, order + 1), line)
            values = self._func((start + steps).astype(query.dtype))
            signs = np.array([(-1.0) ** i * math.comb(order, i) for i in range(order + 1)])
            slack = np.finfo(np.result_type(values, np.float32)).eps ** 0.6 * 2**order
            difference = np.abs(np.tensordot(signs, values, 1)).max(initial=0)
            if not difference <= slack * np.abs(values).max(initial=0):
                message = f"func is not a polynomial of degree {self._degree} or less"
                if not np.isfinite(difference):
                    message += ", or it overflows near these inputs; use code='repetition'"
                raise ValueError(message)
            self._trusted = True
        return self._func(query)


@functools.lru_cache(maxsize=16)
def build(workers: int, lost: int, degree: int, inputs: int) -> Lagrange:
    """Return the code with the most blocks that decodes well."""
    k = min((workers - lost - 1) // degree + 1, inputs)
    ring = readout.spread_points(workers)
    while True:
        code = Lagrange(workers, k, degree)
        if k == 1 or code._readout.survives(lost, _MOST_GAIN, _TRIALS, np.argsort(ring)):
            return code
        k -= 1 + k // 16
