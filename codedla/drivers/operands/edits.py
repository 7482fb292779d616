"""Users' new rows for a matrix: checked, and put in the order of the rows that they become."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.operands import batches, row_norms
from codedla.drivers.operands.operand import Operand


@dataclass(frozen=True)
class Edit:
    index: Array  # rising and distinct: rows of the matrix, or else the next so many
    rows: Operand  # finite, and of the matrix's dtype
    logs: Array  # of their norms

    @classmethod
    def replacing(cls, index: Any, rows: Any, matrix: Any, labels: Any) -> "Edit":
        """As ``matrix[index] = rows`` would: one row may serve for all, and the last one counts."""
        numbers = _row_numbers(index, matrix.shape[0])
        given, logs = _checked(rows, matrix, labels)
        if len(logs) not in (1, len(numbers)):
            raise ValueError(f"the index names {len(numbers)} rows, but rows has {len(logs)}")
        distinct, from_last = np.unique(numbers[::-1], return_index=True)
        chosen = np.minimum(len(numbers) - 1 - from_last, len(logs) - 1)
        if np.array_equal(chosen, np.arange(len(logs))):
            return cls(distinct, given, logs)
        return cls(distinct, Operand(given.values[chosen]), logs[chosen])

    @classmethod
    def appending(cls, rows: Any, matrix: Any, labels: Any) -> "Edit":
        given, logs = _checked(rows, matrix, labels)
        return cls(matrix.shape[0] + np.arange(len(logs)), given, logs)

    def applied_to(self, A: Operand) -> Operand:
        """Return an edited copy, which is sparse if A is."""
        height, dtype = max(A.shape[0], self.index[-1] + 1), self.rows.values.dtype
        if A.sparse:
            import scipy.sparse

            order = np.arange(height)
            order[self.index] = A.shape[0] + np.arange(len(self.index))
            both = [cast("A", A.values, dtype), scipy.sparse.csr_array(self.rows.values)]
            return Operand(scipy.sparse.csr_array(scipy.sparse.vstack(both, "csr"))[order])
        values = np.empty((height, A.shape[1]), dtype)
        values[: A.shape[0]] = cast("A", A.values, dtype)
        values[self.index] = self.rows.tile(slice(None), slice(None))
        return Operand(values)


def cast(name: str, values: Any, dtype: np.dtype[Any]) -> Any:
    """Round to a matrix's dtype, but drop no imaginary part or fraction."""
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        kind = "integers" if dtype.kind == "i" else "real numbers"
        raise TypeError(f"{name} has dtype {values.dtype}, but the matrix holds {kind} ({dtype})")
    unsigned = dtype.kind == "i" and values.dtype.kind == "u" and values.size
    if unsigned and int(values.max()) > np.iinfo(dtype).max:
        raise ValueError(f"{name} holds {values.max()}, which is too large for {dtype}")
    with np.errstate(over="ignore"):  # which is then refused as an infinity
        return values.astype(dtype, copy=False)


def _checked(rows: Any, matrix: Any, labels: Any) -> tuple[Operand, Array]:
    if labels is not None:
        batches.check_order(labels, getattr(rows, "T", None), "its new rows")
    values = rows if _checks.sparse(rows) else Operand.read("rows", rows)
    columns = matrix.shape[1]
    if values.ndim not in (1, 2) or values.shape[-1] != columns:
        raise ValueError(
            f"rows has shape {values.shape}, but for a matrix of shape {matrix.shape} "
            f"it must be ({columns},) or (count, {columns})"
        )
    given = Operand.of(values.reshape(1, columns) if values.ndim == 1 else values, "rows")
    given = Operand(cast("rows", given.values, matrix.dtype))
    logs = row_norms.log_norms(given)
    row_norms.exponents(logs, f"rows, as {matrix.dtype},")
    return given, logs


def _row_numbers(index: Any, count: int) -> Array:
    """Return the rows that NumPy would take, in work that follows their number."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    if isinstance(index, tuple):
        raise TypeError("index is a tuple, which NumPy takes for a row and a column; give a list")
    given = _checks.array("index", index)
    if given.ndim > 1:
        raise IndexError(f"index must have one dimension at most, not shape {given.shape}")
    if given.dtype.kind == "b":
        if given.shape != (count,):
            raise IndexError(f"the mask has shape {given.shape}, but the matrix has {count} rows")
        return np.flatnonzero(given)
    if given.size and given.dtype.kind not in "iu":
        raise IndexError(f"index must be integers, a slice or a mask, not of dtype {given.dtype}")
    for extreme in (given.min(), given.max()) if given.size else ():
        if not -count <= int(extreme) < count:
            raise IndexError(f"index {extreme} is out of range for a matrix with {count} rows")
    return given.astype(np.int64).ravel() % max(1, count)
