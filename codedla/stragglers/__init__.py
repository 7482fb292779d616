"""Run times of clusters: reading them, modelling them, and planning a code from them.

Times have shape (rounds, workers). An entry is how long that worker needs for a 1/n share of the
job in that round, as for a pool's ``emulate``. Nothing here needs MPI.
"""

from codedla.stragglers.planner import plan
from codedla.stragglers.simulator import simulate
from codedla.stragglers.theory import (
    best_k,
    expected_time,
    fit_shifted_exponential,
    frozen_set,
    polarize,
    shifted_exponential,
)
from codedla.stragglers.traces import read_trace

__all__ = [
    "best_k",
    "expected_time",
    "fit_shifted_exponential",
    "frozen_set",
    "plan",
    "polarize",
    "read_trace",
    "shifted_exponential",
    "simulate",
]
