"""A coded matrix's source, for setting it up again. The caller may have changed it since."""

from collections.abc import Callable

import numpy as np

from codedla._checks import Array
from codedla.drivers.operands.operand import Operand
from codedla.drivers.operands.row_norms import log_norms

_ENTRIES = 2**22
_AGREEMENT = 1e-12


def recall(source: Operand, multiply: Callable[[Array], Array], exact: bool) -> Operand:
    """Return the source if the workers still agree with it, and otherwise the matrix they hold."""
    rows, columns = source.shape
    if source.sparse or not rows * columns:  # a sparse one is the root's own copy
        return source
    if source.file.is_here() if source.file else _agrees(source, multiply, exact):
        return source
    width = max(1, _ENTRIES // max(rows, columns))
    parts = []
    for left in range(0, columns, width):
        identity = np.eye(columns, min(width, columns - left), -left, np.int64 if exact else float)
        parts.append(multiply(identity).astype(np.int64 if exact else source.dtype))
    return Operand.of(np.hstack(parts))


def _agrees(source: Operand, multiply: Callable[[Array], Array], exact: bool) -> bool:
    random = np.random.default_rng(0)
    (rows, columns) = source.shape
    x = random.integers(1, 2**10, (columns, 2)) if exact else random.uniform(1, 2, (columns, 1))
    step = max(1, _ENTRIES // columns)
    with np.errstate(all="ignore"):
        here = np.concatenate([source.values[top : top + step] @ x for top in range(0, rows, step)])
        try:
            there = multiply(x)
        except ValueError:  # an exact product would overflow
            return False
        bound = 0 if exact else _AGREEMENT * np.linalg.norm(x) * np.exp2(log_norms(source))[:, None]
        return bool((np.abs(here - there) <= bound).all())
