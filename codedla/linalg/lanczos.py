"""Block Lanczos from random vectors, for the largest eigenvalues of a Hermitian operator.

A block finds repeated eigenvalues, and does in one round what a single vector does in many (Musco
and Musco). The basis is kept orthonormal, and is cut back to the best vectors when it is full,
which is Wu and Simon's thick restart.

The basis holds the *locked* vectors, which are already right, then those whose products are known,
and then the next block. ``projected`` holds those products in the basis, without the locked part.
"""

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import Growing, beyond, gaussian, norms, over
from codedla.linalg.method import State
from codedla.linalg.operators import Operator

_SPARE = 12  # vectors in a block beyond those that are wanted
_MOST_BLOCKS = 12
_LEAST_BLOCKS = 4
_BASIS_ENTRIES = 2**27
_ROUNDING = 1e-15  # in a residual, relative to the largest eigenvalue


class Lanczos:
    def __init__(self, H: Operator, k: int) -> None:
        self._H = H
        self._k = k
        size = H.shape[0]
        self._width = min(size, k + max(_SPARE, k // 4))
        blocks = np.clip(_BASIS_ENTRIES // (size * self._width), _LEAST_BLOCKS, _MOST_BLOCKS)
        self._most = int(blocks) * self._width
        self._bases = Growing(min(size, k + self._most + self._width))

    def start(self, locked: Array, guesses: Array) -> State:
        size, count = locked.shape
        random = gaussian(size, self._width - guesses.shape[1], 1 + count)
        block = beyond(locked, np.hstack([guesses, random]))[0]
        return {
            "basis": np.hstack([locked, block]),
            "locked": count,
            "projected": np.zeros((block.shape[1], 0), block.dtype),
        }

    def step(self, state: State) -> State:
        """``estimate`` is the worst relative residual among those that are not down to rounding."""
        basis, locked = state["basis"], state["locked"]
        new, columns = beyond(basis, self._H @ basis[:, locked + state["projected"].shape[1] :])
        basis = self._bases.joined(basis, new)
        earlier = np.pad(state["projected"], [(0, new.shape[1]), (0, 0)])
        projected = np.hstack([earlier, columns[locked:]])
        values, weights = _ritz(projected)
        known, wanted = len(values), self._k - locked
        below = projected[known:] @ weights
        residuals = norms(below[:, :wanted])
        residuals[residuals <= _ROUNDING * np.abs(values).max()] = 0.0
        estimate = over(residuals, np.maximum(np.abs(values[:wanted]), residuals)).max()
        if known + new.shape[1] > self._most:
            kept = self._most // 2
            best = basis[:, locked : locked + known] @ weights[:, :kept]
            basis = np.hstack([basis[:, :locked], best, new])
            projected = np.vstack([np.diag(values[:kept]), below[:, :kept]])
        return {"basis": basis, "locked": locked, "projected": projected, "estimate": estimate}

    def vectors(self, state: State) -> Array:
        """Return the k best, beginning with the locked ones."""
        basis, locked = state["basis"], state["locked"]
        weights = _ritz(state["projected"])[1][:, : self._k - locked]
        return np.hstack([basis[:, :locked], basis[:, locked : locked + len(weights)] @ weights])


def _ritz(projected: Array) -> tuple[Array, Array]:
    """Return the projection's eigenvalues, the largest first, and its eigenvectors."""
    values, weights = np.linalg.eigh(projected[: projected.shape[1]])
    return values[::-1], weights[:, ::-1].copy()
