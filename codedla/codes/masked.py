"""A Reed-Solomon code that hides its data from any t workers: Shamir's sharing, packed.

The k data blocks and t uniformly random ones fix a codeword, whose data places are never sent. Any
t other places and the data fix it too, so those t are uniform whatever the data. It takes k + t
blocks to decode.
"""

import os

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Blocks, CorrectingCode, Decoding, sorted_indices
from codedla.codes.finite_reed_solomon import FiniteReedSolomon
from codedla.codes.layout import Demand, Layout
from codedla.kernels.rows import Rows


class MaskedReedSolomon(CorrectingCode):
    def __init__(self, n: int, k: int, masks: int, prime: int = 65537) -> None:
        super().__init__(n, k, systematic=False)
        self._whole = FiniteReedSolomon(n + k, k + masks, prime)
        self._masks, self.prime = masks, prime

    def _draw(self, shape: tuple[int, int]) -> Array:
        """Return uniform residues from the operating system's randomness."""
        count, top = shape[0] * shape[1], 2**32 - 2**32 % self.prime
        found = np.empty(0, np.int64)
        while len(found) < count:
            words = np.frombuffer(os.urandom(4 * (count - len(found))), np.uint32)
            found = np.concatenate([found, words[words < top] % self.prime])
        return found.reshape(shape)

    def _parity(self, out: Rows, data: Rows) -> None:
        masks = self._draw((self._masks, len(data[0])))
        for row, mask in zip(out, masks, strict=False):
            row[...] = mask
        if self.n > self._masks:
            self._whole._parity(out[self._masks :], [*data, *masks])

    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        if len(known) < self._whole.k:
            return None
        plan = self._whole._solve(known + self.k, wanted)
        return plan._replace(reads=plan.reads - self.k)

    def _correct(
        self, out: Rows | None, blocks: Blocks, errors: int, noise: float | None
    ) -> list[int]:
        shifted = {index + self.k: block for index, block in blocks.items()}
        wrong = [index - self.k for index in self._whole._correct(None, shifted, errors, noise)]
        if out is not None:
            good = {index: block for index, block in blocks.items() if index not in wrong}
            plan = self._plan(sorted_indices(good))
            assert plan is not None
            self._recover(out, good, plan)
        return wrong


def layout(demand: Demand) -> Layout:
    """Give each worker one share: a second would count as a further colluder."""
    workers, needed = demand.workers, demand.workers - demand.lost
    code = MaskedReedSolomon(workers, needed - 2 * demand.errors - demand.privacy, demand.privacy)
    return Layout(code, 1, [[w] for w in range(workers)], [int(w < needed) for w in range(workers)])
