"""Approximate inverses of a square matrix, which the root applies."""

import numpy as np

from codedla._checks import Array
from codedla.linalg import traits
from codedla.linalg.blocks import EPS, Preconditioner, gaussian, inner, orthonormal
from codedla.linalg.operators import Operator

_MOST_RANK = 256
_MOST_ENTRIES = 2**25
_LEAST_RANK = 8
_NEGATIVE = -1e-6  # an eigenvalue below this, relative to the largest, is not rounding


class NotDefinite(ValueError):
    """A method that needs a positive definite matrix has found that it has none."""


def jacobi(diagonal: Array | None, definite: bool) -> Preconditioner:
    """Divide by the diagonal; or by its absolute values, for a method that needs a definite M."""
    if diagonal is None:
        raise ValueError(
            "the jacobi preconditioner needs the matrix's diagonal, which an operator does not "
            "show; give M=scipy.sparse.diags(1 / diagonal)"
        )
    if not diagonal.all():
        raise ValueError(
            f"the jacobi preconditioner divides by the diagonal, whose entry "
            f"{np.argmin(diagonal != 0)} (counting from 0) is zero; do without it"
        )
    divisors = (np.abs(diagonal) if definite else diagonal)[:, None]
    return lambda X: X / divisors


def nystrom(A: Operator) -> Preconditioner:
    """Bring the largest eigenvalues of a positive definite matrix down to the next, in one round.

    This is the randomised Nystrom preconditioner of Frangella, Tropp and Udell.
    """
    if not traits.hermitian(A):
        raise ValueError(
            "the nystrom preconditioner needs a symmetric or Hermitian matrix, and this is not one"
        )
    size = A.shape[0]
    rank = max(_LEAST_RANK, min(_MOST_RANK, _MOST_ENTRIES // size))
    probes = orthonormal(gaussian(size, min(rank, -(-size // 2)), 1)).q
    images = A @ probes
    images = images / (np.abs(images).max() or 1.0)
    core, turn = np.linalg.eigh(inner(probes, images))
    if core[0] <= _NEGATIVE * core[-1] or core[-1] <= 0:
        raise NotDefinite(
            "the nystrom preconditioner needs a positive definite matrix, and this is not one"
        )
    kept = core > size**0.5 * EPS * core[-1]
    basis, _, factor = orthonormal(images @ (turn[:, kept] / np.sqrt(core[kept])))
    turn, roots, _ = np.linalg.svd(factor, full_matrices=False)
    vectors = basis @ turn
    shrinking = 1 - (roots[-1] / roots[:, None]) ** 2
    shrinking = np.minimum(shrinking, 1 - 1e4 * EPS)  # so that rounding leaves it definite
    return lambda X: X - vectors @ (shrinking * inner(vectors, X))
