"""The polar code of Bartan and Pilanci: choose it for very many workers, or for estimates.

Encoding is one Hadamard transform and decoding takes n log n, with no solve. It needs some more
than k blocks, and not every set will do. Each block mixes all the data, so a set that cannot be
decoded still gives an estimate of all of it.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy
from codedla.codes.code import Blocks, Code, Decoding
from codedla.codes.layout import Demand, Layout, dealt, fitted
from codedla.codes.reliability import reliable
from codedla.kernels import threads
from codedla.kernels.hadamard import fwht
from codedla.kernels.rows import Rows, Schedule, combine, copy, plan_polar, replay

_MOST_PROJECTED = 2**16  # entries of the generator, whose inverse then takes tens of milliseconds
_MOST_PROJECTION_GAIN = 100
_LEAST_LOST = 1e-12  # an error of 0 would say that it was decoded


class Polar(Code):
    """The code ``x = H u``, with the data in the k most reliable places of u and zeros elsewhere.

    If n is not a power of two, the first entries of the next longer codeword are left out.

    Parameters
    ----------
    n, k : int
        The number of coded blocks, and of data blocks.
    length : int, optional
        The short-code (partial) construction: split the blocks evenly into independent
        codewords of at most this length. That is faster and better conditioned, but needs more
        blocks to decode.

    Examples
    --------
    >>> code = Polar(4, 2)
    >>> code.encode([1.0, 2.0])
    array([ 3., -1., -3.,  1.])
    >>> code.decode({0: 3.0, 3: 1.0})
    array([1., 2.])
    """

    def __init__(self, n: int, k: int, *, length: int | None = None) -> None:
        super().__init__(n, k, systematic=False)
        count = 1 if length is None else math.ceil(self.n / _checks.integer("length", length, 1))
        if count > self.k:
            raise ValueError(f"length={length} makes {count} codewords, which is more than k={k}")
        coded, data = _cuts(self.n, count), _cuts(self.k, count)
        self._parts = [_Part(*pair) for pair in zip(coded, data, strict=True)]

    @cached_property
    def _noise(self) -> Array:
        return accuracy.probes(self.n)

    def _parity(self, out: Rows, data: Rows) -> None:
        for part in self._parts:
            part.encode(out[part.coded], data[part.data])

    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        steps, gain = [], 1.0
        for part in self._parts:
            schedule, reads = part.schedule(known)
            if schedule is None:
                return None
            spread = accuracy.response(schedule, len(part.places), self._noise[reads])
            gain = max(gain, spread.max() * math.sqrt(len(part.places)))
            steps.append((partial(replay, schedule), part.data, reads))

        def run(out: Rows, rows: Rows) -> None:
            for step, writes, reads in steps:
                step(out[writes], rows[reads])

        return Decoding(wanted, known, run, gain)

    def _decodes(self, known: Array) -> bool:
        return all(part.schedule(known)[0] is not None for part in self._parts)

    def _decodes_all(self, known: Array) -> bool:
        for part in self._parts:
            u = np.zeros((part.size, known.shape[1]), np.uint64)
            u[part.coded.start + part.shift :] = known[part.coded]
            for level in range(part.size.bit_length() - 1):
                low, high = u.reshape(1 << level, 2, -1).swapaxes(0, 1)
                low[...], high[...] = low & high, low | high
            if (~u[part.places]).any():
                return False
        return True

    def _watcher(self) -> Callable[[int], bool]:
        if len(self._parts) > 1:
            return super()._watcher()
        (part,) = self._parts
        lacking, halves = set(part.places.tolist()), range(part.size.bit_length() - 2, -1, -1)
        levels = [(1 << bit, bytearray(part.size)) for bit in halves]

        def arrive(index: int) -> bool:
            # At each level, the first of a pair gives the second half's entry, and the other the
            # first half's. So each block ends up giving one place of u.
            place = index + part.shift
            for half, known in levels:
                known[place] = 1
                place = place & ~half if known[place ^ half] else place | half
            lacking.discard(place)
            return not lacking

        return arrive

    def _estimate(self, out: Rows, blocks: Blocks) -> Array:
        return np.concatenate([part.estimate(out[part.data], blocks) for part in self._parts])

    def _decoding_order(self) -> Array:
        """The blocks, shuffled, but led by k that suffice: those at the data's own places."""
        leading = np.zeros(self.n, bool)
        for part in self._parts:
            leading[part.places - part.shift] = True
        order = np.random.RandomState(0).permutation(self.n)
        return order[np.argsort(~leading[order], kind="stable")]


