"""The options that every pool takes, checked."""

import math
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array

MOST_LOCAL_WORKERS = 1024
GRACE = 2.0


class Settings(NamedTuple):
    workers: int
    timeout: float  # infinite if there is none
    emulate: Array | None  # (rounds, workers)
    grace: float


def check(
    workers: int, timeout: float | None, emulate: ArrayLike | None, grace: float | None
) -> Settings:
    return Settings(
        workers,
        math.inf if timeout is None else _checks.amount("timeout", timeout),
        None if emulate is None else paces(emulate, workers),
        _grace(grace),
    )


def _grace(grace: float | None) -> float:
    if grace is None and (text := os.environ.get("CODEDLA_GRACE")):
        try:
            grace = float(text)
        except ValueError:
            raise ValueError(f"CODEDLA_GRACE must be a number of seconds, not {text!r}") from None
    return GRACE if grace is None else _checks.amount("grace", grace, zero=True)


def paces(emulate: ArrayLike, workers: int) -> Array:
    given = _checks.array("emulate", emulate)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"emulate must be an array of seconds, not of {given.dtype}")
    if given.ndim not in (1, 2) or given.shape[-1] != workers or not given.size:
        raise ValueError(
            f"emulate has shape {given.shape}, but {workers} workers need "
            f"({workers},) or (rounds, {workers})"
        )
    if not (given >= 0).all():
        raise ValueError("emulate must hold seconds from zero up, or inf; not NaN or negatives")
    return np.array(given, np.float64, ndmin=2)
