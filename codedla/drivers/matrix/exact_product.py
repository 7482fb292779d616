"""Exact products of integer matrices, from their residues modulo several primes.

Workers keep enough primes for vectors of 16 bits. A larger vector is cut into limbs, which
travel as further columns of the same round; a smaller one uses fewer primes.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from codedla._checks import Array
from codedla.codes.codec import Codec
from codedla.codes.finite_reed_solomon import FiniteReedSolomon
from codedla.codes.masked import MaskedReedSolomon
from codedla.drivers.matrix import encoding
from codedla.drivers.matrix.collector import ProductCollector
from codedla.drivers.matrix.product import Assignment, Batch, Product
from codedla.drivers.matrix.slabs import Layer
from codedla.drivers.matrix.worker import ResidueBlock, reduce, widened
from codedla.drivers.operands.operand import Operand

# The largest primes below 2**22 that are 1 modulo 2**16. Their product exceeds 2**127.
_PRIMES = (3735553, 3604481, 2752513, 2424833, 1769473, 1376257)
_LEAST_LIMB_BITS = 16
_INT64 = np.iinfo(np.int64)


class ExactProduct(Product):
    def __init__(self, assignment: Assignment, A: Operand) -> None:
        _check_integers("A", A.values)
        sums = A.reduce_rows(lambda tile: np.abs(tile, dtype=np.float64).sum(axis=1), np.add)
        # No entry of a product exceeds this times the vector's largest. The margin is for rounding.
        self._row_sum = max(1, math.ceil(sums.max(initial=0) * (1 + 2**-10)))
        primes = _primes_for(self._row_sum << _LEAST_LIMB_BITS)
        self._limb_bits = (math.prod(primes) // (2 * self._row_sum)).bit_length() - 1
        super().__init__(assignment, A, 4 * len(primes) * math.prod(A.shape))
        n, k, demand = self._layout.code.n, self._layout.code.k, self._demand
        codes = [
            MaskedReedSolomon(n, k, demand.privacy, p)
            if demand.privacy
            else FiniteReedSolomon(n, k, p)
            for p in primes
        ]
        self._codecs = {code.prime: Codec(code, demand.errors) for code in codes}
        self._diagonal = A.values.diagonal().copy()
        self._height = encoding.piece_rows(self.rows, self._layout)

    def diagonal(self) -> Array:
        return self._diagonal

    def piece_bytes(self) -> float:
        return 4 * len(self._codecs) * self._height * self.columns

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def layer(prime: int) -> Layer:
            return Layer(self._codecs[prime].encoder, lambda rows: partial(reduce, prime))

        layers = list(map(layer, self._codecs))
        wide, narrow = np.dtype(np.int64), np.dtype(np.int32)
        storage = encoding.Storage(ResidueBlock, wide, narrow, narrow)
        return encoding.Encoder(A, self._layout, layers, storage).batches(self._shares)

    def multiply(self, x: Array) -> Array:
        _check_integers("the vector", x)
        if not (self.rows and x.size):
            return np.zeros((self.rows, x.shape[1]), np.int64)
        x, bits = widened(x), self._limb_bits
        largest = max(int(x.max()), -int(x.min()))
        shifts = range(0, max(1, largest.bit_length()), bits)
        limbs = [(x >> shift) % (1 << bits) for shift in shifts[:-1]] + [x >> shifts[-1]]
        primes = _primes_for(self._row_sum * min(largest, 1 << bits))
        stacked = np.hstack(limbs)
        request = [(p, _balanced((stacked % p).astype(np.int64), p).astype(float)) for p in primes]
        finish = partial(self._residues, primes=primes, vectors=stacked.shape[1])
        residues = self._crew.ask(request, partial(ProductCollector, self._decoder), finish)

        # Where the result is sure to fit, sums that wrap around on the way still end right.
        fits = self._row_sum * largest <= _INT64.max
        parts = np.hsplit(
            _from_residues(residues, primes, np.int64 if fits else object), len(limbs)
        )
        y = sum(
            (part << shift for part, shift in zip(parts[1:], shifts[1:], strict=True)), parts[0]
        )
        if not fits and (y.min() < _INT64.min or y.max() > _INT64.max):
            worst = float(abs(y).max())
            raise ValueError(f"the exact product would overflow int64: it reaches {worst:.3e}")
        return y.astype(np.int64)

    def _residues(
        self, collector: ProductCollector, primes: tuple[int, ...], vectors: int
    ) -> list[Array]:
        z = np.empty((len(primes), self._layout.data_pieces, self._height * vectors), np.int64)
        with self._correcting(collector) as wrong:
            for layer, prime in enumerate(primes):
                codec = self._codecs[prime]
                codewords = [
                    {index: value[:, layer].ravel() for index, value in blocks.items()}
                    for blocks in collector.blocks
                ]
                # A plan belongs to its code, and each prime has its own.
                plans = {c: codec.plan(frozenset(blocks)) for c, blocks in enumerate(codewords)}
                wrong += codec.decode(z[layer], codewords, plans)[1]
        return list(z.reshape(len(primes), -1, vectors)[:, : self.rows])


def _check_integers(name: str, values: Array) -> None:
    if values.dtype.kind not in "biu":
        raise TypeError(f"code='exact' needs integers, but {name} has dtype {values.dtype}")


def _primes_for(bound: int) -> tuple[int, ...]:
    """Return the fewest primes whose residues fix any integer up to ``bound`` in size."""
    return next(_PRIMES[:n] for n in range(1, 7) if math.prod(_PRIMES[:n]) > 2 * bound)


def _balanced(residues: Array, prime: int) -> Array:
    return np.where(residues > prime // 2, residues - prime, residues)


def _from_residues(residues: list[Array], primes: tuple[int, ...], dtype: type) -> Array:
    """Return the integers nearest zero with these residues, by Garner's algorithm."""
    digits: list[Array] = []
    for rest, prime in zip(residues, primes, strict=True):
        for digit, earlier in zip(digits, primes, strict=False):
            rest = (rest - digit) * pow(earlier, -1, prime) % prime
        digits.append(_balanced(rest, prime))
    total: Array = digits[-1].astype(dtype)
    for digit, prime in zip(digits[-2::-1], primes[-2::-1], strict=True):
        total = total * prime + digit.astype(dtype)
    return total
