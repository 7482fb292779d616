"""`CodedMatrix`: a matrix spread over a pool, as a SciPy linear operator."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from codedla import _checks
from codedla._checks import Array
from codedla.codes import schemes
from codedla.drivers.exact_product import ExactProduct
from codedla.drivers.float_product import DenseProduct, FloatProduct, SparseProduct
from codedla.drivers.operands import Operand
from codedla.drivers.product import Product
from codedla.pools.pool import Pool


class CodedMatrix(LinearOperator):
    """A matrix whose products do not wait for stragglers.

    Each entry of a product is right to 1e-10 (1e-4 if the result is of single precision) times
    the 2-norms of its row and of the vector, whoever answered. A block of vectors takes one round.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    A : array_like, sparse matrix or path, shape (m, n)
        Finite, real or complex. Integers are taken as float64. A path names a .npy file, which is
        mapped and sent in slices, or a sparse .npz or Matrix Market file.
    stragglers : int
        How many workers may never answer.
    code : str
        ``"mds"``, ``"repetition"``, ``"rs"``, ``"polar"``, ``"lt"``, ``"ldpc"``, ``"exact"`` or
        ``"uncoded"``. ``"auto"`` is repetition for a sparse A, and otherwise mds, or rs if
        ``errors`` is given. Only repetition and uncoded keep a matrix sparse.
    pieces : int, optional
        How many pieces each worker holds, its own share and its redundant work together. The
        default suits the length of a round. 1 gives the classic schemes.
    adjoint : bool
        Also code the transpose, for ``.T``, ``.H`` and ``rmatvec``. It doubles the memory.
    errors : int
        How many workers may send wrong replies, beside the stragglers.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.
    progress : callable, optional
        Called during set-up with the fraction that is done.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3, emulate=[0, np.inf, 0]) as pool:  # one never answers
    ...     A = CodedMatrix(pool, [[1, 2], [3, 4]], stragglers=1)
    ...     (A @ [1, 1]).round(9)
    array([3., 7.])
    """

    def __init__(
        self,
        pool: Pool,
        A: Any,
        *,
        stragglers: int = 1,
        code: str = "auto",
        pieces: int | None = None,
        adjoint: bool = False,
        errors: int = 0,
        slow_nodes: int = 0,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        hosts = Pool._checked(pool)._hosts
        if progress is not None:
            _checks.function("progress", progress)
        operand = Operand.of(A)
        if code == "auto":
            code = "repetition" if operand.sparse else "rs" if errors else "mds"
        demand = schemes.check(code, hosts, stragglers, slow_nodes, errors)
        demand = dataclasses.replace(demand, pieces=schemes.check_pieces(pieces))
        copies = operand.sparse and code in ("repetition", "uncoded")
        kind = ExactProduct if code == "exact" else SparseProduct if copies else DenseProduct
        operands = [operand, operand.transposed()] if adjoint else [operand]
        self._products: list[Product] = [kind(pool, each, code, demand) for each in operands]
        super().__init__(np.dtype(np.int64) if code == "exact" else operand.dtype, operand.shape)

        def advance(finished: int, done: float) -> None:
            if progress is not None:
                progress((finished + done) / len(operands))

        try:
            for index, each in enumerate(operands):
                self._products[index].store(each, partial(advance, index))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the workers' memory. A matrix that is no longer referred to frees it too."""
        while self._products:
            self._products.pop().close()

    def __enter__(self) -> "CodedMatrix":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def estimate(self, x: ArrayLike, deadline: float) -> tuple[Array, float]:
        """Return the best guess of ``A @ x`` from what arrives within ``deadline`` seconds.

        With ``code="polar"`` every entry is approximated. With other codes, entries that arrived
        are right and the rest are zero.

        Returns
        -------
        y : ndarray, shape (m,) or (m, v)
        error : float
            An estimate, not a bound, of ``norm(y - A @ x) / norm(A @ x)``. It is 0 if the product
            could be decoded in time, and 1 if nothing arrived.
        """
        product, given = self._product(0), self._checked(x)
        if not isinstance(product, FloatProduct):
            raise ValueError("code='exact' gives no estimates")
        deadline = _checks.amount("deadline", deadline, zero=True)
        y, error = product.estimate(given if given.ndim == 2 else given[:, None], deadline)
        return (y if given.ndim == 2 else y[:, 0]), error

    def dot(self, x: Any) -> Any:
        if isinstance(x, LinearOperator) or np.isscalar(x):
            return super().dot(x)
        x = self._checked(x)
        return self._matmat(x) if x.ndim == 2 else self._matmat(x[:, None])[:, 0]

    def _checked(self, x: Any) -> Array:
        x = _dense(x)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(
                f"cannot multiply a matrix of shape {self.shape} by an array of shape {x.shape}: "
                f"it must be ({self.shape[1]},) or ({self.shape[1]}, v)"
            )
        return x

    def _product(self, index: int) -> Product:
        if not self._products:
            raise ValueError("the matrix is closed")
        if index == len(self._products):
            raise NotImplementedError(
                "this CodedMatrix has no transpose or adjoint; create it with adjoint=True"
            )
        return self._products[index]

    def _matvec(self, x: Array) -> Array:
        return self._matmat(x.reshape(self.shape[1], 1))

    def _matmat(self, X: Any) -> Array:
        return self._product(0).multiply(_block(X))

    def _rmatvec(self, x: Array) -> Array:
        return self._rmatmat(x.reshape(self.shape[0], 1))

    def _rmatmat(self, X: Any) -> Array:
        if self.dtype.kind == "c":
            return self._product(1).multiply(_block(X).conj()).conj()
        return self._product(1).multiply(_block(X))

    def _adjoint(self) -> LinearOperator:
        self._product(1)
        return super()._adjoint()

    def _transpose(self) -> LinearOperator:
        self._product(1)
        return super()._transpose()


def _block(X: Any) -> Array:
    X = _dense(X)
    if X.ndim != 2:  # newer SciPy passes on batches of them
        raise ValueError(f"a block of vectors must have 2 dimensions, not shape {X.shape}")
    return X


def _dense(x: Any) -> Array:
    if type(x) is np.ndarray:
        return x
    return x.toarray() if scipy.sparse.issparse(x) else _checks.array("the vector", x)
