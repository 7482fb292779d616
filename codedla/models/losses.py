"""Losses of a linear predictor ``eta``, shape (rows, outputs)."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import scipy.special

from codedla._checks import Array


class Loss(ABC):
    outputs = 1
    targets = 1  # problems that share nothing but X
    coupled = 1  # outputs in each of them
    grams = 1  # weighted Gram matrices of X that make up a Hessian
    curvature = 1.0  # a usual second derivative
    steepening = 1.0  # the largest, over that at eta = 0

    @abstractmethod
    def values_and_slopes(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """Return the losses, shape (rows, targets), and their derivatives."""

    @abstractmethod
    def bend(self, eta: Array, direction: Array) -> Array:
        """Return each row's second derivative times its ``direction``."""

    def curvatures(self, eta: Array) -> Iterator[Array]:
        """Yield the rows' weights in each Gram matrix."""
        yield self.bend(eta[:, 0], np.ones(len(eta)))

    def hessian(self, grams: Array) -> Array:
        """Return the Hessian for one target, shape (columns, coupled, columns, coupled)."""
        return grams[0, :, None, :, None]


class Squared(Loss):
    def __init__(self, targets: int) -> None:
        self.outputs = self.targets = targets

    def values_and_slopes(self, eta: Array, y: Array) -> tuple[Array, Array]:
        residual = eta - y
        return residual * residual / 2, residual

    def bend(self, eta: Array, direction: Array) -> Array:
        return direction


class Logistic(Loss):
    """y is 0 or 1."""

    curvature = 0.25

    def values_and_slopes(self, eta: Array, y: Array) -> tuple[Array, Array]:
        sign = 1.0 - 2 * y[:, None]
        wrong = sign * eta
        odds = np.exp(-np.abs(wrong))  # of the less likely class
        chance = np.where(wrong > 0, 1.0, odds) / (1 + odds)
        return np.maximum(wrong, 0) + np.log1p(odds), sign * chance

    def bend(self, eta: Array, direction: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2 * direction


class Softmax(Loss):
    """y numbers the classes from 0."""

    def __init__(self, classes: int) -> None:
        self.outputs = self.coupled = classes
        self.grams = math.comb(classes, 2)
        self.curvature = 1 / classes
        self.steepening = classes / 2

    def values_and_slopes(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """Both come from the wrong classes' share, which keeps its digits however small it is."""
        own = np.arange(len(y)), y
        below = eta - eta.max(axis=1, keepdims=True)
        slope = np.exp(below)
        right = slope[own]
        slope[own] = 0
        wrong = slope.sum(axis=1)
        slope[own] = -wrong
        slope /= (right + wrong)[:, None]
        return (np.log1p(right - 1 + wrong) - below[own])[:, None], slope

    def bend(self, eta: Array, direction: Array) -> Array:
        chances = scipy.special.softmax(eta, axis=1)
        return chances * (direction - (chances * direction).sum(axis=1, keepdims=True))

    def curvatures(self, eta: Array) -> Iterator[Array]:
        """A row's Hessian, ``diag(p) - outer(p, p)``, is a sum over the pairs of classes."""
        for first, second in itertools.combinations(scipy.special.softmax(eta, axis=1).T, 2):
            yield first * second

    def hessian(self, grams: Array) -> Array:
        blocks = np.zeros((self.coupled, self.coupled, *grams.shape[1:]))
        first, second = np.triu_indices(self.coupled, 1)
        blocks[first, second] = blocks[second, first] = -grams
        blocks[np.diag_indices(self.coupled)] = -blocks.sum(axis=1)
        return blocks.transpose(2, 0, 3, 1)


class Poisson(Loss):
    """Half the deviance. Far above any count, exp goes on as a parabola, and so stays finite."""

    def __init__(self, mean: float, highest: float) -> None:
        self.curvature = mean
        self.steepening = highest
        self._cap = max(0.0, math.log(highest)) + 50

    def values_and_slopes(self, eta: Array, y: Array) -> tuple[Array, Array]:
        beyond = np.maximum(eta - self._cap, 0)
        mean = self._exp(eta)
        losses = mean * (1 + beyond + beyond**2 / 2) - y * (1 + eta) + scipy.special.xlogy(y, y)
        return losses, mean * (1 + beyond) - y

    def bend(self, eta: Array, direction: Array) -> Array:
        return self._exp(eta) * direction

    def _exp(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, self._cap))
