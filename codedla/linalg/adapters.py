"""An `Operator` for each kind of matrix that a caller may give."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.matrix.driver import CodedMatrix
from codedla.drivers.matrix.operations import Sketch
from codedla.drivers.matrix.parts.operators import Side
from codedla.drivers.matrix.stored import Stored
from codedla.drivers.operands import batches
from codedla.linalg.operators import Operator, finite
from codedla.pools.runtime import Peers


def of(A: Any, name: str = "A") -> Operator:
    if isinstance(A, CodedMatrix):
        return _Coded(A)
    if hasattr(A, "matvec"):
        return _Foreign(A, name)
    if callable(A) or isinstance(A, str | os.PathLike):
        raise TypeError(
            f"{name} must be a CodedMatrix, a LinearOperator, an array or a sparse matrix, "
            f"not a {type(A).__name__}"
        )
    return _Entries(A, name)


def _peers(A: Any) -> Peers | None:
    """SciPy keeps the terms of a sum, a product or a transpose in ``args``."""
    if isinstance(A, CodedMatrix):
        return A._runtime.peers
    return next(filter(None, map(_peers, getattr(A, "args", ()))), None)


class _Labelled(Operator):
    _labels: tuple[Any, Any] = None, None  # of a table's rows and columns

    def block(self, name: str, given: Any, axis: int) -> Array:
        batches.check_order(self._labels[axis], given, name)
        return super().block(name, given, axis)


class _Entries(_Labelled):
    def __init__(self, A: Any, name: str) -> None:
        values: Any = A if _checks.sparse(A) else _checks.array(name, A)
        self.dtype = _checks.floating(name, values.dtype)
        if values.ndim != 2:
            raise ValueError(f"{name} must have 2 dimensions, but has shape {values.shape}")
        values = values.astype(np.promote_types(self.dtype, np.float64), copy=False)
        self._values = values.tocsr() if _checks.sparse(values) else values
        self._labels = batches.index(A, 0), batches.index(A, 1)
        self.shape = values.shape

    def _times(self, X: Array) -> Array:
        return self._values @ X

    def _adjoint_times(self, X: Array) -> Array:
        return (self._values.T @ X.conj()).conj()

    def _diagonal(self) -> Array:
        return self._values.diagonal()

    def _sketch_at_once(self, sketch: Sketch, adjoint: bool) -> Array:
        if adjoint:
            return sketch.on(self._values).conj().T
        return sketch.on(self._values.T).T


class _Foreign(Operator):
    """The caller's code gets copies, and 1-D vectors unless it has products of blocks."""

    def __init__(self, A: Any, name: str) -> None:
        self._given = A
        self.peers = _peers(A)
        self._A = aslinearoperator(A)
        self.shape = int(A.shape[0]), int(A.shape[1])
        self.dtype = _checks.floating(name, self._A.dtype)
        self._forward = Side(self._A.matvec, self._A.matmat, self.dtype)
        self._backward = Side(self._A.rmatvec, self._A.rmatmat, self.dtype)

    def _times(self, X: Array) -> Array:
        return self._forward @ X

    def _adjoint_times(self, X: Array) -> Array:
        try:
            return self._backward @ X
        except NotImplementedError as error:
            raise NotImplementedError(
                "this needs products with the adjoint; give the operator an rmatvec, or create "
                "the CodedMatrix in it with adjoint=True"
            ) from error

    def _diagonal(self) -> Array | None:
        return np.asarray(self._given.diagonal()) if hasattr(self._given, "diagonal") else None


class _Coded(_Labelled):
    """Its second product, where it has one, is the transpose's."""

    def __init__(self, A: CodedMatrix) -> None:
        if A.dtype.kind == "i":
            raise ValueError("code='exact' is for integer products, and the solvers need real ones")
        self._A = A
        self._labels = A._indexes
        self.peers = _peers(A)
        self.shape = A.shape
        self.dtype = A.dtype

    def _times(self, X: Array) -> Array:
        return self._A._matmat(X)

    def _adjoint_times(self, X: Array) -> Array:
        return self._A._rmatmat(X)

    def gradient(self, R: Array) -> Array:
        self._A._runtime.declare("a solver's product", R)
        found = self._of_transpose(lambda product: product.multiply_carefully(R.conj()))
        return super().gradient(R) if found is None else finite(found.conj())

    def require_adjoint(self) -> None:
        self._A.adjoint()

    def _diagonal(self) -> Array | None:
        try:
            return self._A.diagonal()
        except TypeError:  # its parts are operators
            return None

    def _gram_at_once(self, adjoint: bool) -> Array | None:
        if not adjoint:
            return self._A._ask(0, lambda product: product.gram())
        found = self._of_transpose(lambda product: product.gram())
        return None if found is None else found.conj()

    def _normal_at_once(self, X: Array, adjoint: bool) -> Array | None:
        self._A._runtime.declare("a solver's product", X)
        if not adjoint:
            return self._A._ask(0, lambda product: product.normal(X))
        found = self._of_transpose(lambda product: product.normal(X.conj()))
        return None if found is None else found.conj()

    def _sketch_at_once(self, sketch: Sketch, adjoint: bool) -> Array | None:
        if adjoint:
            found = self._A._ask(0, lambda product: product.sketch(sketch))
            return None if found is None else found.conj().T
        found = self._of_transpose(lambda product: product.sketch(sketch))
        return None if found is None else found.T

    def _of_transpose(self, question: Callable[[Stored], Array | None]) -> Array | None:
        if self.shape[0] == self.shape[1]:  # a Hermitian matrix's second product is its own
            return None
        try:
            self.require_adjoint()
        except NotImplementedError:
            return None
        return self._A._ask(1, question)
