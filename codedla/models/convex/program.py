"""Pilanci and Ergen's convex program for a two-layer ReLU network.

Each activation pattern D has a neuron that adds to the output and one that subtracts::

    minimise   mean (sum_j sign_j D_j Z u_j - y)^2 / 2 + alpha sum_j |M u_j|
    such that  (2 D_j - 1) Z u_j >= 0

Z holds standard features and a column of ones, and M takes weights back to the user's features.
First-order methods need many thousands of rounds for four digits here. Mehrotra's interior-point
method needs some dozens of steps, and ends with a bound on its distance from the optimum. All its
sums over rows of Z are coded products: with Z, with its transpose, and with `pair_products`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.linalg

from codedla._checks import Array
from codedla.models.convex import cones

_TO_BOUNDARY = 0.99
_START = 0.03  # the first gap for each neuron


def pair_products(Z: Array) -> Array:
    """Return K such that ``K @ w`` is the upper triangle of ``Z.T @ diag(w) @ Z``."""
    return np.vstack([Z.T[first] * Z.T[first:] for first in range(Z.shape[1])])


class Iterate(NamedTuple):
    weights: Array  # (neurons, features): the adding neurons, then the subtracting ones
    objective: float  # of the network with those weights
    gap: float  # how far that may be from the program's optimum


class _Point(NamedTuple):
    """The variables, or a step in them."""

    weights: Array
    norms: Array  # (t, M u) for each neuron, inside a cone
    norm_duals: Array
    slacks: Array  # (rows, neurons), for the sign constraints
    slack_duals: Array

    def moved(self, step: "_Point", length: float) -> "_Point":
        return _Point(*(a + length * b for a, b in zip(self, step, strict=True)))

    def complementarity(self) -> float:
        return float(np.vdot(self.norms, self.norm_duals) + np.vdot(self.slacks, self.slack_duals))

    def crowding(self, step: "_Point") -> float:
        return max(
            cones.crowding(self.norms, step.norms),
            cones.crowding(self.norm_duals, step.norm_duals),
            -(step.slacks / self.slacks).min(),
            -(step.slack_duals / self.slack_duals).min(),
        )


_Newton: TypeAlias = Callable[[Array | float, Array], _Point]


class Program:
    """y should have a mean square of about 1. ``patterns`` is boolean, shape (rows, patterns).

    ``shares`` are the rows' weights in the mean, and add up to 1.
    """

    def __init__(
        self, Z: Any, K: Any, M: Array, y: Array, shares: Array, patterns: Array, alpha: float
    ) -> None:
        self._Z = Z
        self._K = K
        self._M = M
        self._y = y
        self._shares = shares
        self._alpha = alpha
        self._count = patterns.shape[1]
        self._width = len(M)
        self.signs = np.repeat([1.0, -1.0], self._count)
        self._gates = np.tile(patterns, 2) * self.signs
        self._sides = 2.0 * np.tile(patterns, 2) - 1
        # The loss's Hessian in the differences of the pairs: its lower triangle, by blocks.
        blocks = np.zeros((self._count, self._width) * 2)
        for last in range(self._count):
            both = patterns[:, : last + 1] & patterns[:, last, None]
            blocks[last, :, : last + 1] = self._grams(both * shares[:, None]).transpose(1, 0, 2)
        self._hessian = blocks.reshape(self._count * self._width, -1)

    def _grams(self, row_weights: Array) -> Array:
        upper = np.triu_indices(self._width)
        grams = np.empty((row_weights.shape[1], self._width, self._width))
        grams[:, upper[0], upper[1]] = grams[:, upper[1], upper[0]] = (self._K @ row_weights).T
        return grams

    def objective(self, weights: Array, inputs: Array | None = None) -> float:
        """Return the network's own objective, with ReLUs in place of the patterns."""
        inputs = self._Z @ weights.T if inputs is None else inputs
        residual = np.maximum(inputs, 0) @ self.signs - self._y
        norms = np.linalg.norm(weights @ self._M.T, axis=1)
        return float(self._shares @ residual**2 / 2 + self._alpha * norms.sum())

    def pruned(self, iterate: Iterate, tol: float) -> Array:
        """Zero the neurons that only the barrier keeps alive, if that costs at most ``tol``."""
        shares = self._alpha * np.linalg.norm(iterate.weights @ self._M.T, axis=1)
        for least in tol * iterate.objective * np.array([10, 1, 0.1, 0.01]):
            weights = iterate.weights * (shares > least)[:, None]
            if self.objective(weights) <= iterate.objective * (1 + tol):
                return weights
        return iterate.weights

    def iterates(self) -> Iterator[Iterate]:
        """Yield ever better weights, until rounding stops the method."""
        rows, neurons = self._sides.shape
        # A neuron's norm gets as much of the barrier as all its sign constraints together.
        unit = np.tile(np.eye(1, self._width + 1), (neurons, 1))
        slacks = np.ones((rows, neurons))
        point = _Point(
            np.zeros((neurons, self._width)),
            unit * _START / self._alpha,
            unit * self._alpha,
            slacks,
            slacks * _START / rows,
        )
        while True:
            inputs = self._Z @ point.weights.T
            slope = (np.einsum("ij,ij->i", self._gates, inputs) - self._y) * self._shares
            pull = (self._Z.T @ (self._gates * slope[:, None] - self._sides * point.slack_duals)).T
            yield self._judge(point.weights, inputs, slope, pull)
            try:
                with np.errstate(divide="raise", over="raise", invalid="raise"):
                    newton = self._newton(point, self._sides * inputs - point.slacks, pull)
                    point = self._advance(point, newton, unit * rows)
            except (FloatingPointError, np.linalg.LinAlgError):
                return

    def _judge(self, weights: Array, inputs: Array, slope: Array, pull: Array) -> Iterate:
        """Shrinking the duals until they are feasible gives a lower bound on the optimum."""
        largest = np.linalg.norm(np.linalg.solve(self._M.T, pull.T), axis=0).max()
        dual = slope * self._alpha / max(largest, self._alpha)
        bound = -dual @ self._y - dual @ (dual / self._shares) / 2
        objective = self.objective(weights, inputs)
        outside = max(0.0, -(self._sides * inputs).min())
        return Iterate(weights, objective, abs(objective - bound) + outside * np.abs(slope).sum())

    def _advance(self, point: _Point, newton: _Newton, centre: Array) -> _Point:
        """Take Mehrotra's predictor and corrector."""
        scaling = cones.Scaling(point.norms, point.norm_duals)
        step = newton(0.0, np.zeros_like(centre))
        now = point.complementarity()
        reached = point.moved(step, 1 / max(1, point.crowding(step))).complementarity()
        aim = now * (reached / now) ** 3 / (point.slacks.size + centre.sum())
        second = cones.product(scaling.over(step.norms), scaling.times(step.norm_duals))
        step = newton(
            (aim - step.slacks * step.slack_duals) / point.slacks,
            scaling.over(cones.quotient(aim * centre - second, scaling.point)),
        )
        return point.moved(step, _TO_BOUNDARY / max(_TO_BOUNDARY, point.crowding(step)))

    def _newton(self, point: _Point, violation: Array, pull: Array) -> _Newton:
        """Factor the Newton system. Return the step as a function of the duals aimed at."""
        M = self._M
        scaling = cones.Scaling(point.norms, point.norm_duals)
        stiffness = point.slack_duals / point.slacks
        # Eliminate each t, which leaves one block for each neuron.
        first, rest = scaling.axis[:, :1], scaling.axis[:, 1:]
        corner = 2 * first**2 - 1
        lean = 2 * first * rest / corner
        turned = rest @ M
        blocks = M.T @ M - 2 * turned[:, :, None] * turned[:, None, :] / corner[:, :, None]
        blocks = blocks / scaling.factor[:, :, None] ** 2 + self._grams(stiffness)
        solve = self._factor(blocks)

        def step(slack_aim: Array | float, norm_aim: Array) -> _Point:
            change = slack_aim - point.slack_duals - stiffness * violation
            short = norm_aim[:, :1] - self._alpha
            push = (self._Z.T @ (self._sides * change)).T + (norm_aim[:, 1:] + short * lean) @ M
            weights = solve(push - pull)
            moved = weights @ M.T
            norms = np.hstack([short * scaling.factor**2 / corner + cones.dot(lean, moved), moved])
            inputs = self._sides * (self._Z @ weights.T)
            norm_duals = norm_aim - point.norm_duals - scaling.over(scaling.over(norms))
            return _Point(
                weights, norms, norm_duals, inputs + violation, change - stiffness * inputs
            )

        return step

    def _factor(self, blocks: Array) -> Callable[[Array], Array]:
        """Return a solver for the blocks plus the loss's Hessian, by eliminating pairs' sums."""
        adding, subtracting = np.split(blocks, 2)
        both = adding + subtracting
        system = self._hessian.copy()
        diagonal = np.arange(self._count)
        parallel = adding @ np.linalg.solve(both, subtracting)
        system.reshape((self._count, self._width) * 2)[diagonal, :, diagonal] += parallel
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)

        def solve(right: Array) -> Array:
            plus, minus = np.split(right[:, :, None], 2)
            shared = np.linalg.solve(both, plus + minus)
            difference = scipy.linalg.cho_solve(
                factor, (plus - adding @ shared).ravel(), check_finite=False
            ).reshape(plus.shape)
            lower = shared - np.linalg.solve(both, adding @ difference)
            return np.vstack([lower + difference, lower])[:, :, 0]

        return solve
