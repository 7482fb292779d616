"""Real linear maps between rows: dense weights, and planned decoding schedules.

Rows are a 2-D array or a list of 1-D arrays: contiguous, aligned, and of one length and
floating dtype. A complex row is treated as twice as many reals. Long rows are shared among the
threads that `threads.allowed` gives.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.kernels import _core, threads

Rows: TypeAlias = Sequence[Array] | Array
Schedule: TypeAlias = _core.Schedule
Peeling: TypeAlias = _core.Peeling


def _reals(row: Array) -> tuple[int, int]:
    size = row.itemsize // 2 if row.dtype.kind == "c" else row.itemsize
    return row.nbytes // size, size


def threads_for(out: Rows, rows: Rows) -> int:
    return threads.allowed((len(out) + len(rows)) * (out if len(out) else rows)[0].nbytes)


def copy(out: Rows, rows: Rows) -> None:
    """Set each row of ``out`` to the one of ``rows``. These may have any shape and dtype."""
    count = threads_for(out, rows) if len(out) else 1
    if count > 1 and all(_like(row, out[0]) for row in (*out, *rows)):
        _core.copy(out, rows, out[0].nbytes, count)
    else:
        for target, row in zip(out, rows, strict=True):
            target[...] = row


def _like(row: Array, model: Array) -> bool:
    return row.flags.c_contiguous and (row.shape, row.dtype) == (model.shape, model.dtype)


def combine(weights: Array, out: Rows, rows: Rows) -> None:
    """Set ``out`` to ``weights @ rows``. A stack of weights takes equal runs of each row."""
    if len(out):
        stack = np.ascontiguousarray(weights if weights.ndim == 3 else weights[None], np.float64)
        _core.combine(out, rows, stack, *_reals(out[0]), threads_for(out, rows))


def replay(schedule: Schedule, out: Rows, rows: Rows) -> None:
    """Run a schedule from one of the planners below."""
    if len(out):
        schedule.replay(out, rows, *_reals(out[0]), threads_for(out, rows))


def _places(size: int, members: Array) -> Array:
    places = np.full(size, -1, np.int64)
    places[members] = np.arange(len(members))
    return places


def plan_polar(size: int, known: Array, data: Array) -> Schedule | None:
    """Plan to get ``u[data]`` from ``(H u)[known]``, with u zero elsewhere; None if it fails."""
    return _core.polar_plan(_places(size, known), len(known), _places(size, data), len(data))


def peel_trials(known: Array, equations: tuple[Array, Array, Array]) -> None:
    """Peel in 64 trials at once. Bit t of a symbol's uint64 says whether trial t knows it."""
    _core.peel_trials(known, *equations[:2])


def plan_peeling(
    symbols: int, equations: tuple[Array, Array, Array], known: Array, wanted: Array
) -> Schedule | None:
    """Plan to get the ``wanted`` symbols from the ``known``; None if peeling stalls.

    ``equations`` is a matrix whose product with the symbols is zero, as CSR arrays: row starts,
    column indices (distinct within a row) and values.
    """
    return _core.peeling_plan(_places(symbols, known), len(known), *equations, wanted)
