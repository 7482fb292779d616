"""What all codes share: the checked public methods, over the mathematics of a subclass."""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from codedla import _checks
from codedla._checks import Array
from codedla._errors import DecodeError
from codedla.codes.accuracy import gain_limit
from codedla.kernels.rows import Rows, combine, copy

MOST_BLOCKS = 2**20
MOST_WEIGHTS = 2**27
Blocks = Mapping[int, Array]


class Decoding(NamedTuple):
    """How to get the data blocks that did not arrive as they are."""

    wanted: Array  # the data blocks that `run` writes
    reads: Array  # the coded blocks that it reads
    run: Callable[[Rows, Rows], None]  # run(out, rows)
    gain: float


_NOTHING = Decoding(np.empty(0, np.int64), np.empty(0, np.int64), lambda out, rows: None, 1.0)


class Code(ABC):
    """A linear code from k data blocks to n coded blocks.

    Attributes
    ----------
    n, k : int
        The number of coded blocks, and of data blocks.
    """

    _any_k = False  # whether any k blocks determine the data
    _masks = 0  # how many more than k it takes, because random blocks are mixed in

    def __init__(self, n: int, k: int, *, systematic: bool = True) -> None:
        self.n = _checks.integer("n", n, 1, MOST_BLOCKS)
        self.k = _checks.integer("k", k, 1, self.n)
        # The data block that each coded block is a copy of; -1 for parity.
        self._copy_of: Array = np.full(self.n, -1)
        if systematic:
            self._copy_of[: self.k] = np.arange(self.k)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n}, {self.k})"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is only cached, which may be large, or a pointer into C."""
        cached = (name for name in vars(self) if hasattr(type(self), name))
        skipped = {
            name for name in cached if isinstance(getattr(type(self), name), cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in skipped}

    def encode(self, data: ArrayLike) -> Array:
        """Return the coded blocks, shape (n, ...), of ``data``, shape (k, ...)."""
        data = _checks.array("data", data)
        if data.shape[:1] != (self.k,):
            raise ValueError(f"data must have shape ({self.k}, ...), not {data.shape}")
        rows = self._data_rows(data)
        coded = np.empty((self.n, rows.shape[1]), rows.dtype)
        copies = np.flatnonzero(self._copy_of >= 0)
        copy(coded[: len(copies)], [rows[place] for place in self._copy_of[copies].tolist()])
        if len(copies) < self.n:  # parity always follows the copies
            self._parity(coded[len(copies) :], rows)
        return coded.reshape(self.n, *data.shape[1:])

    def decodable(self, indices: Iterable[int], dtype: DTypeLike = np.float64) -> bool:
        """Say whether `decode` succeeds on the blocks with these indices.

        A set that float64 decodes may be too ill-conditioned for float32, so give the blocks'
        ``dtype`` if they are of single precision.
        """
        plan = self._plan(self._indices(indices))
        return plan is not None and self._accurate(plan.gain, _checks.floating("dtype", dtype))

    def decode(self, blocks: Mapping[int, ArrayLike]) -> Array:
        """Return the data, shape (k, ...), from ``{index: block}``.

        Raises
        ------
        DecodeError
            If the blocks do not determine the data, or would give it with an error above about
            1e-10 (1e-4 in single precision) of its largest entry.
        """
        rows, data = self._gather(blocks)
        plan = self._plan(sorted_indices(rows))
        if plan is None:
            raise DecodeError(f"{self} cannot be decoded from these {len(rows)} blocks")
        self._require_accuracy(plan.gain, len(rows), data.dtype)
        self._recover(data.reshape(self.k, -1), rows, plan)
        return data

    @abstractmethod
    def _parity(self, out: Rows, data: Rows) -> None:
        """Write the coded blocks that are not copies, in order."""

    @abstractmethod
    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        """Plan to get ``wanted`` data from k or more sorted ``known`` blocks, if possible."""

    def _dtype(self, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return _checks.floating(name, dtype)

    def _data_rows(self, data: Array) -> Array:
        rows = np.require(data, self._dtype("data", data.dtype), ["C", "A"])
        return rows.reshape(self.k, math.prod(data.shape[1:]))

    def _missing(self, known: Array) -> Array:
        missing = np.ones(self.k + 1, bool)
        missing[self._copy_of[known]] = False
        return np.flatnonzero(missing[:-1])

    def _plan(self, known: Array) -> Decoding | None:
        if len(known) < self.k:
            return None
        wanted = self._missing(known)
        return self._solve(known, wanted) if len(wanted) else _NOTHING

    def _decodes(self, known: Array) -> bool:
        """Say whether there is a plan, of whatever gain."""
        return self._plan(known) is not None

    def _decodes_all(self, known: Array) -> bool:
        """Say so of many sets at once. Bit t of a block's uint64 words says if set t has it."""
        raise NotImplementedError

    def _watcher(self) -> Callable[[int], bool]:
        """Return what takes each block's index as it arrives, and says if a plan may exist.

        All its calls together take about as long as one plan.
        """
        return lambda index: True

    def _decodes_by(self, arrivals: Array, now: float) -> bool:
        return self._decodes(np.flatnonzero(arrivals <= now))

    def _finish(self, arrivals: Array) -> Array:
        """Return when decoding becomes possible, for each row of the blocks' arrival times."""
        if self._any_k:
            return np.partition(arrivals, self.k - 1, axis=1)[:, self.k - 1]
        finish = np.empty(len(arrivals))
        for row, times in enumerate(arrivals):
            ranked = np.sort(times)[self.k - 1 :]
            first = bisect.bisect_left(ranked, True, key=partial(self._decodes_by, times))
            finish[row] = ranked[first] if first < len(ranked) else np.inf
        return finish

    def _accurate(self, gain: float, dtype: np.dtype[Any]) -> bool:
        # Encoding and decoding both round sums, and weights, of up to n terms.
        return gain == 1 or bool(gain <= gain_limit(dtype, 1 + math.sqrt(self.n)))

    def _require_accuracy(self, gain: float, count: int, dtype: np.dtype[Any]) -> None:
        if not self._accurate(gain, dtype):
            raise DecodeError(
                f"these {count} blocks of {self} are too ill-conditioned for {dtype}: "
                f"rounding would grow {gain:.1e} times. Add a block."
            )

    def _copy(self, out: Rows, blocks: Blocks) -> None:
        by_place = dict(zip(self._copy_of[list(blocks)].tolist(), blocks.values(), strict=True))
        by_place.pop(-1, None)
        copy([out[place] for place in by_place], list(by_place.values()))

    def _recover(self, out: Rows, blocks: Blocks, plan: Decoding) -> None:
        """Write all k data blocks."""
        self._copy(out, blocks)
        plan.run([out[i] for i in plan.wanted.tolist()], [blocks[i] for i in plan.reads.tolist()])

    def _estimate(self, out: Rows, blocks: Blocks) -> Array:
        """Guess the data from too few blocks. Return the share of each one's energy left out."""
        self._copy(out, blocks)
        lost = np.zeros(self.k)
        for place in self._missing(sorted_indices(blocks)):
            out[place][...], lost[place] = 0, 1
        return lost

    def _indices(self, indices: Iterable[int]) -> Array:
        listed = list(indices)
        if not all(type(index) is int and 0 <= index < self.n for index in listed):
            listed = [_checks.integer("a block's index", i, 0, self.n - 1) for i in listed]
        known = sorted_indices(listed)
        repeated = known[1:][known[1:] == known[:-1]]
        if len(repeated):
            raise ValueError(f"the index {repeated[0]} is repeated")
        return known

    def _gather(self, blocks: Mapping[int, ArrayLike]) -> tuple[dict[int, Array], Array]:
        """Check the blocks. Return them as rows, and an empty array for the data."""
        if not isinstance(blocks, Mapping):
            raise TypeError(f"blocks must map indices to blocks, not be a {type(blocks).__name__}")
        known = self._indices(blocks).tolist()
        if not known:
            raise DecodeError(f"{self} needs at least {self.k} blocks, but none was given")
        arrays = [_checks.array("a block", blocks[index]) for index in known]
        shapes = {block.shape for block in arrays}
        if len(shapes) > 1:
            raise ValueError(f"the blocks differ in shape: {sorted(shapes)}")
        dtypes = {self._dtype("a block", dtype) for dtype in {block.dtype for block in arrays}}
        dtype = np.result_type(*dtypes)
        if dtype.kind in "fc" and len({np.finfo(d).bits for d in dtypes if d.kind in "fc"}) > 1:
            raise TypeError("the blocks mix single and double precision")
        rows = {i: self._block_row(block, dtype) for i, block in zip(known, arrays, strict=True)}
        return rows, np.empty((self.k, *shapes.pop()), dtype)

    def _block_row(self, block: Array, dtype: np.dtype[Any]) -> Array:
        if block.dtype != dtype or not block.flags.aligned:
            block = block.astype(dtype)
        return block.ravel()


class DenseCode(Code):
    """A systematic code whose parity is a dense matrix times the data."""

    _any_k = True
    _weights: Array  # (n - k, k)

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        if self.k * (self.n - self.k) > MOST_WEIGHTS:
            raise ValueError(f"{self} is too large: k (n - k) may be at most 2**27. Use LDPC.")

    def _parity(self, out: Rows, data: Rows) -> None:
        combine(self._weights, out, data)


class CorrectingCode(Code):
    """A code that can also find wrong blocks: e of them among k + 2e."""

    @abstractmethod
    def _correct(
        self, out: Rows | None, blocks: Blocks, errors: int, noise: float | None
    ) -> list[int]:
        """Write the data to ``out``, if given, and return at most ``errors`` wrong indices."""

    def _decode_with_errors(
        self, blocks: Mapping[int, ArrayLike], errors: int, noise: float | None
    ) -> Array:
        rows, data = self._gather(blocks)
        self._require(len(rows), errors)
        self._correct(data.reshape(self.k, -1), rows, errors, noise)
        return data

    def _locate(self, blocks: Mapping[int, ArrayLike], noise: float | None) -> list[int]:
        rows, _ = self._gather(blocks)
        self._require(len(rows), 0)
        return self._correct(None, rows, (len(rows) - self.k) // 2, noise)

    def _require(self, count: int, errors: int) -> None:
        if count < self.k + 2 * errors:
            raise DecodeError(
                f"{self} needs {self.k + 2 * errors} blocks to decode with {errors} wrong, "
                f"but has {count}"
            )


def too_many_errors(errors: int) -> DecodeError:
    return DecodeError(f"the blocks disagree, and more than {errors} of them must be wrong")


def sorted_indices(indices: Iterable[int]) -> Array:
    return np.array(sorted(indices), np.int64)
