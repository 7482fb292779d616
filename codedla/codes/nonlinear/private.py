"""Lagrange coded computing over a prime field, which hides the inputs from any t workers.

The curve passes through the k blocks and through t uniformly random ones, so its values at any t
other points are uniform whatever the inputs. It takes d (k + t - 1) + 1 answers. The arithmetic
is on Python's integers, and so is slow.
"""

import math
import secrets
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from codedla._checks import Array
from codedla.codes.nonlinear.code import Function, MapCode
from codedla.codes.nonlinear.field import Bound, Residue, residue

PRIME = 2**255 - 19
_MOST_BITS = 53


class PrivateLagrange(MapCode):
    """On arrays of residues. Worker w has the point w, and blocks and masks the next ones."""

    exact = True

    def __init__(self, n: int, k: int, degree: int, masks: int, prime: int = PRIME) -> None:
        self.n = n
        self.k = k
        self.plain = []
        self._masks = masks
        self._prime = prime
        self._needed = degree * (k + masks - 1) + 1

    def _draw(self, shape: tuple[int, ...]) -> Array:
        values = [secrets.randbelow(self._prime) for _ in range(math.prod(shape))]
        return np.array(values, object).reshape(shape)

    def encode(self, blocks: Array) -> list[Array]:
        values = np.concatenate([blocks, self._draw((self._masks, *blocks.shape[1:]))])
        nodes = range(self.n, self.n + len(values))
        return list(self._interpolate(nodes, values, range(self.n)))

    def function(self, query: int, func: Function) -> Function:
        return partial(_over_field, func, self._prime)

    def decodes(self, known: Collection[int]) -> bool:
        return len(known) >= self._needed

    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
        nodes = list(answers)[: self._needed]
        values = np.stack([answers[node] for node in nodes])
        return self._interpolate(nodes, values, [self.n + block for block in wanted])

    def _interpolate(self, nodes: Collection[int], values: Array, points: Collection[int]) -> Array:
        def gaps(point: int, node: int) -> int:
            return math.prod(point - other for other in nodes if other != node)

        inverses = {node: pow(gaps(node, node), -1, self._prime) for node in nodes}
        weights = [[gaps(p, n) * inverses[n] % self._prime for n in nodes] for p in points]
        return np.tensordot(np.array(weights, object), values, 1) % self._prime


def _over_field(func: Function, prime: int, query: Array) -> Array:
    answer = func(np.frompyfunc(Residue, 2, 1)(query, np.array(prime, object)))
    return np.frompyfunc(residue, 2, 1)(answer, np.array(prime, object))


class FixedPoint:
    """Takes a batch into the field, and func's outputs out of it. It refuses what would overflow.

    Integers are kept whole. Floats are rounded to ``bits`` bits of the batch's largest entry.
    """

    def __init__(self, func: Function, xs: Array, degree: int, bits: int) -> None:
        if xs.dtype.kind not in "biuf":
            raise TypeError(f"privacy needs integers or real numbers, not {xs.dtype}")
        if not np.isfinite(xs).all():
            raise ValueError("the inputs contain NaN or infinity, which a finite field cannot hold")
        self._dtype = xs.dtype
        shift = 0
        if xs.dtype.kind == "f":
            shift = min(bits, _MOST_BITS) - math.frexp(np.abs(xs).max(initial=0))[1]
            xs = np.rint(np.ldexp(xs.astype(float), shift))
        whole: Array = np.asarray(np.frompyfunc(int, 1, 1)(xs))
        self.inputs: Array = whole * pow(2, -shift, PRIME) % PRIME
        entry = Bound(max(1, np.abs(whole).max(initial=0)), shift, 1)
        try:
            outputs = np.ravel(func(np.full((1, *xs.shape[1:]), entry, object)))
            bounds = [Bound.of(output) for output in outputs] or [entry]
        except (TypeError, AttributeError) as error:
            raise TypeError(f"func cannot run over a finite field: {error}") from error
        if (found := max(bound.degree for bound in bounds)) > degree:
            raise ValueError(f"func has degree {found}, but degree={degree} was given")
        self._bits = max(bound.bits for bound in bounds)
        if 2 * (size := max(bound.at(self._bits) for bound in bounds)) >= PRIME:
            raise ValueError(
                f"the outputs could overflow the field: they need {size.bit_length() + 1} bits, "
                f"and it has {PRIME.bit_length()}; lower bits=, or scale the inputs"
            )

    def outputs(self, residues: Array) -> Array:
        whole = (residues * pow(2, self._bits, PRIME) + PRIME // 2) % PRIME - PRIME // 2
        if self._dtype.kind == "f" or self._bits:
            dtype = self._dtype if self._dtype.kind == "f" else np.dtype(float)
            return np.ldexp(whole.astype(float), -self._bits).astype(dtype)
        try:
            return whole.astype(np.int64)
        except OverflowError:
            raise ValueError("the outputs would overflow int64; pass floats") from None
