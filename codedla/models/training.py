"""The course of a linear model's fit: look at the data, solve, and check the answer."""

import contextlib
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from sklearn.utils.multiclass import check_classification_targets

from codedla import _checks
from codedla._checks import Array
from codedla.models import census, labels, parts, rounding, sample, second_opinion, verdict
from codedla.models.backend import Backend
from codedla.models.census import Census
from codedla.models.estimator import PoolEstimator
from codedla.models.losses import Squared
from codedla.models.objective import Objective, Penalty
from codedla.models.rows import HeldRows, Rows, SentRows, loading
from codedla.models.solvers import choice
from codedla.models.standard import moments, standardise
from codedla.models.sums import Problem, Target
from codedla.pools.pool import Pool
from codedla.pools.team import Team

log = logging.getLogger("codedla")

Callback = Callable[[Any], object] | None
Model = tuple[Array, Array]  # the coef, shape (outputs, features), and the intercept

_LOOSE_TOL = 1e-6  # whoever asks for more expects a rough fit
_MISLED = (
    "the gradient is small, but a clearly better fit exists. A few huge values dwarf the rest, or "
    "features are nearly collinear; clip or remove such values, drop a feature, or raise alpha"
)
_SEPARABLE = (
    "the classes can be separated without error, so no fit is best: the coefficients grow as tol "
    "falls, and the probabilities are too sure. Set alpha above 0"
)


class _Stopped(Exception):
    """Carries a callback's StopIteration through SciPy, which would swallow it."""


class _Settings(NamedTuple):
    backend: Backend
    max_iter: int
    tol: float | None
    callback: Callback


