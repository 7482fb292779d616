"""A two-layer ReLU network, trained by a convex program."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from codedla import _checks
from codedla._checks import Array
from codedla.models import census, parts, responses, rounding
from codedla.models.convex.program import Iterate, Program, pair_products
from codedla.models.estimator import CheckedScore, PoolEstimator
from codedla.models.parts import Part
from codedla.models.rows import HeldRows
from codedla.models.standard import moments, standardise
from codedla.models.sums import Target
from codedla.pools import hosts
from codedla.pools.pool import Pool
from codedla.pools.team import Team

_MOST_UNKNOWNS = 8192  # the root factors a matrix of this size in every iteration
_WORKING_ARRAYS = 40  # of shape (rows, patterns)


class ConvexReLURegressor(CheckedScore, RegressorMixin, PoolEstimator):
    """The network ``relu(X @ hidden_coef_ + hidden_intercept_) @ output_coef_``.

    It minimises half the mean squared error plus ``alpha / 2`` times the sum of all squared
    weights, biases included, over the networks whose neurons each follow a sampled activation
    pattern on the training rows. That problem is convex (Pilanci and Ergen), so there is no local
    minimum. The penalty depends on the features' units, so standardise them first.

    Parameters
    ----------
    pool : pool or Team, optional
        Where to train. Without one, all is computed in this process. A pickle leaves it out.
    alpha : float
        Above zero.
    patterns : int
        How many to sample. Times one more than the features, it must be at most 8,192.
    random_state : int or RandomState, optional
    stragglers, slow_nodes, code
        As for `CodedMatrix`.
    tol : float
        The relative duality gap to stop at.
    max_iter : int
        Reaching it gives a ConvergenceWarning.

    Attributes
    ----------
    hidden_coef_ : ndarray, shape (features, neurons)
    hidden_intercept_, output_coef_ : ndarray, shape (neurons,)
    gates_ : ndarray, shape (features + 1, distinct patterns)
        The patterns are ``X @ gates_[:-1] + gates_[-1] >= 0``. The first is always on.
    objective_ : float
    n_iter_ : int
    """

    def __init__(
        self,
        pool: Pool | Team | None = None,
        *,
        alpha: float = 1e-3,
        patterns: int = 100,
        random_state: Any = None,
        stragglers: int = 1,
        slow_nodes: int = 0,
        code: str = "auto",
        tol: float = 1e-5,
        max_iter: int = 300,
    ) -> None:
        self.pool = pool
        self.alpha = alpha
        self.patterns = patterns
        self.random_state = random_state
        self.stragglers = stragglers
        self.slow_nodes = slow_nodes
        self.code = code
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ConvexReLURegressor":
        """Fit X, shape (rows, features), to y, shape (rows,), and return the model.

        A row with a ``sample_weight`` of 2 counts as two rows.
        """
        backend = self._backend("products")
        alpha = _checks.amount("alpha", self.alpha)
        tol = _checks.amount("tol", self.tol)
        if alpha == math.inf:
            raise ValueError("alpha must be finite")
        count = _checks.integer("patterns", self.patterns, 1)
        max_iter = _checks.integer("max_iter", self.max_iter, 1)
        X, y = self._training_data(X, y, sample_weight)
        _check_size(X.shape[0], X.shape[1], count)
        whole = _merged(parts.of(X, y, sample_weight, categorical=False))
        rows = HeldRows([whole])
        target = responses.squared(rows, census.take(rows), centred=False)
        y, shares = target.read(whole)
        unit = float(target.unit[0])
        Z, M = _standard_features(whole, target)
        gates = check_random_state(self.random_state).standard_normal((len(M), count))
        gates[:, 0] = np.arange(len(M)) == len(M) - 1
        with backend.matrix(Z) as coded, backend.matrix(pair_products(Z), adjoint=False) as pairs:
            patterns = coded @ gates >= 0
            distinct = np.sort(np.unique(np.packbits(patterns, 0), axis=1, return_index=True)[1])
            distinct = distinct[patterns[:, distinct].any(axis=0)]
            program = Program(coded, pairs, M, y[:, 0], shares, patterns[:, distinct], alpha / unit)
            best = self._solve(program, tol, max_iter)
            weights = program.pruned(best, tol)
            self.objective_ = unit * unit * program.objective(weights)
        self.gates_ = M @ gates[:, distinct]
        self._keep(unit * weights @ M.T, program.signs)
        if not best.gap <= tol * best.objective:
            self._warn_unconverged(self.n_iter_, max_iter)
        return self

    def _solve(self, program: Program, tol: float, max_iter: int) -> Iterate:
        iterates = program.iterates()
        best = next(iterates)
        self.n_iter_ = 1
        while best.gap > tol * best.objective and self.n_iter_ < max_iter:
            if (iterate := next(iterates, None)) is None:
                break
            best = min(best, iterate, key=lambda each: each.gap)
            self.n_iter_ += 1
        return best

    def _keep(self, weights: Array, signs: Array) -> None:
        """Share each neuron's norm equally between the layers, which minimises the penalty."""
        roots = np.sqrt(np.linalg.norm(weights, axis=1))
        hidden = weights[roots > 0].T / roots[roots > 0]
        self.hidden_coef_ = hidden[:-1]
        self.hidden_intercept_ = hidden[-1]
        self.output_coef_ = (signs * roots)[roots > 0]

    def predict(self, X: Any) -> Array:
        """Return the network's outputs, shape (rows,)."""
        X = self._new_data(X, "output_coef_")
        return np.maximum(X @ self.hidden_coef_ + self.hidden_intercept_, 0) @ self.output_coef_


def _check_size(rows: int, features: int, patterns: int) -> None:
    width = features + 1
    if patterns * width > _MOST_UNKNOWNS:
        raise ValueError(
            f"patterns={patterns} with {features} features gives {patterns * width} unknowns, but "
            f"the limit is {_MOST_UNKNOWNS}; use fewer patterns, or reduce the features first"
        )
    needed = 8 * rows * (width * width + _WORKING_ARRAYS * patterns)
    if needed > hosts.here().memory:
        raise ValueError(
            f"{rows} rows of {features} features with patterns={patterns} would need "
            f"{needed / 2**30:.3g} GiB on the root, which is more than it has"
        )


def _merged(given: Part) -> Part:
    """Return the distinct rows that have weight, as dense ones. Copies add up their weights."""
    X = given.X.toarray() if scipy.sparse.issparse(given.X) else given.X
    distinct, places = np.unique(np.column_stack([X, given.y]), axis=0, return_inverse=True)
    weights = np.bincount(places.ravel(), given.weights).astype(np.float64)
    kept = weights > 0 if weights.any() else slice(None)
    return Part(distinct[kept, :-1], distinct[kept, -1], weights[kept])


def _standard_features(whole: Part, target: Target) -> tuple[Array, Array]:
    """Return Z and M, where Z is X with a column of ones, times M."""
    rows = HeldRows([whole])
    columns = moments(rows, target.features, whole.X.shape[1])
    standard = standardise(columns, True, 0.0, rounding.constants(rows, target, columns, True))
    M = np.diag(np.append(1 / standard.scale, 1.0))
    M[-1, :-1] = -standard.centre / standard.scale
    Z = (standard.reading.of(whole.X) - standard.shift) * standard.factor
    return np.hstack([Z, np.ones((len(Z), 1))]), M
