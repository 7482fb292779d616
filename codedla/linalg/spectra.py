"""`svd` and `eigh`. Lanczos proposes vectors, and their true residuals decide.

Singular vectors come from ``A^H A``, which hides small values behind the rounding of large ones.
So where some fail, those before them are locked, and Lanczos runs again without them.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from codedla import _checks
from codedla._checks import Array
from codedla.linalg import adapters, traits
from codedla.linalg.blocks import inner, norms, over
from codedla.linalg.control import Control
from codedla.linalg.lanczos import Lanczos
from codedla.linalg.operators import Operator
from codedla.linalg.saving import saving
from codedla.linalg.solution import NotConverged

_ROUNDING = 1e-12  # a residual that is always accepted, relative to the matrix's norm


class _Pairs(NamedTuple):
    answer: tuple[Array, ...]
    values: Array
    vectors: Array
    residuals: Array
    norm: float  # of the matrix, roughly


class Spectrum(NamedTuple):
    answer: tuple[Array, ...]
    iterations: int
    relative: float  # the worst residual
    converged: bool
    stalled: bool

    def checked(self, name: str) -> Any:
        if self.converged:
            return self.answer
        ending = "stalled after" if self.stalled else "did not converge in"
        remedy = "Rounding allows no less: raise rtol" if self.stalled else "Raise maxiter or rtol"
        raise NotConverged(
            f"{name} {ending} {self.iterations} iterations, with relative residual "
            f"{self.relative:.2g}. {remedy}.",
            self.answer,
        )


def svd(
    A: Any,
    k: int,
    *,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
) -> tuple[Array, Array, Array]:
    """Return the k largest singular values and their vectors, the largest first.

    Parameters
    ----------
    A : CodedMatrix, LinearOperator, array or sparse matrix, shape (m, n)
        A `CodedMatrix` needs ``adjoint=True``.
    k : int
        From 1 to min(m, n).
    rtol : float
        Each triplet's residual is at most rtol times its value, or 1e-12 times the largest.
    maxiter, checkpoint, checkpoint_every
        As for `solve`.

    Returns
    -------
    U : ndarray, shape (m, k)
    s : ndarray, shape (k,)
    Vh : ndarray, shape (k, n)

    Raises
    ------
    NotConverged
        Its ``solution`` is ``(U, s, Vh)`` so far.

    Examples
    --------
    >>> U, s, Vh = svd([[3, 0], [0, -4], [0, 0]], 2)
    >>> s.round(6)
    array([4., 3.])
    """
    control = Control.checked(rtol, maxiter)
    A = adapters.of(A)
    k = check_count(k, A.shape)
    with saving(checkpoint, checkpoint_every, A, control, call="svd", k=k):
        return singular(A, k, control).checked("svd")


def eigh(
    A: Any,
    k: int,
    *,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
) -> tuple[Array, Array]:
    """Return the k largest eigenvalues of a Hermitian matrix and their vectors, the largest first.

    Largest means furthest to the right, so ``eigh(-A, k)`` gives the smallest, negated.

    Parameters
    ----------
    A : CodedMatrix, LinearOperator, array or sparse matrix, shape (n, n)
    k : int
        From 1 to n.
    rtol : float
        ``norm(A @ v - w * v)`` is at most ``rtol * abs(w)``, or 1e-12 times the norm of A.
    maxiter, checkpoint, checkpoint_every
        As for `solve`.

    Returns
    -------
    w : ndarray, shape (k,)
    V : ndarray, shape (n, k)

    Raises
    ------
    NotConverged
        Its ``solution`` is ``(w, V)`` so far.

    Examples
    --------
    >>> w, V = eigh([[2, 1], [1, 2]], 1)
    >>> w.round(6)
    array([3.])
    """
    control = Control.checked(rtol, maxiter)
    A = adapters.of(A)
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"eigh needs a square matrix, but A has shape {A.shape}; use svd")
    k = check_count(k, A.shape)
    if not traits.hermitian(A):
        raise ValueError("eigh needs a symmetric or Hermitian matrix, and this is not one; use svd")
    with saving(checkpoint, checkpoint_every, A, control, call="eigh", k=k):
        return _largest(A, k, partial(_eigenpairs, A), control).checked("eigh")


def check_count(k: int, shape: tuple[int, ...]) -> int:
    if not 1 <= (k := _checks.integer("k", k, 1)) <= min(shape):
        raise ValueError(f"k must be at most {min(shape)} for a matrix of shape {shape}, not {k}")
    return k


def singular(A: Operator, k: int, control: Control) -> Spectrum:
    A.require_adjoint()
    if A.shape[0] >= A.shape[1]:
        gram = A.gram() if control.state is None else None
        proposal = None if gram is None else _leading_vectors(gram, k)
        return _largest(_Gram(A), k, partial(_triplets, A), control, proposal)
    found = singular(A.H, k, control)
    U, s, Vh = found.answer
    return found._replace(answer=(Vh.conj().T, s, U.conj().T))


def _leading_vectors(gram: Array, k: int) -> Array:
    return scipy.linalg.eigh(-gram, subset_by_index=[0, k - 1])[1]


class _Gram(Operator):
    """``A^H A``, scaled so that the squares neither overflow nor vanish."""

    def __init__(self, A: Operator) -> None:
        self._A = A
        self.shape = A.shape[1], A.shape[1]
        self.dtype = A.dtype

    def _times(self, X: Array) -> Array:
        scale = _norm(self._A) or 1.0
        return self._A.normal(X / scale) / scale


def _norm(A: Operator) -> float:
    """Return a lower bound on the 2-norm."""
    probes, images = A.probed
    return float((norms(images) / norms(probes)).max())


def _triplets(A: Operator, vectors: Array) -> _Pairs:
    U, s, turn = np.linalg.svd(A @ vectors, full_matrices=False)
    V = vectors @ turn.conj().T
    return _Pairs((U, s, V.conj().T), s, V, norms(A.H @ U - V * s), s[0])


def _eigenpairs(A: Operator, vectors: Array) -> _Pairs:
    images = A @ vectors
    w, turn = np.linalg.eigh(-inner(vectors, images))
    w, V = -w, vectors @ turn
    return _Pairs((w, V), w, V, norms(images @ turn - V * w), max(_norm(A), np.abs(w).max()))


def _largest(
    H: Operator,
    k: int,
    test: Callable[[Array], _Pairs],
    control: Control,
    proposal: Array | None = None,
) -> Spectrum:
    """A ``proposal`` of k vectors is tested before any iteration."""
    assert control.rtol is not None
    lanczos, none = Lanczos(H, k), np.zeros((H.shape[0], 0), H.dtype)
    state = control.state or lanczos.start(none if proposal is None else proposal, none)
    estimate = np.inf if proposal is None else 0.0
    state = {"iterations": 0, "estimate": estimate, "before": np.inf} | state
    while True:
        control.see(state)
        spent = control.spent(H.shape[0]) and state["projected"].size > 0
        if not (spent or state["estimate"] <= control.rtol / 2):
            state = state | lanczos.step(state) | {"iterations": state["iterations"] + 1}
            continue
        pairs = test(lanczos.vectors(state))
        sizes = np.abs(pairs.values)
        failed = pairs.residuals > np.maximum(control.rtol * sizes, _ROUNDING * pairs.norm)
        relative = over(pairs.residuals, np.maximum(sizes, _ROUNDING * pairs.norm))
        worst = float(pairs.residuals[failed].max(initial=0))
        good = int(np.argmax(failed))
        if spent or not failed.any() or (good <= state["locked"] and worst > state["before"] / 2):
            shown = relative[failed] if failed.any() else relative[relative <= control.rtol]
            figure = float(shown.max(initial=0))
            return Spectrum(pairs.answer, control.iterations, figure, not failed.any(), not spent)
        fresh = lanczos.start(pairs.vectors[:, :good], pairs.vectors[:, good:])
        state = state | fresh | {"estimate": np.inf, "before": worst}
