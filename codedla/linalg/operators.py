"""A matrix as the solvers use it: by blocks of vectors, in double precision."""

from functools import cached_property
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.matrix.operations import Sketch
from codedla.drivers.operands.operand import dense
from codedla.linalg.blocks import PROBES, gaussian, row_norms
from codedla.pools.runtime import Peers

_ROUND_ENTRIES = 2**24  # of a product with columns of the identity
_MOST_GRAM_COLUMNS = 1024
_OBLONG = 16
_LEAST_SQUARE = 1e-200


class Operator:
    """``A @ X`` takes a 2-D X. Subclasses write `_times` and `_adjoint_times`."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]  # of the entries
    peers: Peers | None = None  # the team that holds it, all of whose ranks run the solver

    def _times(self, X: Array) -> Array:
        raise NotImplementedError

    def _adjoint_times(self, X: Array) -> Array:
        raise NotImplementedError

    def __matmul__(self, X: Array) -> Array:
        dtype = np.result_type(self.dtype, X.dtype, np.float64)
        if not (X.size and self.shape[0]):
            return np.zeros((self.shape[0], X.shape[1]), dtype)
        if not np.isfinite(X).all():
            raise overflow()
        return finite(self._times(X.astype(dtype, copy=False))).astype(dtype, copy=False)

    @property
    def H(self) -> "Operator":
        return _Adjoint(self)

    @property
    def single(self) -> bool:
        return self.dtype.char in "fF"

    @cached_property
    def probed(self) -> tuple[Array, Array]:
        """A few fixed random vectors, and their products."""
        probes = gaussian(self.shape[1], PROBES, 0)
        return probes, self @ probes

    @cached_property
    def row_norms(self) -> Array:
        return row_norms(self.probed[1])

    @cached_property
    def diagonal(self) -> Array | None:
        """It is None where the entries cannot be seen."""
        return self._diagonal()

    def _diagonal(self) -> Array | None:
        return None

    def require_adjoint(self) -> None:
        """Refuse before any work, if it is known to have none."""

    def normal(self, X: Array) -> Array:
        """Return ``A^H (A X)``."""
        found = self._normal_at_once(X, False) if X.size and np.isfinite(X).all() else None
        return self.H @ (self @ X) if found is None else finite(found)

    def gradient(self, R: Array) -> Array:
        """Return ``A^H R`` with the least rounding, which least squares magnifies the most."""
        return self.H @ R

    def sketched(self, sketch: Sketch | None) -> Array:
        """Return ``sketch.matrix.T @ A``, or with None the matrix itself."""
        if sketch is not None and (found := self._sketch_at_once(sketch, False)) is not None:
            return finite(found)
        rows, columns = self.shape
        width = max(1, _ROUND_ENTRIES // rows)
        blocks = []
        for left in range(0, columns, width):
            block = self @ np.eye(columns, min(width, columns - left), -left)
            blocks.append(block if sketch is None else sketch.matrix.T @ block)
        return np.hstack(blocks)

    def gram(self) -> Array | None:
        """Return ``A^H A``, if one round gives it in less time than iterating would take."""
        rows, columns = self.shape
        if columns > min(_MOST_GRAM_COLUMNS, rows // _OBLONG):
            return None
        if (found := self._gram_at_once(False)) is None or not np.isfinite(found).all():
            return None
        return found if found.diagonal().real.max() > _LEAST_SQUARE else None

    def _gram_at_once(self, adjoint: bool) -> Array | None:
        return None

    def _normal_at_once(self, X: Array, adjoint: bool) -> Array | None:
        return None

    def _sketch_at_once(self, sketch: Sketch, adjoint: bool) -> Array | None:
        return None

    def block(self, name: str, given: Any, axis: int) -> Array:
        """Return the caller's vector or block, which goes with the rows or with the columns."""
        values = dense(name, given)
        values = values.astype(_checks.floating(name, values.dtype), copy=False)
        length = self.shape[axis]
        if values.ndim not in (1, 2) or len(values) != length:
            raise ValueError(
                f"A has shape {self.shape}, so {name} must have shape ({length},) or "
                f"({length}, v), not {values.shape}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contains NaN or infinity")
        return values


def overflow() -> ValueError:
    return ValueError(
        "the solver overflowed: the matrix is singular, or the solution is too large for "
        "floating point; scale the matrix and the vector, or use least squares if it is singular"
    )


def finite(product: Array) -> Array:
    if not np.isfinite(product).all():
        raise ValueError(
            "a product holds NaN or infinity: the matrix or the preconditioner does, or the "
            "product overflowed"
        )
    return product


class _Adjoint(Operator):
    def __init__(self, A: Operator) -> None:
        self._A = A
        self.shape = A.shape[1], A.shape[0]
        self.dtype = A.dtype

    @property
    def H(self) -> Operator:
        return self._A

    def _times(self, X: Array) -> Array:
        return self._A._adjoint_times(X)

    def _gram_at_once(self, adjoint: bool) -> Array | None:
        return self._A._gram_at_once(True)

    def _normal_at_once(self, X: Array, adjoint: bool) -> Array | None:
        return self._A._normal_at_once(X, True)

    def _sketch_at_once(self, sketch: Sketch, adjoint: bool) -> Array | None:
        return self._A._sketch_at_once(sketch, True)


class Damped(Operator):
    """A above ``damp`` times the identity."""

    def __init__(self, A: Operator, damp: float) -> None:
        self._A = A
        self._damp = damp
        self.shape = sum(A.shape), A.shape[1]
        self.dtype = A.dtype

    @staticmethod
    def system(A: Operator, b: Array, damp: float) -> tuple[Operator, Array]:
        """Return the plain least-squares problem that a damped one is."""
        return (Damped(A, damp), np.pad(b, [(0, A.shape[1]), (0, 0)])) if damp else (A, b)

    def normal(self, X: Array) -> Array:
        return self._A.normal(X) + self._damp * (self._damp * X)

    def gradient(self, R: Array) -> Array:
        rows = self._A.shape[0]
        return self._A.gradient(R[:rows]) + self._damp * R[rows:]

    def _times(self, X: Array) -> Array:
        return np.vstack([self._A @ X, self._damp * X])

    def _adjoint_times(self, X: Array) -> Array:
        rows = self._A.shape[0]
        return self._A.H @ X[:rows] + self._damp * X[rows:]
