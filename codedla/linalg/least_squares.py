"""LSQR (Paige and Saunders) and LSMR (Fong and Saunders), for a matrix of any shape.

The estimate is the smaller of |r| / |b| and |A' r| / (|A| |r|).
"""

import math

from codedla._checks import Array
from codedla.linalg.method import Method, State, unit

_SINGULAR = 1e-14  # the least singular value, relative to the largest, that is not taken for zero


class _Bidiagonal(Method):
    needs_adjoint = True

    def _open(self, x: Array, residual: Array, last: State) -> State:
        beta, u = unit(residual)
        alpha, v = unit(self.A.H @ u)
        size = max(last.get("size", 0.0), alpha)  # a lower bound on the 2-norm of A
        state = {"x": x, "u": u, "v": v, "alpha": alpha, "beta": beta, "size": size}
        return state | {"estimate": self._estimate(beta, alpha * beta, size)}

    def _extend(self, old: State) -> State:
        """Take a step of Golub and Kahan's process."""
        beta, u = unit(self.A @ old["v"] - old["alpha"] * old["u"])
        alpha, v = unit(self.A.H @ u - beta * old["v"])
        size = max(old["size"], math.hypot(old["alpha"], beta))
        return {"u": u, "v": v, "alpha": alpha, "beta": beta, "size": size}

    def _estimate(self, residual: float, normal_residual: float, size: float) -> float:
        if not normal_residual:
            return 0.0
        normal = normal_residual / size / residual
        rows, columns = self.A.shape
        if rows <= columns and normal > _SINGULAR:  # so far, A x = b may have a solution
            return residual
        return min(residual, normal)


class Lsqr(_Bidiagonal):
    def start(self, x: Array, residual: Array, last: State) -> State:
        state = self._open(x, residual, last)
        return state | {"w": state["v"], "phibar": state["beta"], "rhobar": state["alpha"]}

    def step(self, state: State) -> State:
        new = self._extend(state)
        rho = math.hypot(state["rhobar"], new["beta"])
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

    def start(self, x: Array, residual: Array, last: State) -> State:
        state = self._open(x, residual, last)
        return state | {
            "h": state["v"],
            "hbar": 0 * x,
            "alphabar": state["alpha"],
            "zetabar": state["alpha"] * state["beta"],
            "phibar": state["beta"],
            "rho": 1.0,
            "rhobar": 1.0,
            "cosbar": 1.0,
            "sinbar": 0.0,
        }

    def step(self, state: State) -> State:
        new = self._extend(state)
        rho = math.hypot(state["alphabar"], new["beta"])
        cos = state["alphabar"] / rho
        sin = new["beta"] / rho
        theta = sin * new["alpha"]
        rhobar = math.hypot(state["cosbar"] * rho, theta)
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
