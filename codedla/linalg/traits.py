"""What a few products with random vectors show of a square matrix."""

import numpy as np

from codedla._checks import Array
from codedla.linalg.blocks import PROBES, dots, inner, norms, over
from codedla.linalg.operators import Operator

_PLAINLY = 1e-6  # a matrix that is further from Hermitian is refused by methods that need it
_STRICTLY = 1e-11  # one that is nearer is taken for Hermitian unasked
_UNEVEN = 10  # the estimates of equal rows' norms differ by less
_DOMINANT = 0.2
_CONCENTRATED = 0.02


def hermitian(A: Operator) -> bool:
    """Say whether nothing plainly shows that it is not."""
    return _asymmetry(*A.probed) <= _PLAINLY * (10 if A.single else 1)


def surely_hermitian(A: Operator) -> bool:
    """Look closer, with its rows scaled alike so that huge ones do not hide the rest."""
    tolerance = _PLAINLY if A.single else _STRICTLY
    if _asymmetry(*A.probed) > tolerance:
        return False
    if not uneven(A):
        return True
    weights = over(1.0, np.sqrt(A.row_norms))
    probes = A.probed[0]
    return _asymmetry(probes, weights * (A @ (weights * probes))) <= _PLAINLY


def _asymmetry(probes: Array, images: Array) -> float:
    images = over(images, norms(images).max())
    seen = inner(probes, images)
    return float(np.abs(seen - seen.conj().T).max())


def positive(A: Operator) -> bool:
    """Say whether a Hermitian matrix may be positive definite."""
    return bool((dots(*A.probed) > 0).all())


def uneven(A: Operator) -> bool:
    """Say whether its rows differ much in size."""
    return bool(A.row_norms.max() > _UNEVEN * np.quantile(A.row_norms, 0.05))


def dominant(A: Operator, diagonal: Array) -> bool:
    """Say whether the diagonal is a fair part of every row."""
    return bool((np.abs(diagonal) > _DOMINANT * A.row_norms[:, 0]).all())


def concentrated(A: Operator) -> bool:
    """Say whether a few eigenvalues of a positive matrix outweigh the rest, as a kernel's do."""
    probes, images = A.probed
    images = over(images, norms(images).max())
    effective_rank = dots(probes, images).sum() ** 2 / dots(images, images).sum() / PROBES
    return bool(effective_rank < _CONCENTRATED * len(probes))
