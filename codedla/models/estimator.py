"""What all the estimators share."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.operands.operand import Operand
from codedla.models import labels


class CheckedScore:
    """Goes before the scikit-learn mixin whose score it checks."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2 for a regressor, and the accuracy for a classifier."""
        labels.warn_if_reordered(X, 2, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class PoolEstimator(BaseEstimator):
    """A pickle leaves the pool behind, and a copy shares it."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "pool": None}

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

    def _training_data(self, X: Any, y: Any, stacklevel: int) -> tuple[Any, Array]:
        labels.warn_if_reordered(X, stacklevel + 1, y=y)
        X = _as_meant("X", X)
        y = _as_meant("y", y)
        return validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])

    def _new_data(self, X: Any, fitted: str) -> Any:
        check_is_fitted(self, fitted)
        return validate_data(self, _as_meant("X", X), accept_sparse=["csr", "csc"], reset=False)

    def _warn_unconverged(
        self, iterations: int, max_iter: int, stacklevel: int, advice: str = ""
    ) -> None:
        if not advice:
            advice = (
                "raise max_iter" if iterations >= max_iter else "it stalled; raise tol or alpha"
            )
        warnings.warn(
            f"{type(self).__name__} did not converge in {iterations} iterations: {advice}",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )


def _as_meant(name: str, values: Any) -> Any:
    """scikit-learn would drop a mask, and add up repeated sparse entries in their narrow type."""
    if _checks.sparse(values) and not getattr(values, "has_canonical_format", True):
        return Operand.of(values, name).values
    return _checks.array(name, values) if np.ma.isMaskedArray(values) else values
