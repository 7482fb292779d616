"""Block conjugate gradients, for a Hermitian positive definite matrix. An iteration is one round.

Each right-hand side gains from the directions of all. This is Dubrulle's form, which keeps the
residual as ``w @ weights`` with w orthonormal, and so does not break down when columns converge.
"""

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import inner, norms, orthonormal
from codedla.linalg.method import Method, State
from codedla.linalg.preconditioners import NotDefinite

_MOST_GROWTH = 1e50  # the residual grows by at most the root of the condition number
_NOT_DEFINITE = (
    "cg needs a positive definite matrix, and this one is singular or indefinite; "
    "use lsqr if it is singular, and otherwise minres"
)


class Cg(Method):
    name = "cg"

    def start(self, x: Array, residual: Array, last: State) -> State:
        w, p, weights = orthonormal(residual, self.M)
        return {"x": x, "w": w, "p": p, "weights": weights, "estimate": norms(residual)}

    def step(self, state: State, active: Array) -> State:
        image = self.A @ state["p"]
        curvature = inner(state["p"], image)
        try:
            root = np.linalg.inv(np.linalg.cholesky((curvature + curvature.conj().T) / 2))
        except np.linalg.LinAlgError:
            raise NotDefinite(_NOT_DEFINITE) from None
        lengths = root.conj().T @ root
        w, mw, change = orthonormal(state["w"] - image @ lengths, self.M)
        weights = change @ state["weights"]
        estimate = norms(weights if self.M is None else w @ weights)
        if estimate.max() > _MOST_GROWTH:
            raise NotDefinite(_NOT_DEFINITE)
        return {
            "x": state["x"] + state["p"] @ (lengths @ state["weights"]),
            "w": w,
            "p": mw + state["p"] @ change.conj().T,
            "weights": weights,
            "estimate": estimate,
        }

    def from_first_format(self, state: State) -> State:
        size = state["estimate"] or 1.0
        return {
            "x": state["x"][:, None],
            "w": state["r"][:, None] / size,
            "p": state["p"][:, None] / size,
            "weights": np.array([[state["estimate"]]]),
            "estimate": np.array([state["estimate"]]),
        }
