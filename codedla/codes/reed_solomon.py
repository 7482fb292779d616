"""The Reed-Solomon code over the reals: choose it to find and correct wrong blocks.

A codeword samples a trigonometric polynomial of k terms at n equal angles. Any k blocks determine
the data, and k + 2e locate e wrong ones. The worst pattern loses neighbouring angles, and its
conditioning grows exponentially with n - k, so keep that small. Neighbouring indices get distant
angles, since neighbouring workers straggle together.
"""

import bisect
from collections.abc import Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array
from codedla.codes.accuracy import dense_gain, roundoff
from codedla.codes.code import (
    Blocks,
    CorrectingCode,
    Decoding,
    DenseCode,
    sorted_indices,
    too_many_errors,
)
from codedla.codes.layout import Demand, Layout, striped
from codedla.kernels import reed_solomon as kernel
from codedla.kernels.rows import Rows, combine

_TILE = 16384  # reals of each block that are checked at a time
_FIRST_TILE = 256  # short, since a block that is wrong throughout shows at once
_ROUNDINGS = {4: 128, 8: 4096}  # the default bound on a good block's noise, by a real's size
# How far a bound on the noise is taken to lie above the noise itself.
_HEADROOM = 64


class _Checker(NamedTuple):
    """One matrix that gives the missing data and, after it, checks that are zero on codewords."""

    known: list[int]
    wanted: list[int]
    weights: Array
    gain: float


class ReedSolomon(DenseCode, CorrectingCode):
    """A systematic real Reed-Solomon code.

    Parameters
    ----------
    n, k : int
        The number of coded blocks, and of data blocks. k (n - k) may be at most 2**27.

    Examples
    --------
    >>> code = ReedSolomon(5, 2)
    >>> blocks = dict(enumerate(code.encode([1.0, 2.0])))
    >>> blocks[0] = 99.0
    >>> code.locate_errors(blocks), code.decode(blocks, errors=1).round(9)
    ([0], array([1., 2.]))
    """

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        self._points = np.arange(self.n) * _stride(self.n) % self.n
        self._index_at = np.argsort(self._points)
        self._weights = kernel.weights(self.n, self._points[: self.k], self._points[self.k :])
        if self.k == 1:  # the polynomial is a constant
            self._copy_of[:] = 0

    def decode(
        self, blocks: Mapping[int, ArrayLike], errors: int = 0, *, noise: float | None = None
    ) -> Array:
        """Return the data, shape (k, ...), from ``{index: block}``.

        Parameters
        ----------
        blocks : mapping
            At least ``k + 2 * errors`` blocks.
        errors : int
            How many may be wrong. With 0, none is checked.
        noise : float, optional
            As for `locate_errors`.

        Raises
        ------
        DecodeError
            If the blocks are too few or too ill-conditioned, or more are seen to be wrong.
        """
        if not _checks.integer("errors", errors, 0):
            return super().decode(blocks)
        return self._decode_with_errors(blocks, errors, _check_noise(noise))

    def locate_errors(
        self, blocks: Mapping[int, ArrayLike], *, noise: float | None = None
    ) -> list[int]:
        """Return the sorted indices of the wrong blocks, at most ``(len(blocks) - k) // 2``.

        Parameters
        ----------
        blocks : mapping
            ``{index: block}``.
        noise : float, optional
            A bound on the error in an entry of a good block. The default is 5e-13 (8e-6 in single
            precision) times the largest entry nearby. Give it if the blocks come from a
            computation with heavy cancellation.

        Raises
        ------
        DecodeError
            If the blocks disagree in a way that so few errors cannot explain.
        """
        return self._locate(blocks, _check_noise(noise))

    @cached_property
    def _norms(self) -> Array:
        """The norm of each row of the generator, or 1 if that is more."""
        return np.concatenate([np.ones(self.k), np.linalg.norm(self._weights, axis=1).clip(1)])

    def _ordered(self, known: Array) -> Array:
        """Return the blocks led by the k to decode from: all the data, and the best parity."""
        if len(known) == self.k:
            return known
        data = int(np.searchsorted(known, self.k))
        return self._index_at[kernel.choose(self.n, self.k, self._points[known], data)]

    def _solve(self, known: Array, wanted: Array) -> Decoding:
        basis = self._ordered(known)[: self.k]
        weights = kernel.weights(self.n, self._points[basis], self._points[wanted])
        gain = dense_gain(weights, self._norms[basis])
        return Decoding(wanted, basis, partial(combine, weights), gain)

    def _worst_gain(self, erasures: int) -> float:
        """Bound the gain after any erasures, by that after losing neighbouring angles."""
        known, lost = np.arange(erasures, self.n), np.arange(erasures)
        basis = kernel.choose(self.n, self.k, known, 0)[: self.k]
        return dense_gain(kernel.weights(self.n, basis, lost), float(self._norms.max()))

    def _checker(self, known: Array) -> _Checker:
        order, wanted = self._ordered(known), self._missing(known)
        basis, surplus = order[: self.k], order[self.k :]
        targets = self._points[np.concatenate([wanted, surplus])]
        weights = np.zeros((len(targets), len(known)))
        weights[:, : self.k] = kernel.weights(self.n, self._points[basis], targets)
        checks = weights[len(wanted) :]
        checks[:, self.k :] = -np.eye(len(surplus))
        # Scaled so that noise within the bound gives checks within the bound.
        checks /= (np.abs(checks) @ self._norms[order])[:, None]
        gain = dense_gain(weights[: len(wanted)], self._norms[order])
        return _Checker(order.tolist(), wanted.tolist(), weights, gain)

    def _correct(
        self, out: Rows | None, blocks: Blocks, errors: int, noise: float | None
    ) -> list[int]:
        # Columns that passed their checks are right whatever turns up later. So the blocks are
        # checked once, and a wrong one costs only a second look at one tile.
        first = next(iter(blocks.values()))
        real = first.real.dtype
        length = first.nbytes // real.itemsize
        good = {index: block.view(real) for index, block in blocks.items()}
        targets = None if out is None else [row.view(real) for row in out]
        checker = self._checker(sorted_indices(good))
        scratch = np.empty((len(good) - self.k, min(_TILE, length)), real)
        start, width, bound = 0, _FIRST_TILE, noise or 0.0
        while start < length:
            tile = slice(start, start + width)
            rows = [good[index][tile] for index in checker.known]
            checks = scratch[: len(rows) - self.k, : len(rows[0])]
            if targets is None:
                combine(checker.weights[len(checker.wanted) :], checks, rows)
            else:
                missing = [targets[index][tile] for index in checker.wanted]
                combine(checker.weights, [*missing, *checks], rows)
            worst = np.abs(checks, out=checks).max(initial=0)
            if worst <= bound:
                start, width = start + width, _TILE
                continue
            column = int(np.argmax(checks)) % checks.shape[1]
            near = slice(max(0, column - _FIRST_TILE), column + _FIRST_TILE)
            limit = noise or max(bound, _noise_bound(np.array([row[near] for row in rows])))
            if worst <= limit:
                start, width, bound = start + width, _TILE, limit
                continue
            if len(blocks) - len(good) == errors:
                raise too_many_errors(errors)
            wrong = self._suspect(checker.known, [row[column] for row in rows], limit)
            if targets is not None:
                self._copy([row[:start] for row in targets], {wrong: good[wrong][:start]})
            del good[wrong]
            checker = self._checker(sorted_indices(good))
        if targets is not None:
            self._require_accuracy(checker.gain, len(good), first.dtype)
            self._copy(targets, good)
        return sorted(blocks.keys() - good.keys())

    def _suspect(self, known: list[int], column: list[float], bound: float) -> int:
        values = np.array(column, np.float64)
        finite = np.isfinite(values)
        if not finite.all():
            return known[np.argmin(finite)]
        return known[kernel.suspect(self.n, self.k, self._points[known], values, bound / _HEADROOM)]


