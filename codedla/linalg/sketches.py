"""A small random image of a tall matrix, which has nearly its singular values and vectors.

With P = V / s from the image's decomposition, the columns of ``A @ P`` are nearly orthonormal,
however ill-conditioned A is. This is LSRN's preconditioner (Meng, Saunders and Mahoney). Where
the workers can form ``A^H A`` and rounding leaves it positive definite, it gives a better one.
"""

import math

import numpy as np
import scipy.linalg

from codedla._checks import Array
from codedla.drivers.matrix.operations import Sketch
from codedla.linalg.blocks import EPS, inner, norms
from codedla.linalg.operators import Operator

MOST_COLUMNS = 4096
_LEAST_HEIGHT, _MOST_HEIGHT = 4, 64  # times the columns
_LEAST_ROWS = 256
_MOST_ENTRIES = 2**24
_BALANCE = 8  # a sketch of so many times m / n rows is factored in a few products' time
_NEGLIGIBLE = 1e-13  # a singular value, relative to the largest, once the columns have one size
_RESOLVED = 1e-13  # likewise, the least square of one that a Gram matrix shows well enough
_LEAST_SQUARE = 1e-280


def _draw(rows: int, columns: int) -> Sketch | None:
    """Return None where the matrix is hardly larger than a sketch would be."""
    wanted = min(_BALANCE * rows // columns, _MOST_HEIGHT * columns, _MOST_ENTRIES // columns)
    height = max(wanted, _LEAST_HEIGHT * columns, _LEAST_ROWS)
    return Sketch((rows, height), 0) if 2 * height < rows else None


class Image:
    """The sketch of A above ``damp`` times the identity, as ``U @ diag(s) @ Vh @ diag(sizes)``.

    ``sizes`` are its columns' ``norms``, as a column, with 1 for 0. If b is given, ``projected``
    is U^H times the sketch of b.
    """

    s: Array
    Vh: Array
    norms: Array
    sizes: Array
    projected: Array

    def __init__(self, A: Operator, damp: float = 0.0, b: Array | None = None) -> None:
        if not self._from_gram(A, damp, b):
            self._from_sketch(A, damp, b)
        self.rank = int((self.s > _NEGLIGIBLE * self.s[0]).sum())

    def _from_gram(self, A: Operator, damp: float, b: Array | None) -> bool:
        if (gram := A.gram()) is None or math.isinf(damp * damp):
            return False
        gram = gram + damp * damp * np.eye(len(gram))
        if gram.diagonal().real.min() < _LEAST_SQUARE:
            return False
        self.norms = np.sqrt(gram.diagonal().real)
        self.sizes = self.norms[:, None]
        squares, V = np.linalg.eigh(gram / self.sizes / self.norms)
        if squares[0] < _RESOLVED * squares[-1]:
            return False
        self.s, self.Vh = np.sqrt(squares[::-1]), V[:, ::-1].conj().T
        if b is not None:
            self.projected = self.Vh @ (A.H @ b / self.sizes) / self.s[:, None]
        return True

    def _from_sketch(self, A: Operator, damp: float, b: Array | None) -> None:
        rows, columns = A.shape
        sketch = _draw(rows, columns)
        image = A.sketched(sketch)
        b = np.zeros((rows, 0)) if b is None else b
        b = b if sketch is None else sketch.matrix.T @ b
        if damp:
            image = np.vstack([image, damp * np.eye(columns)])
            b = np.pad(b, [(0, columns), (0, 0)])
        self.norms = norms(image)
        self.sizes = np.where(self.norms > 0, self.norms, 1.0)[:, None]
        both = np.hstack([image / self.sizes.T, b])
        triangle = scipy.linalg.qr(both, mode="raw", overwrite_a=True, check_finite=False)[1]
        U, self.s, self.Vh = np.linalg.svd(triangle[:columns, :columns])
        self.projected = inner(U, triangle[:columns, columns:])

    @property
    def condition(self) -> float:
        return float(self.s[0] / self.s[self.rank - 1]) if self.rank else 1.0

    def preconditioner(self) -> Array:
        """Return P, of ``rank`` columns that are orthogonal to what the matrix maps to zero."""
        V = self.Vh.conj().T
        P = V[:, : self.rank] / self.s[: self.rank] / self.sizes
        null = V[:, self.rank :]
        # Undoing the scaling would magnify the rounding in the rows of small columns.
        rounding = min(10 * EPS * self.condition, 1e-8)
        null = np.where(norms(null.T)[:, None] > rounding, null, 0.0)
        null = np.linalg.qr(null / self.sizes)[0]
        return P - null @ inner(null, P)
