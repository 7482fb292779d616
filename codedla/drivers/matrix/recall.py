"""A coded matrix's source, for setting it up again. The caller may have changed it since."""

from collections.abc import Callable
from typing import Any

import numpy as np

from codedla.drivers.matrix.stored import Stored
from codedla.drivers.operands.operand import Operand


def watch(source: Any, product: Stored) -> Callable[[], bool]:
    """Return what says whether a source is still as it was when ``product`` was made from it."""
    if not isinstance(source, Operand) or source.sparse or not min(source.shape):
        return lambda: True  # these are the root's own copies
    if source.file:
        return source.file.is_here
    same = product.watch(source)
    return lambda: same(source)


def read_back(product: Stored, dtype: np.dtype[Any]) -> Operand:
    """Return the matrix that the workers hold."""
    if not (product.rows and product.columns):
        return Operand(np.empty((product.rows, product.columns), dtype))
    return Operand(product.read_rows(np.arange(product.rows)).astype(dtype, copy=False))
