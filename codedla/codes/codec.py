"""All that a driver may ask of a linear code. The codes themselves keep it from their users."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.code import Blocks, Code, CorrectingCode, Decoding, DenseCode, sorted_indices
from codedla.kernels.rows import Rows

_PLANS = 64  # the same workers tend to be late again


class Encoder(NamedTuple):
    write: Callable[[Rows, Rows], None]  # write(out, data) gives the blocks that are not copies
    weights: Array | None  # of the data in them, if it is a dense matrix


class Codec:
    """Encodes and decodes flat blocks, unchecked. ``errors`` of a codeword's may be wrong."""

    def __init__(self, code: Code, errors: int = 0) -> None:
        self._code, self.errors = code, errors
        self.n, self.k = code.n, code.k
        self.needed = code.k + code._masks + 2 * errors  # blocks, at the least
        self.copy_of: list[int] = code._copy_of.tolist()  # each block's data block; -1 for parity
        self.parity = self.copy_of.count(-1)
        self.encoder = Encoder(code._parity, code._weights if isinstance(code, DenseCode) else None)
        self.watcher = code._watcher
        self.finish = code._finish
        self.plan = functools.lru_cache(_PLANS)(functools.partial(_plan, code))

    def decode(
        self,
        out: Rows,
        codewords: Sequence[Blocks],
        plans: Mapping[int, Decoding | None],
        noise: float = 0,
    ) -> tuple[Array, list[tuple[int, int]]]:
        """Write all data blocks: decoded for the codewords with plans, and guessed for the rest.

        Returns the share of each that is missing, and the wrong blocks as (codeword, index).
        ``noise`` is how far off a right block may be, if it is of floats.
        """
        code, k = self._code, self.k
        lost, wrong = np.zeros((len(codewords), k)), []
        for codeword, blocks in enumerate(codewords):
            data = out[codeword * k : (codeword + 1) * k]
            if (plan := plans.get(codeword)) is None:  # unchecked blocks may be wrong
                lost[codeword] = code._estimate(data, {} if self.errors else blocks)
            elif self.errors:
                assert isinstance(code, CorrectingCode)
                indices = code._correct(data, blocks, self.errors, noise or None)
                wrong += [(codeword, index) for index in indices]
            else:
                code._recover(data, blocks, plan)
        return lost.ravel(), wrong


def _plan(code: Code, known: frozenset[int]) -> Decoding | None:
    return code._plan(sorted_indices(known))
