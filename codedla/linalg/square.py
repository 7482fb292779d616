"""Conjugate gradients and GMRES, for a square matrix. The estimate is |r| / |b|."""

from typing import Any

import numpy as np
import scipy.linalg

from codedla._checks import Array
from codedla.linalg.method import Method, State, norm, unit

_MOST_STEPS = 500
_BASIS_ENTRIES = 2**27
_MOST_GROWTH = 1e50  # cg's residual grows by at most the root of the condition number
_NOT_DEFINITE = (
    "cg needs a positive definite matrix, and this one is singular or indefinite; "
    "use lsqr, or gmres if it is not singular"
)


class Cg(Method):
    def __init__(self, A: Any, b: Array) -> None:
        super().__init__(A, b)
        probes = np.random.default_rng(0).standard_normal((len(b), 4))
        images = A @ probes
        seen = probes.T @ images
        if norm((seen - seen.T.conj()).ravel()) > 1e-6 * norm(images.ravel()):
            raise ValueError("cg needs a symmetric matrix, and this is not one; use gmres or lsqr")

    def start(self, x: Array, residual: Array, last: State) -> State:
        return {"x": x, "r": residual, "p": residual, "estimate": norm(residual)}

    def step(self, state: State) -> State:
        image = self.A @ state["p"]
        curvature = np.vdot(state["p"], image).real
        if curvature <= 0:
            raise ValueError(_NOT_DEFINITE)
        length = state["estimate"] ** 2 / curvature
        r = state["r"] - length * image
        size = norm(r)
        if size > _MOST_GROWTH:
            raise ValueError(_NOT_DEFINITE)
        p = r + (size / state["estimate"]) ** 2 * state["p"]
        return {"x": state["x"] + length * state["p"], "r": r, "p": p, "estimate": size}


class Gmres(Method):
    """The state holds the basis, and the triangle that rotations make of the Hessenberg matrix."""

    def __init__(self, A: Any, b: Array, restart: int | None = None) -> None:
        super().__init__(A, b)
        self._restart = min(len(b), restart or max(20, min(_MOST_STEPS, _BASIS_ENTRIES // len(b))))

    def start(self, x: Array, residual: Array, last: State) -> State:
        size, direction = unit(residual)
        return {
            "x": x,
            "basis": [direction],
            "triangle": np.zeros(0, x.dtype),  # its columns, one after another
            "rotations": [],
            "rotated": np.array([size], x.dtype),
            "estimate": size,
        }

    def step(self, state: State) -> State:
        vector = self.A @ state["basis"][-1]
        column = []
        for earlier in state["basis"]:
            column.append(np.vdot(earlier, vector))
            vector = vector - column[-1] * earlier
        below, direction = unit(vector)
        for row, (cos, sin) in enumerate(state["rotations"]):
            upper, lower = column[row : row + 2]
            column[row : row + 2] = cos.conjugate() * upper + sin * lower, cos * lower - sin * upper
        diagonal = np.hypot(abs(column[-1]), below)
        if diagonal <= 1e-15 * norm(np.array(column)):  # singular: this direction is of no use
            return state | {"estimate": 0.0}
        cos = column[-1] / diagonal
        sin = below / diagonal
        last = state["rotated"][-1]
        return {
            "x": state["x"],
            "basis": [*state["basis"], direction],
            "triangle": np.concatenate([state["triangle"], column[:-1], [diagonal]]),
            "rotations": [*state["rotations"], (cos, sin)],
            "rotated": np.append(state["rotated"][:-1], [cos.conjugate() * last, -sin * last]),
            "estimate": float(abs(sin * last)),
        }

    def exhausted(self, state: State) -> bool:
        return len(state["rotations"]) >= self._restart

    def solution(self, state: State) -> Array:
        if not (count := len(state["rotations"])):
            return state["x"]
        lower = np.zeros((count, count), state["triangle"].dtype)
        lower[np.tril_indices(count)] = state["triangle"]
        weights = scipy.linalg.solve_triangular(lower.T, state["rotated"][:-1], check_finite=False)
        return state["x"] + sum(w * v for w, v in zip(weights, state["basis"], strict=False))
