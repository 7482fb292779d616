"""Approximate codes for any function: a curve through the inputs, and one through the answers.

The blocks lie on a smooth curve, and each worker evaluates the function at one point of it. The
missing outputs are read off a curve through whichever answers came. There is no bound on the error:
it is small if the function is smooth between the inputs, and there are many more workers than
blocks. Berrut's rational curve follows Jahani-Nezhad and Maddah-Ali; cubic splines converge faster.
"""

from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.codes.nonlinear.code import Inaccurate, MapCode

# Given sorted nodes and points, return the weights that take values at the nodes to the points.
Curve: TypeAlias = Callable[[Array, Array], Array]


def berrut(nodes: Array, points: Array) -> Array:
    gaps = points[:, None] - nodes
    with np.errstate(divide="ignore"):  # the signs must alternate over the nodes that are left
        terms = (-1.0) ** np.arange(len(nodes)) / gaps
    terms = np.where((gaps == 0).any(axis=1, keepdims=True), gaps == 0, terms)
    return terms / terms.sum(axis=1, keepdims=True)


def spline(nodes: Array, points: Array) -> Array:
    from scipy.interpolate import CubicSpline

    if len(nodes) == 1:
        return np.ones((len(points), 1))
    return CubicSpline(nodes, np.eye(len(nodes)))(points)


CURVES: dict[str, Curve] = {"berrut": berrut, "spline": spline}


class Interpolation(MapCode):
    def __init__(self, curve: Curve, n: int, k: int, lost: int) -> None:
        self._curve = curve
        self.n = n
        self.k = k
        self._needed = n - lost
        # Neighbouring ranks straggle together, so they get points far apart.
        self._points = np.arange(n) * 0.381966 % 1
        ranked = np.argsort(self._points)
        self._points[ranked] = np.linspace(-1, 1, n)
        self.plain = ranked[((np.arange(k) + 0.5) * n / k).astype(int)].tolist()
        self._weights = curve(self._points[self.plain], self._points)

    def encode(self, blocks: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            queries = np.tensordot(self._weights, blocks, 1).astype(blocks.dtype)
        if not np.isfinite(queries).all():
            raise Inaccurate
        queries[self.plain] = blocks
        return list(queries)

    def decodes(self, known: Collection[int]) -> bool:
        return len(known) >= self._needed

    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
        known = sorted(answers, key=self._points.__getitem__)
        weights = self._curve(self._points[known], self._points[self.plain][wanted])
        with np.errstate(all="ignore"):
            found = np.tensordot(weights, np.stack([answers[query] for query in known]), 1)
        if found.dtype.kind in "fc" and not np.isfinite(found).all():  # one answer spoils them all
            raise Inaccurate
        return found
