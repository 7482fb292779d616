"""The products of a model's coded weights, in as few rounds as their inputs allow.

Which layers share an input, as a transformer's query, key and value do, shows only when the model
runs. Weights that get the same tensor one after the other are then stacked into one matrix. Its
product is kept for the others, and is used only if their input still has the same values.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.driver import CodedMatrix


class LayerMatrix(CodedMatrix):
    """Later layers amplify a product's rounding, so a decode must add none."""

    _amplifies = False


class _Stack(NamedTuple):
    matrix: CodedMatrix
    rows: dict[int, slice]  # by weight


class _Recent(threading.local):
    """What one thread has just asked for."""

    def __init__(self) -> None:
        self.source: object = None
        self.weights: list[int] = []  # that were given ``source``, one after the other
        self.vectors = np.empty(0)
        self.unclaimed: dict[int, Array] = {}  # products with ``vectors``, by weight


class Products:
    """Weights are numbered as they are added."""

    def __init__(self, code: Callable[[Array], CodedMatrix]) -> None:
        self._code = code
        self._weights: list[Array] = []
        self._stacks: dict[int, _Stack] = {}  # by weight
        self._stacking = threading.Lock()
        self._recent = _Recent()

    def add(self, weight: Array) -> int:
        number = len(self._weights)
        self._weights.append(weight)
        self._stacks[number] = _Stack(self._code(weight), {number: slice(None)})
        return number

    def multiply(self, weight: int, vectors: Array, source: object) -> Array:
        """Return ``vectors @ weight.T``. ``source`` is the tensor that they came from."""
        recent = self._recent
        if source is not recent.source or weight in recent.weights:
            sharers = recent.weights
            recent.source = source
            recent.weights = []
            if len(sharers) > 1:
                self._stack(sharers)
        recent.weights.append(weight)
        if weight in recent.unclaimed and np.array_equal(vectors, recent.vectors):
            return recent.unclaimed.pop(weight)
        matrix, rows = self._stacks[weight]
        found = (matrix @ vectors[0])[None] if len(vectors) == 1 else (matrix @ vectors.T).T
        if len(rows) == 1:
            return found
        recent.vectors = vectors.copy()
        recent.unclaimed = {other: found[:, rows[other]] for other in rows if other != weight}
        return found[:, rows[weight]]

    def _stack(self, sharers: list[int]) -> None:
        """A weight is stacked once at most, so that set-ups come to an end."""
        with self._stacking:
            single = [number for number in sharers if len(self._stacks[number].rows) == 1]
            if len(single) < 2:
                return
            weights = [self._weights[number] for number in single]
            edges = np.cumsum([0, *map(len, weights)]).tolist()
            rows = dict(zip(single, map(slice, edges, edges[1:]), strict=False))
            stack = _Stack(self._code(np.concatenate(weights)), rows)
            self._stacks.update(dict.fromkeys(single, stack))
