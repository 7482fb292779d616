"""The rows that the ranks of a team own, as parts that their holders fetch."""

from typing import Any

import numpy as np

from codedla import _checks
from codedla.codes.gradient.code import cut
from codedla.drivers.matrix.parts.source import Part, Parts
from codedla.pools.runtime import Loan
from codedla.pools.wire import payloads

_RUNS = 4  # of a rank's rows, so that several ranks share them if it is late


def cut_up(rows: Any) -> list[Any]:
    """Return as many parts on every rank, so that each rank's own share is its own rows."""
    if _checks.sparse(rows) and rows.ndim == 2:
        rows = rows.tocsr()
    elif not (isinstance(rows, np.ndarray) and rows.ndim == 2):
        return [rows] + [[]] * (_RUNS - 1)
    return [rows[run.start : run.stop] for run in cut(range(rows.shape[0]), _RUNS)]


def as_parts(loan: Loan) -> Parts:
    parts = [
        Part(number, f"quarter {place + 1} of rank {rank}'s rows", payloads.snapshot((rank, place)))
        for number, (rank, place) in enumerate(loan.tickets)
    ]
    return Parts(payloads.Kept(loan.fetch), parts)
