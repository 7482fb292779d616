"""A user's matrix-free part, as a worker applies it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy

_SUMS = 4  # in a response


class Side:
    """One direction of an operator. Users' code may write to its input, and reuse its result."""

    def __init__(
        self, one: Callable[[Array], Any], many: Callable[[Array], Any], dtype: np.dtype[Any]
    ) -> None:
        self._one, self._many, self._dtype = one, many, dtype
        self._takes_blocks: bool | None = None

    def __matmul__(self, X: Array) -> Array:
        if X.dtype.kind == "c" and self._dtype.kind != "c":  # a real one might drop half of it
            return self @ X.real + 1j * (self @ X.imag)
        Y = self._by_column(X) if X.shape[1] == 1 or not self._takes_blocks else None
        if X.shape[1] > 1 and self._takes_blocks is None:
            assert Y is not None
            self._takes_blocks = self._agrees(X, Y)
        return self._cast(self._many(X.copy()), X) if Y is None else Y

    def _by_column(self, X: Array) -> Array:
        return np.column_stack([self._cast(self._one(x.copy()), X) for x in X.T])

    def _agrees(self, X: Array, Y: Array) -> bool:
        """SciPy's own `matmat` gives `matvec` columns of shape (n, 1), which many cannot take."""
        try:
            found = self._cast(self._many(X.copy()), X)
        except Exception:
            return False
        return found.shape == Y.shape and bool(Y.any()) and HeldOperator.alike(found, Y, Y.dtype)

    def _cast(self, result: Any, X: Array) -> Array:
        if np.iscomplexobj(result) and X.dtype.kind != "c":
            raise TypeError(f"an operator of dtype {self._dtype} returned complex numbers")
        return np.array(result, X.dtype)


class _Transpose(NamedTuple):
    adjoint: Side

    def __matmul__(self, Y: Array) -> Array:
        return (self.adjoint @ Y.conj()).conj()


class HeldOperator:
    """It has `@` and, if the user's has an adjoint, `T`: for blocks of at least its own dtype."""

    def __init__(self, given: Any, name: str) -> None:
        from scipy.sparse.linalg import aslinearoperator

        operator = aslinearoperator(given)
        self._name = name
        self.shape = int(operator.shape[0]), int(operator.shape[1])
        self.dtype = _checks.floating("it", operator.dtype)
        self._forward = Side(operator.matvec, operator.matmat, self.dtype)
        self.T = _Transpose(Side(operator.rmatvec, operator.rmatmat, self.dtype))
        self.response = self._response()
        self.has_adjoint = True
        try:
            self.T @ np.ones((self.shape[0], 1), self.dtype)
        except NotImplementedError:
            self.has_adjoint = False

    def __matmul__(self, X: Array) -> Array:
        return self._forward @ X

    def _response(self) -> Array:
        """Return the largest entry of its product with a fixed vector, and a few random sums."""
        random = np.random.default_rng(0)
        x = random.uniform(-1, 1, (self.shape[1], 1)).astype(self.dtype)
        y = (self @ x)[:, 0].astype(np.promote_types(self.dtype, np.float64))
        sums = [random.uniform(-1, 1, len(y)) @ y for _ in range(_SUMS)]
        return np.array([np.abs(y).max(initial=0), *sums])

    def check_unchanged(self) -> None:
        if not self.alike(self.response, self._response(), self.dtype):
            raise ValueError(
                f"the operator of {self._name} no longer gives the same products. If load "
                "overwrites the data of the parts that it gave before, give each a copy"
            )

    @staticmethod
    def alike(one: Array, other: Array, dtype: np.dtype[Any]) -> bool:
        return bool(np.abs(one - other).max() <= accuracy.promise(dtype) * np.abs(one).max())
