"""What all the estimators share."""

import copy
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from codedla.models import labels, parts
from codedla.models.backend import Backend
from codedla.models.caller import warn

_DTYPES = [np.dtype(code) for code in "dfe?bBhHiIlL"]  # any other becomes the first


class CheckedScore:
    """Goes before the scikit-learn mixin whose score it checks."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2 for a regressor, and the accuracy for a classifier."""
        labels.warn_if_reordered(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class PoolEstimator(BaseEstimator):
    """A pickle leaves the pool behind, and a copy shares it."""

    pool: Any
    stragglers: int
    slow_nodes: int
    code: str
    _lost_pool = False

    def __getstate__(self) -> dict[str, Any]:
        lost = {} if self.pool is None else {"pool": None, "_lost_pool": True}
        return {**super().__getstate__(), **lost}

    def __sklearn_clone__(self) -> Any:
        twin = super().__sklearn_clone__()
        if self._lost_pool:
            vars(twin)["_lost_pool"] = True
        return twin

    def set_params(self, **params: Any) -> Any:
        """Set parameters as scikit-learn does. ``pool=None`` says that a local fit is meant."""
        if "pool" in params:
            self.__dict__.pop("_lost_pool", None)
        return super().set_params(**params)

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _backend(self, route: str) -> Backend:
        if self.pool is None and self._lost_pool:
            warn(
                f"this {type(self).__name__} had a pool, which a pickle leaves behind, so it is "
                "fitted in this process alone. In a search, leave n_jobs unset, or give the "
                "estimator no pool. On a model that was loaded, call set_params(pool=...) with a "
                "pool or None",
                RuntimeWarning,
            )
        return Backend(self.pool, route, self.code, self.stragglers, self.slow_nodes).checked()

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        labels.warn_if_reordered(X, y=y, sample_weight=sample_weight)
        X = parts.as_meant("X", X)
        y = parts.as_meant("y", y)
        if scipy.sparse.issparse(y):
            y = y.toarray()
        several = self.__sklearn_tags__().target_tags.multi_output and _has_columns(y)
        return validate_data(self, X, y, accept_sparse="csr", dtype=_DTYPES, multi_output=several)

    def _new_data(self, X: Any, fitted: str) -> Any:
        check_is_fitted(self, fitted)
        X = parts.as_meant("X", X)
        return validate_data(self, X, accept_sparse=["csr", "csc"], reset=False)

    def _warn_unconverged(self, iterations: int, max_iter: int, advice: str = "") -> None:
        if not advice:
            advice = (
                "raise max_iter" if iterations >= max_iter else "it stalled; raise tol or alpha"
            )
        warn(
            f"{type(self).__name__} did not converge in {iterations} iterations: {advice}",
            ConvergenceWarning,
        )


def _has_columns(y: Any) -> bool:
    """One column counts as a vector."""
    return np.asarray(y).shape[1:] not in ((), (1,))
