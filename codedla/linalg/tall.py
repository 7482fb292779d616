"""`qr`, by randomised Cholesky QR (Balabanov).

The workers multiply A by a sketch's preconditioner, which leaves its columns nearly orthonormal.
The root keeps that product. Forming it afresh for each use would bring new rounding each time,
magnified by the condition number, and Q would not be orthogonal.
"""

from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from codedla._checks import Array
from codedla.linalg import adapters
from codedla.linalg.blocks import EPS
from codedla.linalg.sketches import MOST_COLUMNS, Image

_SOUND = 0.01  # the least eigenvalue of a Gram matrix, relative to the largest, that loses little


def qr(A: Any) -> tuple[LinearOperator, Array]:
    """Factor a tall matrix as ``Q @ R``, in two rounds.

    Q is orthonormal to rounding, whatever the condition and rank of A. It takes as much memory
    on the root as a dense A would, and needs no workers.

    Parameters
    ----------
    A : CodedMatrix, LinearOperator, array or sparse matrix, shape (m, n)
        With n at most m, and at most 4,096. A `CodedMatrix` is quicker with ``adjoint=True``.

    Returns
    -------
    Q : LinearOperator, shape (m, n)
        ``Q @ numpy.eye(n)`` gives its entries.
    R : ndarray, shape (n, n)
        Upper triangular, with no negative entry on its diagonal.

    Examples
    --------
    >>> Q, R = qr([[3, 3], [4, 4], [0, 2]])
    >>> R.round(6), (Q.T @ np.array([3, 4, 1])).round(6)
    (array([[5., 5.],
           [0., 2.]]), array([5., 1.]))
    """
    A = adapters.of(A)
    rows, columns = A.shape
    if not 1 <= columns <= min(rows, MOST_COLUMNS):
        raise ValueError(
            f"qr needs a tall matrix, with from 1 to {MOST_COLUMNS} columns and at least as many "
            f"rows, but A has shape {A.shape}"
        )
    image = Image(A)
    s = np.maximum(image.s, EPS)
    basis = A @ (image.Vh.conj().T / s / image.sizes)
    factor = s[:, None] * image.Vh * image.norms  # A is basis @ factor
    gram = basis.conj().T @ basis
    values = np.linalg.eigvalsh(gram)
    if values[0] > _SOUND * values[-1]:
        upper = scipy.linalg.cholesky(gram)
        turn, R = _with_positive_diagonal(upper @ factor)
        turn = scipy.linalg.solve_triangular(upper, turn)
    else:  # some columns are only rounding, or zero
        basis, upper = np.linalg.qr(basis)
        turn, R = _with_positive_diagonal(upper @ factor)
    return aslinearoperator(basis) @ aslinearoperator(turn), R


def _with_positive_diagonal(square: Array) -> tuple[Array, Array]:
    Q, R = np.linalg.qr(square)
    signs = np.where(R.diagonal().real < 0, -1.0, 1.0)  # LAPACK's diagonal is real
    return Q * signs, np.triu(R * signs[:, None])