class _Part:
    """One codeword. Coded block i is its entry ``i + shift``."""

    def __init__(self, coded: slice, data: slice) -> None:
        self.coded, self.data = coded, data
        n = coded.stop - coded.start
        self.size = 1 << (n - 1).bit_length()
        self.shift = self.size - coded.stop
        self.places = data_places(self.size, n, data.stop - data.start)

    def schedule(self, known: Array) -> tuple[Schedule | None, slice]:
        """Plan to decode from the known blocks, and say which of them are this codeword's."""
        reads = slice(*np.searchsorted(known, [self.coded.start, self.coded.stop]))
        return plan_polar(self.size, known[reads] + self.shift, self.places), reads

    def encode(self, out: Rows, data: Rows) -> None:
        in_place = isinstance(out, np.ndarray) and len(out) == self.size
        u = np.asarray(out) if in_place else np.empty((self.size, len(out[0])), out[0].dtype)
        frozen = np.setdiff1d(np.arange(self.size), self.places).tolist()
        zeros = np.zeros(u.shape[1], u.dtype)
        copy([u[place] for place in (*self.places, *frozen)], [*data, *[zeros] * len(frozen)])
        fwht(u, 0, out=u, workers=threads.allowed(u.nbytes))
        if not in_place:
            copy(out, u[self.size - len(out) :])

    def estimate(self, out: Rows, blocks: Blocks) -> Array:
        """Guess the data, which must have random signs, and return each one's share left out."""
        known = sorted(blocks.keys() & range(self.coded.start, self.coded.stop))
        if 0 < len(known) * len(self.places) <= _MOST_PROJECTED:
            return self._project(out, blocks, known)
        return self._correlate(out, blocks)

    def _project(self, out: Rows, blocks: Blocks, known: list[int]) -> Array:
        """Take the least data that gives these blocks. No linear estimate is better."""
        bits = np.bitwise_and.outer(np.add(known, self.shift), self.places)
        generator = np.ones(bits.shape)
        for bit in range(self.size.bit_length()):
            generator *= 1 - 2 * (bits >> bit & 1)
        inverse = np.linalg.pinv(generator, 1 / _MOST_PROJECTION_GAIN)
        combine(inverse, out, [blocks[index] for index in known])
        return (1 - np.einsum("ij,ji->i", inverse, generator)).clip(_LEAST_LOST)

    def _correlate(self, out: Rows, blocks: Blocks) -> Array:
        """Correlate the blocks with the generator, in n log n."""
        x = np.zeros((self.size, len(out[0])), out[0].dtype)
        seen, used = np.zeros(self.size), np.zeros(self.size)
        for index in blocks.keys() & range(self.coded.start, self.coded.stop):
            x[index + self.shift], seen[index + self.shift] = blocks[index], 1
        used[self.places] = 1
        count = max(1, seen.sum())
        # Data i leaks into the estimate of j by the transform of `seen` at i xor j. The sum of
        # the squares is a dyadic convolution. Shrinking by it minimises the squared error.
        leak = fwht(fwht((fwht(seen) / count) ** 2) * fwht(used))[self.places] / self.size
        kept = 1 / leak if seen.any() else leak
        fwht(x, 0, out=x, workers=threads.allowed(x.nbytes))
        for row, value, share in zip(out, x[self.places], kept, strict=True):
            row[...] = value * (share / count)
        return (1 - kept).clip(0)


def data_places(size: int, n: int, k: int) -> Array:
    """Return the k places of u that fail least often, when only the last n entries are sent."""
    # The logarithms of the erasure probability and of its complement: both ends stay accurate.
    erased = 1 - k / n if k < n else 0.5
    lost, kept = np.full((1, size), math.log(erased)), np.full((1, size), math.log1p(-erased))
    lost[0, : size - n], kept[0, : size - n] = 0, -np.inf
    while lost.shape[1] > 1:
        width = lost.shape[1] // 2
        lost_a, lost_b = lost[:, :width], lost[:, width:]
        kept_a, kept_b = kept[:, :width], kept[:, width:]
        lost = np.hstack([np.logaddexp(lost_a, kept_a + lost_b), lost_a + lost_b])
        kept = np.hstack([kept_a + kept_b, np.logaddexp(kept_a, lost_a + kept_b)])
        lost, kept = lost.reshape(-1, width), kept.reshape(-1, width)
    return np.sort(np.argsort((kept - lost).ravel(), kind="stable")[-k:])


def _cuts(total: int, count: int) -> list[slice]:
    least, longer = divmod(total, count)
    edges = [part * least + min(part, longer) for part in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def deal(n: int, k: int, demand: Demand) -> Layout:
    code = Polar(n, k)
    return dealt(code, demand.workers, code._decoding_order())


def layout(demand: Demand) -> Layout:
    return fitted("polar", demand, lambda n, k: reliable(deal(n, k, demand), demand))
