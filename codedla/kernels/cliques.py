"""Grouping the rows that workers lack, so that one XOR serves each group."""

import numpy as np

from codedla._checks import Array
from codedla.kernels import _core

MOST_WORKERS = 64


def cover(wishes: list[Array], cached_by: Array) -> tuple[Array, Array]:
    """Return all wished-for rows, clique after clique, and the cliques' sizes.

    ``wishes[w]`` lists worker w's rows, and bit w of ``cached_by[row]`` says whether w caches one.
    In a clique, each row is for another worker, and all those others cache it.
    """
    if not 0 < len(wishes) <= MOST_WORKERS:
        raise ValueError(f"a cover takes 1 to {MOST_WORKERS} workers, not {len(wishes)}")
    rows = np.concatenate(wishes, dtype=np.int64)
    order, sizes = np.empty_like(rows), np.empty(len(rows), np.uint8)
    if len(rows):
        start = np.cumsum([0, *map(len, wishes)], dtype=np.int64)
        sizes = sizes[: _core.clique_cover(start, cached_by[rows], rows, order, sizes)]
    return order, sizes
