"""What all the estimators share."""

import copy
import warnings
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning


class PoolEstimator(BaseEstimator):
    """A pickle leaves the pool behind, and a copy shares it."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "pool": None}

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _warn_unconverged(self, iterations: int, max_iter: int, stacklevel: int) -> None:
        advice = "raise max_iter" if iterations >= max_iter else "it stalled; raise tol or alpha"
        warnings.warn(
            f"{type(self).__name__} did not converge in {iterations} iterations: {advice}",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )
