"""Linear, logistic and Poisson regression."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils.multiclass import check_classification_targets

from codedla import _checks
from codedla._checks import Array
from codedla.models import labels, losses, rounding, second_opinion, solvers
from codedla.models.backend import Backend
from codedla.models.estimator import CheckedScore, PoolEstimator
from codedla.models.objective import Objective, Penalty, Target
from codedla.models.standard import standardise
from codedla.pools.pool import Pool

_LOOSE_TOL = 1e-6  # whoever asks for more expects a rough fit
_MISLED = (
    "the gradient is small, but a clearly better fit exists. A few huge values dwarf the rest, or "
    "features are nearly collinear; clip or remove such values, drop a feature, or raise alpha"
)
_SHARED_DOC = """

    It minimises the mean loss plus ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)``,
    on dense or sparse data. The intercept is neither penalised nor bounded.

    Parameters
    ----------
    pool : pool, optional
        Where to train. Without one, all is computed in this process. A pickle leaves it out.
    alpha, l1_ratio : float
    bounds : (lower, upper) or scipy.optimize.Bounds, optional
        For the coefficients. Each side is a number, an array that broadcasts to ``coef_``, or None.
        A pandas Series is matched to the features by name.
    fit_intercept : bool
    stragglers, slow_nodes : int
        How many workers, or else whole hosts, may never answer.
    code : str
        A code of `CodedSum` or of `CodedMatrix`.
    route : {"auto", "sums", "products"}
        Which of those two to train on. ``"auto"`` takes sums, unless only products have the code.
    solver : {"auto", "cg", "lbfgs", "newton-cg", "proximal", "nesterov", "gd"}
        ``"auto"`` is the first of these that takes the problem.
    tol : float, optional
        The largest gradient entry to stop at, once the features and target have been standardised.
        By default it is 1e-12 for cg, and otherwise 1e-7.
    max_iter : int
        Reaching it gives a ConvergenceWarning.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Shaped as in scikit-learn.
    n_iter_ : int
    objective_ : float
    """


class _Stopped(Exception):
    """Carries a callback's StopIteration through SciPy, which would swallow it."""


class _LinearModel(PoolEstimator, ABC):
    def __init__(
        self,
        pool: Pool | None = None,
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        bounds: Any = None,
        fit_intercept: bool = True,
        stragglers: int = 1,
        slow_nodes: int = 0,
        code: str = "auto",
        route: str = "auto",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int = 10_000,
    ) -> None:
        self.pool = pool
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.bounds = bounds
        self.fit_intercept = fit_intercept
        self.stragglers = stragglers
        self.slow_nodes = slow_nodes
        self.code = code
        self.route = route
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter

    @abstractmethod
    def _target(self, y: Array) -> Target: ...

    def _keep(self, coef: Array, intercept: Array) -> None:
        self.coef_: Array = coef[0]
        self.intercept_: Any = float(intercept[0])

    def fit(self, X: Any, y: Any, *, callback: Callable[[Any], object] | None = None) -> Any:
        """Fit X, shape (rows, features), to y, shape (rows,), and return the model.

        ``callback(model)`` is called after each iteration, with the model as it then stands. It
        may raise StopIteration to end the fit there.
        """
        return self._fit(X, y, callback)

    def _fit(
        self,
        X: Any,
        y: Any,
        callback: Callable[[Any], object] | None,
        start: tuple[Array, Array] | None = None,
    ) -> Any:
        backend = Backend(self.pool, self.route, self.code, self.stragglers, self.slow_nodes)
        backend = backend.checked()
        max_iter = _checks.integer("max_iter", self.max_iter, 1)
        _checks.choice("fit_intercept", self.fit_intercept, [True, False])
        _checks.choice("solver", self.solver, ["auto", *solvers.SOLVERS])
        if callback is not None:
            _checks.function("callback", callback)
        X, y = self._training_data(X, y, stacklevel=3)
        target = self._target(y)
        penalty = self._penalty(X.shape[1], target.loss.outputs)
        name = solvers.choose(
            self.solver,
            quadratic=isinstance(target.loss, losses.Squared),
            bounded=bool(np.isfinite([penalty.lower, penalty.upper]).any()),
            l1=penalty.l1 > 0,
            exact=backend.exact,
        )
        solver = solvers.SOLVERS[name]
        tol = solver.tol if self.tol is None else _checks.amount("tol", self.tol, zero=True)
        noise = rounding.noise_columns(X, self.fit_intercept)
        standard = standardise(X, self.fit_intercept, penalty.l2 / target.loss.curvature, noise)
        with backend.sums(target.loss, standard.X, target.y) as sums:
            objective = Objective(sums, standard, target, penalty, self.fit_intercept)
            del standard
            x = objective.start(start)
            converged = self._solve(solver, objective, x, tol, max_iter, callback)
        coef = np.atleast_2d(self.coef_)
        rounding.warn_if_amplified(X, coef)
        in_earnest = converged and backend.exact and tol <= _LOOSE_TOL
        free = np.append(~noise, bool(self.fit_intercept))
        if in_earnest and second_opinion.finds_better(
            X, target, penalty, coef, self.intercept_, free
        ):
            self._warn_unconverged(self.n_iter_, max_iter, stacklevel=3, advice=_MISLED)
        return self

    def _solve(
        self,
        solver: solvers.Solver,
        objective: Objective,
        x: Array,
        tol: float,
        max_iter: int,
        callback: Callable[[Any], object] | None,
    ) -> bool:
        """Keep the model that the solver ends with, and say whether it met ``tol``."""

        def seen(x: Array) -> None:
            self.n_iter_ += 1
            if callback is not None:
                self._keep(*objective.model(x))
                try:
                    callback(self)
                except StopIteration:
                    raise _Stopped(x.copy()) from None

        self.n_iter_ = 0
        stopped = False
        try:
            x, converged = solver.run(objective, x, tol, max_iter, seen)
        except _Stopped as stop:
            x = stop.args[0]
            converged = False
            stopped = True
        self._keep(*objective.model(x))
        self.objective_ = objective.value(x)
        if not (converged or stopped):
            self._warn_unconverged(self.n_iter_, max_iter, stacklevel=4)
        return converged

    def _penalty(self, features: int, outputs: int) -> Penalty:
        alpha = _checks.amount("alpha", self.alpha, zero=True)
        ratio = _checks.amount("l1_ratio", self.l1_ratio, zero=True)
        if alpha == math.inf or ratio > 1:
            raise ValueError(
                f"alpha must be finite and l1_ratio at most 1, not {alpha} and {ratio}"
            )
        names = getattr(self, "feature_names_in_", None)
        lower, upper = _bounds(self.bounds, (outputs, features), names)
        return Penalty(alpha * ratio, alpha * (1 - ratio), lower.T, upper.T)

    def _linear(self, X: Any) -> Array:
        return self._new_data(X, "coef_") @ self.coef_.T + self.intercept_


def _bounds(bounds: Any, shape: tuple[int, int], names: Array | None) -> tuple[Array, Array]:
    if isinstance(bounds, scipy.optimize.Bounds):
        bounds = bounds.lb, bounds.ub
    if isinstance(bounds, tuple | list):
        bounds = [labels.by_feature("bounds", side, names) for side in bounds]
    try:
        lower, upper = (None, None) if bounds is None else bounds
        lower = _side(lower, -np.inf, shape)
        upper = _side(upper, np.inf, shape)
    except (TypeError, ValueError):
        raise ValueError(
            "bounds must be a pair (lower, upper), each a number, None, or an array with an "
            f"entry for each of the {shape[1]} features"
        ) from None
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError("bounds must have lower <= upper, with a finite number between them")
    return lower, upper


def _side(given: Any, missing: float, shape: tuple[int, int]) -> Array:
    unset = np.equal(given, np.array(None))
    return np.broadcast_to(np.where(unset, missing, given).astype(float), shape)


class LinearRegression(CheckedScore, RegressorMixin, _LinearModel):
    __doc__ = "Least squares, ridge and lasso. The loss is half the squared error." + _SHARED_DOC

    def _target(self, y: Array) -> Target:
        y = _checks.numbers("y", y)
        rounding.warn_if_dwarfed(y)
        column = standardise(y[:, None], self.fit_intercept, 0.0)
        return Target(losses.Squared(), column.X[:, 0], column.centre[0], column.scale[0])

    def predict(self, X: Any) -> Array:
        """Return the predictions, shape (rows,)."""
        return self._linear(X)


class PoissonRegression(RegressorMixin, _LinearModel):
    __doc__ = "Poisson regression with a log link. The loss is half the deviance." + _SHARED_DOC

    def _target(self, y: Array) -> Target:
        y = _checks.numbers("y", y)
        if y.min() < 0 or not y.any():
            raise ValueError("Poisson regression needs targets of zero or more, and not all zero")
        return Target(losses.Poisson(y), y)

    def predict(self, X: Any) -> Array:
        """Return the expected counts, shape (rows,)."""
        return np.exp(self._linear(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the deviance that is explained."""
        labels.warn_if_reordered(X, 2, y=y, sample_weight=sample_weight)
        return d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class LogisticRegression(CheckedScore, ClassifierMixin, _LinearModel):
    __doc__ = "Logistic regression, multinomial beyond two classes." + _SHARED_DOC

    def _target(self, y: Array) -> Target:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have two classes or more, but has one class: {y[0]}")
        count = len(self.classes_)
        return Target(losses.Logistic() if count == 2 else losses.Softmax(count), numbers)

    def _keep(self, coef: Array, intercept: Array) -> None:
        self.coef_ = coef
        self.intercept_ = intercept

    def decision_function(self, X: Any) -> Array:
        """Return the log odds, shape (rows,), or for more classes scores, (rows, classes)."""
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of each class's probability, shape (rows, classes)."""
        return scipy.special.log_softmax(self._scores(X), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, shape (rows, classes)."""
        return scipy.special.softmax(self._scores(X), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable classes, shape (rows,)."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: Any) -> Array:
        scores = self._linear(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
