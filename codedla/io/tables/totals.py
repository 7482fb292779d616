"""Rows that sum up the others, as spreadsheets and reports add them."""

import numpy as np

from codedla._checks import Array
from codedla.io.tables.table import Table

_FEWEST_ROWS = 4  # 1, 2, 3 is no total
_MANY_ROWS = 8  # from here on no sum fits by chance, so a total may have other things in it too


def report(table: Table, *blocks: Array) -> None:
    """Note a first or last row that is the others' sum or mean, going by these columns."""
    if table.rows < _FEWEST_ROWS:
        return
    for row, others in ((0, slice(1, None)), (table.rows - 1, slice(-1))):
        with np.errstate(all="ignore"):
            sums, means = np.hstack([_fits(each[row], each[others]) for each in blocks])
        enough = len(sums) / 2 if table.rows >= _MANY_ROWS else len(sums)
        if sums.any() and np.sum(sums | means) >= enough:
            what = "sum"
        elif len(means) > 1 and means.all():
            what = "mean"
        else:
            continue
        table.notes.append(
            f"{table.path}: {table.place(row)} is the {what} of the other rows, and was read as "
            "data; remove it if it is a summary"
        )


def _fits(row: Array, others: Array) -> Array:
    """Say of each telling column whether the row has its sum, and whether its mean."""
    total = others.sum(axis=0, dtype=float)
    spread = others.max(axis=0).astype(float) - others.min(axis=0)
    is_sum = (np.abs(row - total) <= 1e-3 * np.abs(total)) & (total != 0)  # it may be rounded
    is_mean = np.abs(row - total / len(others)) < 1e-3 * spread
    telling = (np.count_nonzero(others, axis=0) > 1) & (is_sum | (spread > 0))
    return np.array([is_sum, is_mean])[:, telling]