class LinearModel(PoolEstimator, ABC):
    warm_start = False  # for pickles that are older than it
    _categorical = False

    def __init__(
        self,
        pool: Pool | Team | None = None,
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
        warm_start: bool = False,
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
        self.warm_start = warm_start

    @abstractmethod
    def _target(self, rows: Rows, found: Census) -> Target: ...

    def _keep(self, coef: Array, intercept: Array) -> None:
        self.coef_: Array = coef[0] if len(coef) == 1 else coef
        self.intercept_: Any = float(intercept[0]) if len(coef) == 1 else intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, callback: Callback = None) -> Any:
        """Fit X, shape (rows, features), to y, shape (rows,), and return the model.

        A row with a ``sample_weight`` of 2 counts as two rows. ``callback(model)`` is called after
        each iteration, with the model as it then stands. It may raise StopIteration to end the fit.
        """
        return self._fit(X, y, sample_weight, callback, self._warm())

    def fit_parts(
        self, parts: Iterable[Any], load: Callable[[Any], Any], *, callback: Callback = None
    ) -> Any:
        """Fit to the rows of all parts, which never pass through this process.

        ``load(part)`` runs on the workers that hold the part, and returns ``(X, y)`` or
        ``(X, y, weights)``. So the parts can be file names. They should be of about equal size, and
        no fewer than the workers. The ``callback`` is as for `fit`.
        """
        with self._fitted_parts(parts, load, callback, self._warm()):
            return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, callback: Callback, start: Model | None
    ) -> Any:
        settings = self._settings(callback)
        X, y = self._training_data(X, y, sample_weight)
        if self._categorical:
            check_classification_targets(y)
        whole = parts.of(X, y, sample_weight, self._categorical)
        rows = HeldRows([whole]) if self.pool is None else SentRows(whole, settings.backend)
        return self._train(rows, census.take(rows), settings, start)

    @contextlib.contextmanager
    def _fitted_parts(
        self, given: Any, load: Any, callback: Callback, start: Model | None
    ) -> Iterator[Rows]:
        """Fit, and yield the rows while the workers still hold them."""
        settings = self._settings(callback)
        with loading(settings.backend, given, load, self._categorical) as rows:
            found = census.take(rows)
            self.n_features_in_ = found.features
            self.__dict__.pop("feature_names_in_", None)
            if found.names is not None:
                self.feature_names_in_ = np.array(found.names, object)
            self._train(rows, found, settings, start)
            yield rows

    def _settings(self, callback: Callback) -> _Settings:
        backend = self._backend(self.route)
        max_iter = _checks.integer("max_iter", self.max_iter, 1)
        tol = None if self.tol is None else _checks.amount("tol", self.tol, zero=True)
        _checks.choice("fit_intercept", self.fit_intercept, [True, False])
        _checks.choice("solver", self.solver, ["auto", *choice.SOLVERS])
        self._strengths()
        if callback is not None:
            _checks.function("callback", callback)
        return _Settings(backend, max_iter, tol, callback)

    def _warm(self) -> Model | None:
        _checks.choice("warm_start", self.warm_start, [True, False])
        return self._model() if self.warm_start and hasattr(self, "coef_") else None

    def _model(self) -> Model:
        return np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    def _train(self, rows: Rows, found: Census, settings: _Settings, start: Model | None) -> Any:
        intercept = bool(self.fit_intercept)
        target = self._target(rows, found)
        loss = target.loss
        if start is not None and start[0].shape != (loss.outputs, found.features):
            raise ValueError(
                f"warm_start goes on from coefficients of shape {start[0].shape}, but this data "
                f"needs {(loss.outputs, found.features)}; fit a clone instead"
            )
        penalty = self._penalty(found.features, loss.outputs)
        solver = choice.choose(self.solver, loss, penalty, found, settings.backend)
        tol = solver.tol if settings.tol is None else settings.tol
        drawn = sample.draw(rows, found, target)
        if isinstance(loss, Squared):
            rounding.warn_if_dwarfed(drawn.given_y, drawn.places)
        columns = moments(rows, target.features, found.features)
        constant = rounding.constants(rows, target, columns, intercept)
        standard = standardise(columns, intercept, penalty.l2 / loss.curvature, constant)
        with rows.sums(Problem(target, standard.reading)) as sums:
            f = Objective(sums, standard, target, penalty, intercept, solver.hessian_cost)
            converged = self._solve(solver, f, f.start(start), tol, settings)
        if converged is None:
            return self
        model = self._model()
        seen = verdict.on(rows, target, *model)
        rounding.warn_if_amplified(rows, target, found.rows, columns, model[0], seen.spread)
        separable = seen.separated and not (penalty.l1 or penalty.l2 or penalty.bounded)
        in_earnest = settings.backend.exact and tol <= _LOOSE_TOL
        free = np.append(~constant, intercept)
        if not converged:
            self._warn_unconverged(self.n_iter_, settings.max_iter, _SEPARABLE if separable else "")
        elif separable:  # tol was met, so programs that raise on warnings must go on working
            log.warning("%s: %s", type(self).__name__, _SEPARABLE)
        elif in_earnest and second_opinion.finds_better(rows, drawn, target, penalty, model, free):
            self._warn_unconverged(self.n_iter_, settings.max_iter, _MISLED)
        return self

    def _solve(
        self, solver: choice.Solver, f: Objective, x: Array, tol: float, settings: _Settings
    ) -> bool | None:
        """Keep the model that the solver ends with. Say whether it met ``tol``, unless stopped."""

        def seen(x: Array) -> None:
            self.n_iter_ += 1
            if settings.callback is not None or log.isEnabledFor(logging.INFO):
                self._status = _status(f, x)
                log.info("%s, iteration %d%s", type(self).__name__, self.n_iter_, self._status)
            if settings.callback is not None:
                self._keep(*f.model(x))
                try:
                    settings.callback(self)
                except StopIteration:
                    raise _Stopped(x.copy()) from None

        self.n_iter_ = 0
        converged: bool | None = None
        try:
            x, converged = solver.run(f, x, tol, settings.max_iter, seen)
        except _Stopped as stop:
            x = stop.args[0]
        self._keep(*f.model(x))
        self.objective_ = f.value(x)
        return converged

    def _strengths(self) -> tuple[float, float]:
        alpha = _checks.amount("alpha", self.alpha, zero=True)
        ratio = _checks.amount("l1_ratio", self.l1_ratio, zero=True)
        if alpha == math.inf or ratio > 1:
            raise ValueError(
                f"alpha must be finite and l1_ratio at most 1, not {alpha} and {ratio}"
            )
        return alpha * ratio, alpha * (1 - ratio)

    def _penalty(self, features: int, outputs: int) -> Penalty:
        names = getattr(self, "feature_names_in_", None)
        lower, upper = _bounds(self.bounds, (outputs, features), names)
        return Penalty(*self._strengths(), lower.T, upper.T)

    def _linear(self, X: Any) -> Array:
        return parts.product(self._new_data(X, "coef_"), self.coef_.T) + self.intercept_


def _status(f: Objective, x: Array) -> str:
    """It takes no round, since one rank of a team may log where the others do not."""
    if not f.knows(x):
        return ""
    return f": objective {f.value(x):.10g}, gradient {f.stationarity(x):.1e}"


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
