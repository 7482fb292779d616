"""Block GMRES, for any square matrix. An iteration is one round, and the root keeps the basis.

M acts on the right, so the residual that is minimised is the true one. Instead of rotating the
Hessenberg matrix, a step updates a basis of what is orthogonal to its range. The residual's
coordinates in that give its norm, and the small problem is solved only when x is wanted.
"""

import numpy as np
import scipy.linalg

from codedla._checks import Array
from codedla.linalg.blocks import Growing, Preconditioner, beyond, inner, norms, orthonormal
from codedla.linalg.method import Method, State
from codedla.linalg.operators import Operator

_LEAST_STEPS, _MOST_STEPS = 20, 500
_BASIS_ENTRIES = 2**27
_MOST_COLUMNS = 2000
_SINGULAR = 1e-15


class Gmres(Method):
    name = "gmres"

    def __init__(
        self, A: Operator, M: Preconditioner | None = None, restart: int | None = None
    ) -> None:
        super().__init__(A, M)
        self._restart = restart
        self._bases = self._hessenbergs = Growing(0)

    def start(self, x: Array, residual: Array, last: State) -> State:
        basis, _, first = orthonormal(residual)
        return {
            "x": x,
            "basis": basis,
            "first": first,  # the residual at x, in the basis
            "hessenberg": np.zeros((self._columns(x), 0), x.dtype),  # with rows to spare
            "complement": np.eye(len(first), dtype=x.dtype),
            "left": first,  # the least residual so far, in the complement
            "estimate": norms(residual),
        }

    def _columns(self, x: Array) -> int:
        """Return the most that a cycle's basis may have."""
        size, width = x.shape
        affordable = min(_MOST_STEPS, _BASIS_ENTRIES // x.size, _MOST_COLUMNS // width)
        steps = self._restart or max(_LEAST_STEPS, affordable)
        return min(size, (steps + 1) * width)

    def step(self, state: State, active: Array) -> State:
        basis, hessenberg = state["basis"], state["hessenberg"]
        if self._bases.most != len(hessenberg):
            self._bases, self._hessenbergs = Growing(len(hessenberg)), Growing(len(hessenberg))
        old, done = basis.shape[1], hessenberg.shape[1]
        new, columns = beyond(basis, self.A @ self._preconditioned(basis[:, done:]))
        reduced = np.vstack([inner(state["complement"], columns[:old]), columns[old:]])
        turn = np.linalg.qr(reduced, "complete")[0][:, old - done :]
        top, bottom = turn[: old - done], turn[old - done :]
        left = inner(top, state["left"])
        padded = np.zeros((len(hessenberg), old - done), hessenberg.dtype)
        padded[: len(columns)] = columns
        return {
            "basis": self._bases.joined(basis, new),
            "hessenberg": self._hessenbergs.joined(hessenberg, padded),
            "complement": np.vstack([state["complement"] @ top, bottom]),
            "left": left,
            "estimate": norms(left),
        }

    def exhausted(self, state: State) -> bool:
        room, done = state["hessenberg"].shape
        size, count = state["basis"].shape
        return done == count or min(size, 2 * count - done) > room

    def solution(self, state: State) -> Array:
        count, done = state["basis"].shape[1], state["hessenberg"].shape[1]
        if not done:
            return state["x"]
        first = np.pad(state["first"], [(0, count - len(state["first"])), (0, 0)])
        hessenberg = state["hessenberg"][:count]
        weights = scipy.linalg.lstsq(hessenberg, first, _SINGULAR, lapack_driver="gelsy")[0]
        return state["x"] + self._preconditioned(state["basis"][:, :done] @ weights)

    def _preconditioned(self, X: Array) -> Array:
        return X if self.M is None else self.M(X)

    def from_first_format(self, state: State) -> State:
        """Undo its rotations, which had made a triangle of the Hessenberg matrix."""
        x, done = state["x"][:, None], len(state["rotations"])
        turn = np.eye(done + 1, dtype=x.dtype)
        for row, (cos, sin) in enumerate(state["rotations"]):
            turn[:, row : row + 2] @= np.array([[cos, -sin], [sin, np.conj(cos)]])
        lower = np.zeros((done, done), x.dtype)
        lower[np.tril_indices(done)] = state["triangle"]
        hessenberg = np.zeros((max(self._columns(x), done + 1), done), x.dtype)
        hessenberg[: done + 1] = turn[:, :done] @ lower.T
        return {
            "x": x,
            "basis": np.transpose(state["basis"]),
            "first": turn[:1] @ state["rotated"][:, None],
            "hessenberg": hessenberg,
            "complement": turn[:, done:],
            "left": state["rotated"][done:, None],
            "estimate": np.array([state["estimate"]]),
        }
