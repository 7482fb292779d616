"""The Reed-Solomon code over a prime field: choose it for exact answers on integers.

Any k blocks give the data bit for bit, at any size, and k + 2e locate e wrong ones. Encoding and
decoding each take two number-theoretic transforms, so n log n for each number in a block.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array
from codedla.codes.code import Blocks, CorrectingCode, Decoding, sorted_indices, too_many_errors
from codedla.codes.layout import Demand, Layout, striped
from codedla.kernels import reed_solomon as kernel
from codedla.kernels.rows import Rows


class FiniteReedSolomon(CorrectingCode):
    """A systematic Reed-Solomon code modulo a prime.

    Data are integers from 0 to ``prime - 1``. Blocks to decode are taken modulo the prime, and
    results are int64.

    Parameters
    ----------
    n, k : int
        The number of coded blocks, and of data blocks.
    prime : int
        An odd prime below 2**31. A power of two that is at least n must divide ``prime - 1``,
        so the Fermat prime 65537 allows n up to 65536.

    Examples
    --------
    >>> code = FiniteReedSolomon(4, 2)
    >>> coded = code.encode([10, 20])
    >>> code.decode({2: coded[2], 3: coded[3]})
    array([10, 20])
    """

    def __init__(self, n: int, k: int, prime: int = 65537) -> None:
        super().__init__(n, k)
        self.prime = _checks.integer("prime", prime, 3, 2**31 - 1)
        if not is_prime(self.prime):
            raise ValueError(f"prime={self.prime} is not a prime")
        longest = (self.prime - 1) & (1 - self.prime)
        if self.n > longest:
            raise ValueError(
                f"prime={self.prime} allows n up to {longest}, not {self.n}; "
                "998244353 allows the most"
            )

    def decode(self, blocks: Mapping[int, ArrayLike], errors: int = 0) -> Array:
        """Return the data, shape (k, ...), from ``{index: block}``, up to ``errors`` of them wrong.

        Raises
        ------
        DecodeError
            If there are fewer than ``k + 2 * errors`` blocks, or more are seen to be wrong.
        """
        return self._decode_with_errors(blocks, _checks.integer("errors", errors, 0), None)

    def locate_errors(self, blocks: Mapping[int, ArrayLike]) -> list[int]:
        """Return the sorted indices of the wrong blocks, at most ``(len(blocks) - k) // 2``.

        Raises
        ------
        DecodeError
            If the blocks disagree in a way that so few errors cannot explain.
        """
        return self._locate(blocks, None)

    def _dtype(self, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype.kind not in "biu":
            raise TypeError(f"{name} has dtype {dtype}; a finite field needs integers")
        return np.dtype(np.int64)

    def _data_rows(self, data: Array) -> Array:
        rows = super()._data_rows(data)
        if not self._reduced(rows):
            raise ValueError(
                f"data must lie from 0 to {self.prime - 1}; reduce it modulo the prime"
            )
        return rows

    def _block_row(self, block: Array, dtype: np.dtype[Any]) -> Array:
        if block.dtype.kind == "u" and block.itemsize == 8:  # int64 cannot hold them all
            block = np.asarray(block % np.uint64(self.prime))
        return super()._block_row(block, dtype)

    def _reduced(self, rows: Array) -> bool:
        return bool(rows.view(np.uint64).max(initial=0) < self.prime)

    def _interpolate(self, wanted: Array, known: Array, out: Rows, rows: Rows) -> int | None:
        return kernel.finite_recover(self.prime, self.n, self.k, out, wanted, rows, known)

    def _parity(self, out: Rows, data: Rows) -> None:
        self._interpolate(np.arange(self.k, self.n), np.arange(self.k), out, data)

    def _solve(self, known: Array, wanted: Array) -> Decoding:
        def run(out: Rows, rows: Rows) -> None:
            self._interpolate(wanted, known[: self.k], out, rows)

        return Decoding(wanted, known[: self.k], run, 1.0)

    def _correct(
        self, out: Rows | None, blocks: Blocks, errors: int, noise: float | None
    ) -> list[int]:
        good, start = dict(blocks), 0  # columns before `start` are done
        while True:
            known = sorted_indices(good)
            rows = [good[index][start:] for index in known.tolist()]
            wanted = known[:0] if out is None else self._missing(known)
            missing = [] if out is None else [out[index][start:] for index in wanted]
            if not len(wanted) and len(known) == self.k:
                break
            column = self._interpolate(wanted, known, missing, rows)
            if column is None:
                break
            start += column
            values = np.array([row[column] for row in rows])
            wrong = kernel.finite_locate(self.prime, self.n, self.k, known, values)
            if wrong is None or len(blocks) - len(good) + len(wrong) > errors:
                raise too_many_errors(errors)
            right_so_far = {index: good.pop(index)[:start] for index in wrong.tolist()}
            if out is not None:
                self._copy([row[:start] for row in out], right_so_far)
        if out is not None:
            self._copy(out, good)
            for part in [out] if isinstance(out, np.ndarray) else out:
                if not self._reduced(part):
                    part %= self.prime
        return sorted(blocks.keys() - good.keys())


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def layout(demand: Demand) -> Layout:
    k = demand.workers - demand.lost - 2 * demand.errors
    return striped(FiniteReedSolomon(demand.workers, k), demand)
