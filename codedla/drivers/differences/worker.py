"""A worker's side of coded differences.

Coordinate ``t * K + d`` lies in slot t of data piece d, of K. So a coded piece is a direction for
each slot, and its reply is half the change in the function from minus to plus that direction.
"""

import pickle
from collections.abc import Generator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.drivers.matrix.worker import Share
from codedla.pools.work import Step, Work

_BATCH_DIRECTIONS = 32
_BATCH_ENTRIES = 2**20


class Space(NamedTuple):
    """What the directions lie in."""

    signs: Array  # (slots, K), and zero past the last coordinate
    basis: Array | None  # orthonormal rows
    batch: bool


class Point(NamedTuple):
    centres: list[tuple[float, Array]]  # with the weight of each one's difference
    steps: Array  # by coordinate
    limits: tuple[Array, Array] | None
    dtype: np.dtype[Any]
    args: Array  # pickled


class DifferencesBlock:
    """As an update, it is its own block. ``rows`` gives each piece's data pieces and weights."""

    def __init__(
        self, func: Array, space: Space, share: Share, rows: dict[int, tuple[slice, Array]]
    ) -> None:
        self._pickled = func
        self._space = space
        self._share = share
        self._rows = rows

    def __call__(self, before: None) -> "DifferencesBlock":
        self._func = pickle.loads(self._pickled.data)
        return self

    def own(self, request: Point) -> Work:
        return self.extra(request, self._share.pieces[: self._share.own])

    def extra(self, request: Point, wanted: list[int]) -> Work:
        args = pickle.loads(request.args.data)
        for piece in wanted:
            value = yield from self._piece(request, args, *self._rows[piece])
            yield Step(piece, value, self._share.cost, piece == wanted[-1])

    def _piece(
        self, point: Point, args: tuple[Any, ...], members: slice, weights: Array
    ) -> Generator[None, None, Array | None]:
        """Return a row for each slot; or None if all its directions are zero."""
        signs, basis, batch = self._space
        entries = signs[:, members] * weights
        slots = np.flatnonzero(entries.any(axis=1))
        result = None
        size = min(_BATCH_DIRECTIONS, _BATCH_ENTRIES // point.centres[0][1].size) if batch else 1
        for first in range(0, len(slots), max(1, size)):
            chosen = slots[first : first + max(1, size)]
            moves = np.zeros((len(chosen), *signs.shape))
            moves[range(len(chosen)), chosen, members] = entries[chosen]
            moves = moves.reshape(len(chosen), -1)[:, : len(point.steps)] * point.steps
            moves = moves if basis is None else moves @ basis
            change = 0.0
            for weight, centre in point.centres:
                plus, minus = np.split(self._values(point, args, centre, moves), 2)
                change = change + weight * (plus / 2 - minus / 2)
            if result is None:
                result = np.zeros((len(signs), *np.shape(change)[1:]))
            result[chosen] = change
            yield None
        return result

    def _values(self, point: Point, args: tuple[Any, ...], centre: Array, moves: Array) -> Array:
        points = centre.ravel() + np.concatenate([moves, -moves])
        if point.limits is not None:  # against rounding alone
            points = points.clip(*point.limits)
        points = points.astype(point.dtype).reshape(-1, *centre.shape)
        if self._space.batch:
            values = _checks.array("func's result", self._func(points, *args))
            if values.shape[:1] != points.shape[:1]:
                raise ValueError(
                    f"with batch=True, func must give a value for each of {len(points)} points, "
                    f"not shape {values.shape}"
                )
        else:
            values = self._one_by_one(points, args)
        if values.dtype.kind == "O" and all(isinstance(each, Real) for each in values.flat):
            values = values.astype(np.float64)  # such as Python's large integers
        if values.dtype.kind not in "biuf":
            raise TypeError(f"func must return real numbers, not {values.dtype}")
        if not np.isfinite(values).all():
            raise ValueError("func gave NaN or infinity near x; give bounds= if it has a domain")
        return values.astype(np.float64)

    def _one_by_one(self, points: Array, args: tuple[Any, ...]) -> Array:
        values = []
        labels: Labels = ()
        for each in points:
            value = self._func(each, *args)
            if not isinstance(value, float):
                labels = _checks.common_labels("func's results", labels, _checks.labels(value))
                value = _checks.array("func's result", value).copy()[()]  # func may reuse it
            values.append(value)
        return np.array(values)
