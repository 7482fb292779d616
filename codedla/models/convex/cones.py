"""Second-order cones, one to a row: (t, u) with t >= |u|.

The formulas are from Vandenberghe, *The CVXOPT linear and quadratic cone program solvers*.
"""

import numpy as np

from codedla._checks import Array


def dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _mirror(a: Array) -> Array:
    return np.hstack([a[:, :1], -a[:, 1:]])


def _size(a: Array) -> Array:
    norm = np.linalg.norm(a[:, 1:], axis=1, keepdims=True)
    return np.sqrt((a[:, :1] - norm) * (a[:, :1] + norm))


def product(a: Array, b: Array) -> Array:
    """Return the Jordan product."""
    return np.hstack([dot(a, b), a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:]])


def quotient(c: Array, a: Array) -> Array:
    """Return b with ``product(a, b) == c``."""
    first = dot(_mirror(a), c) / _size(a) ** 2
    return np.hstack([first, (c[:, 1:] - first * a[:, 1:]) / a[:, :1]])


def _boost(axis: Array, a: Array) -> Array:
    """Apply the hyperbolic rotation that takes (1, 0) to ``axis``, which has size 1."""
    along = dot(axis[:, 1:], a[:, 1:])
    rest = a[:, 1:] + (a[:, :1] + along / (1 + axis[:, :1])) * axis[:, 1:]
    return np.hstack([axis[:, :1] * a[:, :1] + along, rest])


def crowding(a: Array, step: Array) -> float:
    """Return 1 over the longest multiple of ``step`` that keeps all of ``a`` inside."""
    size = _size(a)
    seen = _boost(_mirror(a) / size, step) / size
    return float((np.linalg.norm(seen[:, 1:], axis=1) - seen[:, 0]).max())


class Scaling:
    """Nesterov and Todd's W, for which ``W dual == inverse(W) primal``: that is ``point``."""

    def __init__(self, primal: Array, dual: Array) -> None:
        p, d = primal / _size(primal), dual / _size(dual)
        self.factor = np.sqrt(_size(primal) / _size(dual))
        self.axis = (p + _mirror(d)) / np.sqrt(2 + 2 * dot(p, d))
        self.point = self.times(dual)

    def times(self, a: Array) -> Array:
        return self.factor * _boost(self.axis, a)

    def over(self, a: Array) -> Array:
        return _boost(_mirror(self.axis), a) / self.factor
