"""A coded matrix's source, for setting it up again. The caller may have changed it since."""

from collections.abc import Callable

import numpy as np

from codedla._checks import Array
from codedla.drivers.operands.operand import Operand

_ENTRIES = 2**22


def stamp(source: Operand) -> object:
    """Return a value that differs once the source has changed."""
    if source.sparse or not min(source.shape):  # a sparse one is the root's own copy
        return None
    if source.file:
        return source.file.is_here() or object()
    return source.checksum()


def read_back(source: Operand, multiply: Callable[[Array], Array], exact: bool) -> Operand:
    """Return the matrix that the workers hold."""
    rows, columns = source.shape
    width = max(1, _ENTRIES // max(rows, columns))
    parts = []
    for left in range(0, columns, width):
        identity = np.eye(columns, min(width, columns - left), -left, np.int64 if exact else float)
        parts.append(multiply(identity).astype(np.int64 if exact else source.dtype))
    return Operand.of(np.hstack(parts))
