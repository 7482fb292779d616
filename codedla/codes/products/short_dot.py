"""Short-Dot (Dutta, Cadambe and Grover): choose it where sending the vector is the bottleneck.

The matrix is cut into m blocks of rows and n groups of columns. A worker's coded block is zero in
all but about s + m groups, so it gets only that part of the vector. With m = (n - s)/2 that is a
little over half of it, for (n + s)/(n - s) times an uncoded worker's arithmetic in every round.
"""

import functools
import math

import numpy as np

from codedla._checks import Array
from codedla.codes.codec import Encoder
from codedla.codes.readout import Readout
from codedla.kernels.rows import combine

_TRIALS, _DRAWS, _SPARES = 1000, 16, 2


class ShortDot:
    """Random weights read the m blocks off the n replies, and ``checks`` more must give zero."""

    def __init__(self, n: int, m: int, checks: int, seed: int) -> None:
        self.n, self.m = n, m
        basis = np.linalg.qr(np.random.RandomState(seed).standard_normal((n, n)))[0]
        # By group: the workers that hold it, and the weights of the blocks for each of them.
        self.holders = [(group + np.arange(m + checks)) % n for group in range(n)]
        self.weights: list[Array] = [
            np.linalg.inv(basis[holders, : m + checks].T)[:, :m] for holders in self.holders
        ]
        noise = np.zeros(n)
        for holders, weights in zip(self.holders, self.weights, strict=True):
            noise[holders] = np.maximum(noise[holders], np.linalg.norm(weights, axis=1))
        free = np.delete(basis, np.s_[m : m + checks], axis=1)
        self.readout = Readout(free, np.eye(m, n - checks), noise)

    @property
    def rate(self) -> float:
        return self.m / len(self.holders[0])

    def encoder(self, group: int) -> Encoder:
        return Encoder(functools.partial(combine, self.weights[group]), self.weights[group])

    def groups(self, worker: int) -> list[int]:
        return sorted((worker - step) % self.n for step in range(len(self.holders[0])))


@functools.lru_cache(maxsize=8)
def build(workers: int, lost: int, gain: float) -> ShortDot:
    least = _SPARES if math.comb(workers, lost) > _TRIALS else 0
    for spares in (least, least + 1, least + 2, least + 4):
        checks = min(lost + spares, workers - 1)
        for seed in range(_DRAWS):
            code = ShortDot(workers, max(1, (workers - checks) // 2), checks, seed)
            if code.readout.survives(lost, gain, _TRIALS):
                return code
    raise ValueError(
        f"code='short-dot' cannot keep its accuracy on {workers} workers with {lost} silent; "
        "use code='mds'"
    )
