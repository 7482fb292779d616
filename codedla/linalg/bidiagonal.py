"""LSQR (Paige and Saunders) and LSMR (Fong and Saunders), for a matrix of any shape.

Each right-hand side has its own recurrence, and they share the two rounds of an iteration. The
estimate is the smaller of |r| / |b| and |A' r| / (|A| |r|).
"""

from abc import abstractmethod

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import over, unit
from codedla.linalg.method import Method, State, on_columns

_SINGULAR = 1e-14  # the least singular value, relative to the largest, that is not taken for zero


class _Bidiagonal(Method):
    least_squares = True

    def step(self, state: State, active: Array) -> State:
        return on_columns(self._step, state, active)

    @abstractmethod
    def _step(self, state: State) -> State: ...

    def from_first_format(self, state: State) -> State:
        return {name: np.asarray(value)[..., None] for name, value in state.items()}

    def _open(self, x: Array, residual: Array, last: State) -> State:
        beta, u = unit(residual)
        alpha, v = unit(self.A.H @ u)
        size = np.maximum(last.get("size", 0.0), alpha)  # a lower bound on the 2-norm of A
        state = {"x": x, "u": u, "v": v, "alpha": alpha, "beta": beta, "size": size}
        return state | {"estimate": self._estimate(beta, alpha * beta, size)}

    def _extend(self, old: State) -> State:
        """Take a step of Golub and Kahan's process."""
        beta, u = unit(self.A @ old["v"] - old["alpha"] * old["u"])
        alpha, v = unit(self.A.H @ u - beta * old["v"])
        size = np.maximum(old["size"], np.hypot(old["alpha"], beta))
        return {"u": u, "v": v, "alpha": alpha, "beta": beta, "size": size}

    def _estimate(self, residual: Array, normal_residual: Array, size: Array) -> Array:
        normal = over(over(normal_residual, size), residual)
        rows, columns = self.A.shape
        solvable = (rows <= columns) & (normal > _SINGULAR)  # so far, A x = b may have a solution
        return np.where(solvable, residual, np.minimum(residual, normal))


class Lsqr(_Bidiagonal):
    name = "lsqr"

    def start(self, x: Array, residual: Array, last: State) -> State:
        state = self._open(x, residual, last)
        return state | {"w": state["v"], "phibar": state["beta"], "rhobar": state["alpha"]}

    def _step(self, state: State) -> State:
        new = self._extend(state)
        rho = np.hypot(state["rhobar"], new["beta"])
        cos = state["rhobar"] / rho
        sin = new["beta"] / rho
        phibar = sin * state["phibar"]
        return new | {
            "x": state["x"] + cos * state["phibar"] / rho * state["w"],
            "w": new["v"] - sin * new["alpha"] / rho * state["w"],
            "phibar": phibar,
            "rhobar": -cos * new["alpha"],
            "estimate": self._estimate(phibar, phibar * new["alpha"] * abs(cos), new["size"]),
        }


class Lsmr(_Bidiagonal):
    """It takes LSQR's residual for |r|, which is a little smaller, and is checked at the end."""

    name = "lsmr"

    def start(self, x: Array, residual: Array, last: State) -> State:
        state = self._open(x, residual, last)
        ones = np.ones(x.shape[1])
        return state | {
            "h": state["v"],
            "hbar": 0 * x,
            "alphabar": state["alpha"],
            "zetabar": state["alpha"] * state["beta"],
            "phibar": state["beta"],
            "rho": ones,
            "rhobar": ones,
            "cosbar": ones,
            "sinbar": 0 * ones,
        }

    def _step(self, state: State) -> State:
        new = self._extend(state)
        rho = np.hypot(state["alphabar"], new["beta"])
        cos = state["alphabar"] / rho
        sin = new["beta"] / rho
        theta = sin * new["alpha"]
        rhobar = np.hypot(state["cosbar"] * rho, theta)
        cosbar = state["cosbar"] * rho / rhobar
        sinbar = theta / rhobar
        carry = state["sinbar"] * (rho / state["rho"]) * (rho / state["rhobar"])
        hbar = state["h"] - carry * state["hbar"]
        zetabar = -sinbar * state["zetabar"]
        phibar = sin * state["phibar"]
        return new | {
            "x": state["x"] + cosbar * state["zetabar"] / rho / rhobar * hbar,
            "h": new["v"] - theta / rho * state["h"],
            "hbar": hbar,
            "alphabar": cos * new["alpha"],
            "zetabar": zetabar,
            "phibar": phibar,
            "rho": rho,
            "rhobar": rhobar,
            "cosbar": cosbar,
            "sinbar": sinbar,
            "estimate": self._estimate(phibar, abs(zetabar), new["size"]),
        }
