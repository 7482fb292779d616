"""What a caller asks of any iteration: when to stop, where to go on from, and what to be told."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.linalg.blocks import over
from codedla.linalg.method import State

_LEAST_ITERATIONS = 10_000
_ITERATIONS_AN_UNKNOWN = 20
_AIM, _ENOUGH = 1e-12, 1e-8


@dataclass
class Control:
    """Without ``rtol`` it aims for 1e-12, and settles for 1e-8 if rounding intervenes."""

    rtol: float | None
    atol: float = 0.0
    maxiter: int | None = None
    callback: Callable[[Array], object] | None = None
    state: State | None = None  # the latest, which at first is a checkpoint's
    seen: Callable[[State], object] = lambda state: None

    @classmethod
    def checked(cls, rtol: Any, maxiter: Any, atol: Any = 0.0, callback: Any = None) -> "Control":
        rtol = _checks.amount("rtol", rtol, zero=True)
        if rtol >= 1:
            raise ValueError(f"rtol is relative, so it must be less than 1, not {rtol}")
        if maxiter is not None:
            maxiter = _checks.integer("maxiter", maxiter, 1)
        if callback is not None:
            _checks.function("callback", callback)
        return cls(rtol, _checks.amount("atol", atol, zero=True), maxiter, callback)

    def tolerances(self, scales: Array) -> tuple[Array, Array]:
        """Return the relative residuals to aim at and to accept, for columns of these norms."""
        aim, enough = (_AIM, _ENOUGH) if self.rtol is None else (self.rtol, self.rtol)
        absolute = over(self.atol, scales)
        return np.maximum(aim, absolute), np.maximum(enough, absolute)

    @property
    def iterations(self) -> int:
        return 0 if self.state is None else int(self.state["iterations"])

    def spent(self, unknowns: int) -> bool:
        usual = max(_LEAST_ITERATIONS, _ITERATIONS_AN_UNKNOWN * unknowns)
        return self.iterations >= (self.maxiter or usual)

    def see(self, state: State) -> None:
        self.state = state
        self.seen(state)
