"""Block MINRES, for a Hermitian matrix that may be indefinite. An iteration is one round.

It has the iterates of Paige and Saunders's method, but keeps directions p whose images ``q = A p``
are orthonormal, by a three-term recurrence. So it has the residual itself, whatever M is.
"""

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import inner, norms, orthonormal
from codedla.linalg.method import Method, State

_SINGULAR = 1e13  # the directions grow by at most the condition number
_EXHAUSTED = 1e-14  # the part of an image that is new, below which it is rounding


class Minres(Method):
    """The state holds the last two blocks of p, q and M q side by side, and the next block of p."""

    name = "minres"

    def start(self, x: Array, residual: Array, last: State) -> State:
        none = residual[:, :0]
        return {
            "x": x,
            "r": residual,
            "next": orthonormal(residual, self.M).mq,
            "p": none,
            "q": none,
            "mq": none,
            "shortest": np.inf,
            "estimate": norms(residual),
        }

    def step(self, state: State, active: Array) -> State:
        p = state["next"]
        q = self.A @ p
        sizes = norms(q)
        for _ in range(2):
            overlap = inner(state["mq"], q)
            p = p - state["p"] @ overlap
            q = q - state["q"] @ overlap
        new = norms(q) > _EXHAUSTED * sizes
        q, mq, factor = orthonormal(q[:, new], self.M)
        p = p[:, new] @ np.linalg.pinv(factor, 0.0)
        lengths = norms(p)
        shortest = lengths.min(initial=state["shortest"])
        if not len(lengths) or lengths.max() > _SINGULAR * shortest:
            return {"next": p[:, :0]}
        weights = inner(mq, state["r"])
        r = state["r"] - q @ weights
        older = -state["next"].shape[1]
        blocks = {"p": p, "q": q, "mq": mq}
        return {name: np.hstack([state[name][:, older:], blocks[name]]) for name in blocks} | {
            "x": state["x"] + p @ weights,
            "r": r,
            "next": mq,
            "shortest": shortest,
            "estimate": norms(r),
        }

    def exhausted(self, state: State) -> bool:
        return not state["next"].shape[1]
