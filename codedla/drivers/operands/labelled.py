"""Linear operators that remember the labels of the matrix that they were made from."""

from typing import Any

from scipy.sparse.linalg import LinearOperator

from codedla import _dlpack
from codedla.drivers.operands.batches import check_order


class Labelled(LinearOperator):
    """An operator that checks a vector's labels, before SciPy's methods drop them."""

    _indexes: tuple[Any, Any] = (None, None)  # of its rows and its columns

    def dot(self, x: Any) -> Any:
        return super().dot(self._factor(1, x))

    def matvec(self, x: Any) -> Any:
        return super().matvec(self._factor(1, x))

    def matmat(self, X: Any) -> Any:
        return super().matmat(self._factor(1, X))

    def rmatvec(self, x: Any) -> Any:
        return super().rmatvec(self._factor(0, x))

    def rmatmat(self, X: Any) -> Any:
        return super().rmatmat(self._factor(0, X))

    def __rmatmul__(self, x: Any) -> Any:
        return super().__rmatmul__(_dlpack.unwrapped("the vector", x))

    def _factor(self, axis: int, x: Any) -> Any:
        """Return what is multiplied along this axis, in a form that SciPy can read."""
        check_order(self._indexes[axis], x, stacklevel=3)
        return _dlpack.unwrapped("the vector", x)

    def _adjoint(self) -> LinearOperator:
        return self._flipped(super()._adjoint())

    def _transpose(self) -> LinearOperator:
        return self._flipped(super()._transpose())

    def _flipped(self, operator: LinearOperator) -> LinearOperator:
        if all(index is None for index in self._indexes):
            return operator
        return _Relabelled(operator, self._indexes[::-1])


class _Relabelled(Labelled):
    def __init__(self, operator: LinearOperator, indexes: tuple[Any, Any]) -> None:
        super().__init__(operator.dtype, operator.shape)
        self._operator, self._indexes = operator, indexes

    def _matmat(self, X: Any) -> Any:
        return self._operator.matmat(X)

    def _rmatvec(self, x: Any) -> Any:
        return self._operator.rmatvec(x)

    def _rmatmat(self, X: Any) -> Any:
        return self._operator.rmatmat(X)
