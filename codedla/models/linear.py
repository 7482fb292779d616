"""Linear, logistic and Poisson regression."""

from typing import Any

import numpy as np
import scipy.special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils.class_weight import compute_class_weight

from codedla import _checks
from codedla._checks import Array
from codedla.models import labels, responses
from codedla.models.census import Census
from codedla.models.estimator import CheckedScore
from codedla.models.rows import Rows
from codedla.models.sums import Target
from codedla.models.training import LinearModel
from codedla.pools.pool import Pool
from codedla.pools.team import Team

_SHARED_DOC = """

    It minimises the mean loss plus ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)``,
    on dense or sparse data. The intercept is neither penalised nor bounded.

    Parameters
    ----------
    pool : pool or Team, optional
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
    solver : {"auto", "cg", "lbfgs", "newton-cg", "proximal", "nesterov", "gd", "newton"}
        ``"auto"`` is ``"newton"`` where the Hessian is affordable, and otherwise the first of these
        that takes the problem.
    tol : float, optional
        The largest gradient entry to stop at, once the features and target have been standardised.
        By default it is 1e-12 for what cg takes, and otherwise 1e-7.
    max_iter : int
        Reaching it gives a ConvergenceWarning.
    warm_start : bool
        Start from the coefficients of the fit before.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Shaped as in scikit-learn.
    n_iter_ : int
    objective_ : float
    """


_CLASS_WEIGHT_DOC = """class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. ``"balanced"`` gives all classes one total.

    Attributes"""


class LinearRegression(CheckedScore, RegressorMixin, LinearModel):
    __doc__ = (
        "Least squares, ridge and lasso, for a target or for several, as the columns of y.\n\n"
        "    The loss is half the squared error." + _SHARED_DOC
    )

    def _target(self, rows: Rows, found: Census) -> Target:
        return responses.squared(rows, found, bool(self.fit_intercept))

    def predict(self, X: Any) -> Array:
        """Return the predictions, shape (rows,), or for several targets (rows, targets)."""
        return self._linear(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class PoissonRegression(RegressorMixin, LinearModel):
    __doc__ = "Poisson regression with a log link. The loss is half the deviance." + _SHARED_DOC

    def _target(self, rows: Rows, found: Census) -> Target:
        return responses.poisson(rows, found)

    def predict(self, X: Any) -> Array:
        """Return the expected counts, shape (rows,)."""
        return np.exp(self._linear(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the deviance that is explained."""
        labels.warn_if_reordered(X, y=y, sample_weight=sample_weight)
        return d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class LogisticRegression(CheckedScore, ClassifierMixin, LinearModel):
    __doc__ = "Logistic regression, multinomial beyond two classes." + _SHARED_DOC.replace(
        "\n    Attributes", f"    {_CLASS_WEIGHT_DOC}"
    )
    class_weight = None  # for pickles that are older than it
    _categorical = True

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
        class_weight: Any = None,
    ) -> None:
        super().__init__(
            pool,
            alpha=alpha,
            l1_ratio=l1_ratio,
            bounds=bounds,
            fit_intercept=fit_intercept,
            stragglers=stragglers,
            slow_nodes=slow_nodes,
            code=code,
            route=route,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
        )
        self.class_weight = class_weight

    def _target(self, rows: Rows, found: Census) -> Target:
        assert found.classes is not None
        before = getattr(self, "classes_", found.classes)
        if self.warm_start and before.tolist() != found.classes.tolist():
            raise ValueError(
                f"warm_start goes on from a fit to the classes {before}, but y has "
                f"{found.classes}; fit a clone instead"
            )
        target = responses.logistic(found, self._class_weights(found.classes, found.class_totals))
        self.classes_: Array = found.classes
        return target

    def _class_weights(self, classes: Array, totals: Array) -> Array:
        if self.class_weight is None:
            return np.ones(len(classes))
        if isinstance(self.class_weight, dict):
            given = compute_class_weight(self.class_weight, classes=classes, y=classes)
            if (_checks.numbers("class_weight", given) < 0).any():
                raise ValueError(f"class_weight must not be negative, but holds {given.min():g}")
            return given
        if not isinstance(self.class_weight, str) or self.class_weight != "balanced":
            raise ValueError(
                f"class_weight must be a dict, 'balanced' or None, not {self.class_weight!r}"
            )
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros_like(totals), where=totals > 0)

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
