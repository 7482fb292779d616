"""Losses of a linear predictor ``eta``, shape (rows, outputs), and their sums over rows."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from codedla._checks import Array


class Loss(ABC):
    outputs = 1
    curvature = 1.0  # a usual second derivative
    steepening = 1.0  # the largest, over that at eta = 0

    @abstractmethod
    def value_and_slope(self, eta: Array, y: Array) -> tuple[float, Array]:
        """Return the sum of the losses, and each one's derivative."""

    @abstractmethod
    def bend(self, eta: Array, direction: Array) -> Array:
        """Return each row's second derivative times its ``direction``."""

    @abstractmethod
    def best_constant(self, y: Array) -> Array:
        """Return the intercept that is best with no features."""


class Squared(Loss):
    def value_and_slope(self, eta: Array, y: Array) -> tuple[float, Array]:
        residual = eta - y[:, None]
        return float(np.vdot(residual, residual)) / 2, residual

    def bend(self, eta: Array, direction: Array) -> Array:
        return direction

    def best_constant(self, y: Array) -> Array:
        return np.array([y.mean()])


class Logistic(Loss):
    """y is 0 or 1."""

    curvature = 0.25

    def value_and_slope(self, eta: Array, y: Array) -> tuple[float, Array]:
        sign = 1.0 - 2 * y[:, None]
        wrong = sign * eta
        return float(np.logaddexp(0, wrong).sum()), sign * scipy.special.expit(wrong)

    def bend(self, eta: Array, direction: Array) -> Array:
        return scipy.special.expit(eta) * scipy.special.expit(-eta) * direction

    def best_constant(self, y: Array) -> Array:
        return np.array([scipy.special.logit(y.mean())])


class Softmax(Loss):
    """y numbers the classes from 0."""

    def __init__(self, classes: int) -> None:
        self.outputs = classes
        self.curvature = 1 / classes
        self.steepening = classes / 2

    def value_and_slope(self, eta: Array, y: Array) -> tuple[float, Array]:
        logs = scipy.special.log_softmax(eta, axis=1)
        rows = np.arange(len(y))
        slope = np.exp(logs)
        slope[rows, y] -= 1
        return -float(logs[rows, y].sum()), slope

    def bend(self, eta: Array, direction: Array) -> Array:
        chances = scipy.special.softmax(eta, axis=1)
        return chances * (direction - (chances * direction).sum(axis=1, keepdims=True))

    def best_constant(self, y: Array) -> Array:
        logs = np.log(np.bincount(y))
        return logs - logs.mean()


class Poisson(Loss):
    """Half the deviance. Far above any count, exp goes on as a parabola, and so stays finite."""

    def __init__(self, y: Array) -> None:
        self.curvature = float(y.mean())
        self.steepening = float(y.max())
        self._cap = max(0.0, math.log(y.max())) + 50

    def value_and_slope(self, eta: Array, y: Array) -> tuple[float, Array]:
        y = y[:, None]
        beyond = np.maximum(eta - self._cap, 0)
        mean = self._exp(eta)
        losses = mean * (1 + beyond + beyond**2 / 2) - y * (1 + eta) + scipy.special.xlogy(y, y)
        return float(losses.sum()), mean * (1 + beyond) - y

    def bend(self, eta: Array, direction: Array) -> Array:
        return self._exp(eta) * direction

    def best_constant(self, y: Array) -> Array:
        return np.array([math.log(y.mean())])

    def _exp(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, self._cap))


class Part(NamedTuple):
    """Some rows of a problem."""

    X: Any  # an array, a sparse array or a CodedMatrix
    y: Array


def sums(loss: Loss, points: Array, part: Part) -> Array:
    """Return a part's gradient at ``points[0]``, or its Hessian there times ``points[1]``.

    Each point has a row for each feature, and then the intercept's. The result is flat, and
    starts with the loss if it is a gradient.
    """
    stacked = np.concatenate(points, axis=1)
    eta = part.X @ stacked[:-1] + stacked[-1]
    if len(points) == 1:
        value, slope = loss.value_and_slope(eta, part.y)
    else:
        value = 0.0
        slope = loss.bend(*np.split(eta, 2, axis=1))
    return np.concatenate([[value], (part.X.T @ slope).ravel(), slope.sum(axis=0)])