def _check_noise(noise: float | None) -> float | None:
    return None if noise is None else _checks.amount("noise", noise)


def _noise_bound(entries: Array) -> float:
    """Return the default bound. Entries that are not finite are wrong anyway."""
    sizes = np.abs(entries)
    largest = float(sizes.max(initial=np.finfo(sizes.dtype).tiny, where=sizes < np.inf))
    return _ROUNDINGS[sizes.itemsize] * roundoff(sizes.dtype) * largest


def _stride(n: int) -> int:
    """Return a step, coprime to n, whose multiples spread evenly around the circle.

    Such a step has small terms in the continued fraction of step / n, as the golden section has.
    """

    def largest_term(step: int) -> int:
        a, b, largest = n, step, 0
        while b:
            a, b, largest = b, a % b, max(largest, a // b)
        return largest if a == 1 else n + 1

    golden = round(0.382 * n)
    steps = range(max(1, golden - 64), min(n, golden + 64) + 1)
    return min(steps, key=lambda step: (largest_term(step), abs(step - golden)))


def layout(demand: Demand) -> Layout:
    """Use the longest codewords whose worst pattern keeps the promise."""
    workers, checks = demand.workers, 2 * demand.errors

    def code(length: int) -> ReedSolomon | None:
        k = length - demand.lost_in_window(length) - checks
        return ReedSolomon(length, k) if k > 0 else None

    def unsafe(length: int) -> bool:
        # An error that slips through the checks is amplified as if they had been erased too.
        trial = code(length)
        return trial is not None and not trial._worst_gain(length - trial.k) <= demand.gain

    length = workers
    if unsafe(length) and demand.pieces != 1:
        length = bisect.bisect(range(1, workers + 1), False, key=unsafe)
    chosen = code(length)
    if chosen is None or unsafe(length):
        raise ValueError(
            f"code='rs' cannot keep its accuracy on {workers} workers with {demand.lost} silent"
            + (" and pieces=1" if demand.pieces == 1 else "")
            + "; use more pieces, or code='mds'"
        )
    return striped(chosen, demand)
