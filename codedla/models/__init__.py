"""scikit-learn estimators that train on a pool without waiting for stragglers."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from codedla import _lazy

if _TYPE_CHECKING:
    from codedla.models.linear import LinearRegression, LogisticRegression, PoissonRegression
    from codedla.models.relu import ConvexReLURegressor

__all__ = ["ConvexReLURegressor", "LinearRegression", "LogisticRegression", "PoissonRegression"]

# Workers import the losses, and so this package, but they need no scikit-learn.
_get, __dir__ = _lazy.exports(
    globals(),
    ConvexReLURegressor="relu",
    LinearRegression="linear",
    LogisticRegression="linear",
    PoissonRegression="linear",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        _lazy.optional("sklearn", "learn", "codedla.models")
    return _get(name)
