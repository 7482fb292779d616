"""How long rounds would take under a scheme, given a trace."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array
from codedla.codes import schemes
from codedla.codes.gradient import copies
from codedla.codes.gradient import schemes as gradient_schemes
from codedla.codes.gradient.code import GradientCode
from codedla.codes.layout import Layout
from codedla.stragglers.replay import Workload, planned_round

MESSAGE_COST = 3e-5
JOBS = ("matrix", "sparse", "sum")
_MATRIX_CODES = ("mds", "repetition", "polar", "lt", "ldpc", "uncoded")
# Spark's defaults: after three quarters of the tasks, relaunch those at 1.5 times the median.
_SPECULATE_AFTER, _SPECULATE_AT = 0.75, 1.5


def simulate(
    times: ArrayLike,
    code: str = "auto",
    *,
    job: str = "matrix",
    stragglers: int = 1,
    pieces: int | None = None,
    message_cost: float = MESSAGE_COST,
    adapt: bool = True,
) -> Array:
    """Return the seconds that each round of ``times`` would take, shape (rounds,).

    Redundant work starts by the pools' own rule, which goes by recent rounds. The trace is taken to
    repeat, so its last rounds are the history of its first.

    Parameters
    ----------
    times : array_like, shape (rounds, workers)
    code : str
        As for the job's driver, but for rs and exact; or ``"speculative"``, which relaunches late
        shares on idle workers; or ``"perfect"``, the load balance that nothing can beat.
    job : {"matrix", "sparse", "sum"}
        A dense or sparse `CodedMatrix`, or a `CodedSum` of 8 parts a worker.
    stragglers, pieces
        As for the driver.
    message_cost : float
        The seconds that the root spends on each message; a calm round costs it about a seventh of
        that for each worker. At 0, decoding is free too.
    adapt : bool
        Give the rounds after shares have followed any steady differences in speed, as the drivers'
        do. A sum is then taken to have enough parts for that.

    Examples
    --------
    >>> simulate([1, 1, 8], "mds", pieces=1, message_cost=0)
    array([1.5])
    """
    table, cost = _checks.times("times", times), checked_cost(message_cost)
    _checks.choice("job", job, JOBS)
    if code == "perfect":
        return perfect(table)
    if code == "speculative":
        return speculative(table, cost)
    code = ("mds" if job == "matrix" else "repetition") if code == "auto" else code
    is_sum = job == "sum" or (code in gradient_schemes.NAMES and code not in _MATRIX_CODES)
    if is_sum:
        if pieces is not None:
            raise ValueError("a sum takes no pieces")
        workload = Workload.of_sum(sum_code(code, table.shape[1], stragglers))
        return workload.replay(table, cost, adapt)
    finite = table[np.isfinite(table)]
    share = float(np.median(finite)) if finite.size else 0.0
    layout = matrix_layout(code, table.shape[1], stragglers, pieces, share)
    return Workload.of_matrix(layout).replay(table, cost, adapt)


def checked_cost(message_cost: float) -> float:
    if _checks.amount("message_cost", message_cost, zero=True) == np.inf:
        raise ValueError("message_cost must be finite")
    return float(message_cost)


def matrix_layout(
    code: str, workers: int, stragglers: int, pieces: int | None, share: float = 0.0
) -> Layout:
    demand = schemes.check(code, [""] * workers, stragglers, 0, 0, _MATRIX_CODES)
    demand = dataclasses.replace(demand, pieces=schemes.check_pieces(pieces))
    own = schemes.own_pieces(demand, 2**62, 0, share)
    return schemes.SCHEMES[code](dataclasses.replace(demand, own=own))


def sum_code(
    code: str, workers: int, stragglers: int, parts: int = copies.MOST_OWN
) -> GradientCode:
    demand = schemes.check(code, [""] * workers, stragglers, 0, 0, gradient_schemes.NAMES)
    return gradient_schemes.build(code, demand, workers * parts)


def perfect(times: Array) -> Array:
    with np.errstate(divide="ignore"):
        return times.shape[1] / (1 / times).sum(axis=1)


def speculative(times: Array, message_cost: float) -> Array:
    """The slowest shares go to the fastest workers, which are taken to have the data."""
    ranked, workers = np.sort(times, axis=1), times.shape[1]
    after = ranked[:, max(1, int(_SPECULATE_AFTER * workers)) - 1]
    relaunch = np.maximum(after, _SPECULATE_AT * ranked[:, (workers - 1) // 2])
    ends = np.minimum(ranked, relaunch[:, None] + ranked[:, ::-1])
    return planned_round(ends.max(axis=1), workers, message_cost)
