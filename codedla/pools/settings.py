"""The options that every pool takes, checked."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array
from codedla.io import atomic

MOST_LOCAL_WORKERS = 1024
GRACE = 2.0


class Settings(NamedTuple):
    workers: int  # in use at first
    timeout: float  # infinite if there is none
    emulate: Array | None  # (rounds, workers)
    grace: float
    trace: Path | None = None


def check(
    workers: int,
    launched: int,
    timeout: float | None,
    emulate: ArrayLike | None,
    grace: float | None,
    trace: str | os.PathLike[str] | None,
) -> Settings:
    if trace is not None:
        atomic.check_writable(Path(trace))
    return Settings(
        workers,
        math.inf if timeout is None else _checks.amount("timeout", timeout),
        None if emulate is None else paces(emulate, workers, launched),
        _grace(grace),
        None if trace is None else Path(trace).absolute(),
    )


def _grace(grace: float | None) -> float:
    if grace is None and (text := os.environ.get("CODEDLA_GRACE")):
        try:
            grace = float(text)
        except ValueError:
            raise ValueError(f"CODEDLA_GRACE must be a number of seconds, not {text!r}") from None
    return GRACE if grace is None else _checks.amount("grace", grace, zero=True)


def paces(emulate: ArrayLike, workers: int, launched: int) -> Array:
    times = _checks.times("emulate", emulate)
    if times.shape[1] not in (workers, launched):
        raise ValueError(
            f"emulate has shape {np.shape(emulate)}, but must have "
            f"({workers},) or (rounds, {workers}): a column for each worker"
        )
    return times


def usual_pace(settings: Settings) -> float | None:
    """Return the median seconds for a worker's share, if they are emulated."""
    if settings.emulate is None or not (finite := np.isfinite(settings.emulate)).any():
        return None
    return float(np.median(settings.emulate[finite]))
