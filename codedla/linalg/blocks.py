"""Arithmetic on blocks of column vectors, on the root."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.linalg

from codedla._checks import Array

Preconditioner: TypeAlias = Callable[[Array], Array]

PROBES = 8  # random vectors, by whose products a matrix is sized up
EPS = float(np.finfo(np.float64).eps)
_SAFE = 1e-140, 1e140  # norms whose squares neither overflow nor lose digits
# These are squares of singular values, in a block whose columns have norm 1.
_RESOLVED = 1e-14  # a Gram matrix shows nothing smaller
_NEGLIGIBLE = 1e-13  # after the first pass, which has magnified the small ones by 1 / _RESOLVED
_SOUND = 1e-3  # one pass leaves such a block orthonormal
_OUTSIDE = 1e-2  # with less of it outside a basis, a direction was only rounding
_NOT_DEFINITE = "cg and minres need a positive definite M, and this is not one"


class Orthonormal(NamedTuple):
    """A block as ``q @ factor``, where q may be narrower and ``q^H M q`` is the identity."""

    q: Array
    mq: Array
    factor: Array


def dots(X: Array, Y: Array) -> Array:
    """Return the real parts of the inner products of matching columns."""
    return np.einsum("ij,ij->j", X.conj(), Y).real


def inner(X: Array, Y: Array) -> Array:
    """Return ``X^H Y``, with no copy of X."""
    return (Y.conj().T @ X).conj().T


def norms(X: Array) -> Array:
    """Return the columns' 2-norms, however large or small."""
    if X.shape[1] == 1 and X.size:  # BLAS scales as it goes, and is quicker for one
        return np.array([scipy.linalg.norm(X[:, 0], check_finite=False)])
    with np.errstate(over="ignore", invalid="ignore"):
        found = np.sqrt(dots(X, X))
        if len(unsafe := np.flatnonzero(~((found > _SAFE[0]) & (found < _SAFE[1])))):
            found[unsafe] = np.hypot.reduce(np.abs(X[:, unsafe]), axis=0, initial=0.0)
    return found


def over(values: Any, sizes: Array) -> Array:
    """Divide, and give zero where a size is too small to divide by."""
    usable = sizes > 1e-300
    return np.where(usable, values / np.where(usable, sizes, 1.0), 0.0)


def unit(X: Array) -> tuple[Array, Array]:
    """Return the columns' lengths and directions."""
    lengths = norms(X)
    return lengths, X / np.where(lengths > 0, lengths, 1.0)


def row_norms(images: Array) -> Array:
    """Estimate a matrix's, as a column, from its products with Gaussian vectors."""
    return norms(images.T)[:, None] / np.sqrt(images.shape[1])


def gaussian(rows: int, columns: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal((rows, columns))


def orthonormal(X: Array, M: Preconditioner | None = None) -> Orthonormal:
    """Orthonormalise by Gram matrices, and drop directions that are only rounding.

    This is SVQB (Stathopoulos and Wu). Unlike Householder's method, it takes any inner product.
    """
    if X.shape[1] > len(X):
        X, wide = np.linalg.qr(X)
        found = orthonormal(X, M)
        return found._replace(factor=found.factor @ wide)
    lengths, q = unit(X)
    if len(lengths) == 1 and lengths[0] > 0:  # the commonest case, made quick
        return _normalised(q, lengths[0], M)
    if not lengths.all():
        q = q[:, lengths != 0]
    factor = np.diag(lengths)[lengths != 0]
    first = True
    while q.shape[1]:
        mq = q if M is None else M(q)
        gram = inner(q, mq)
        sizes = np.sqrt(np.abs(gram.diagonal())) if first else np.ones(len(gram))
        values, vectors = np.linalg.eigh(over(gram, np.outer(sizes, sizes)))
        if values[0] < -_SOUND or not sizes.all():
            raise ValueError(_NOT_DEFINITE)
        sound = values[0] > _SOUND
        values = np.maximum(values, _RESOLVED) if first else values
        kept = values > (0 if first else _NEGLIGIBLE)
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        change = vectors / roots / sizes[:, None]
        factor = ((vectors * roots).conj().T * sizes) @ factor
        q = q @ change
        if sound:
            return Orthonormal(q, q if M is None else mq @ change, factor)
        first = False
    return Orthonormal(q, q, factor)


def _normalised(direction: Array, length: float, M: Preconditioner | None) -> Orthonormal:
    if M is None:
        return Orthonormal(direction, direction, np.array([[length]]))
    image = M(direction)
    if (square := np.vdot(direction, image).real) <= 0:
        raise ValueError(_NOT_DEFINITE)
    size = np.sqrt(square)
    return Orthonormal(direction / size, image / size, np.array([[length * size]]))


def beyond(basis: Array, X: Array) -> tuple[Array, Array]:
    """Return orthonormal Q outside an orthonormal basis, and C with ``X = [basis, Q] @ C``."""
    within = inner(basis, X)
    q, _, factor = orthonormal(X - basis @ within)
    again = inner(basis, q)
    q = q - basis @ again
    values, vectors = np.linalg.eigh(inner(q, q))
    kept = values > _OUTSIDE
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    outside = (vectors * roots).conj().T @ factor
    return q @ (vectors / roots), np.vstack([within + again @ factor, outside])


class Growing:
    """Room for a block that gains columns. The blocks that it has returned never change."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._last: Array | None = None
        self._room = np.empty((0, 0))

    def joined(self, old: Array, new: Array) -> Array:
        start, stop = old.shape[1], old.shape[1] + new.shape[1]
        if old is not self._last or stop > self._room.shape[1]:
            shape = len(new), max(self.most, stop)
            self._room = np.empty(shape, np.result_type(old, new), order="F")
            self._room[:, :start] = old
        self._room[:, start:stop] = new
        self._last = self._room[:, :stop]
        return self._last
