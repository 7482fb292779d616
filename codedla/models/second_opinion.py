"""A search for a clearly better model than the one that a solver stopped at.

A small gradient does not prove a fit. One huge value squeezes the rest of its column to nothing
when that is scaled, and nearly collinear columns hide their difference. So the root tries a Newton
step for a sample of the rows, in units that outliers do not set. Only a lower objective over all
rows counts against the fit, so there are no false alarms.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models.losses import Loss
from codedla.models.objective import Penalty, Target

_MOST_FEATURES = 200
_SAMPLE = 2000
_OUTLYING = 1e3  # usual deviations from the median
_SLIGHT = 1e-3  # a relative change that does not matter


@np.errstate(all="ignore")
def finds_better(
    X: Any, target: Target, penalty: Penalty, coef: Array, intercept: Array, free: Array
) -> bool:
    """Take the user's X, and a model with a coef of shape (outputs, features).

    ``free`` says of each feature, and then of the intercept, whether it may change.
    """
    rows, features = X.shape
    if features > _MOST_FEATURES:
        return False

    def predictor(X: Any, weights: Array, offset: Array) -> Array:
        return (X @ weights + offset - target.centre) / target.unit

    def objective(weights: Array, offset: Array) -> float:
        loss = target.loss.value_and_slope(predictor(X, weights, offset), target.y)[0] / rows
        scaled = weights / target.unit
        ridge = np.sum(np.square(np.sqrt(penalty.l2 / 2) * scaled))
        return loss + ridge + penalty.l1 / target.unit * np.abs(scaled).sum()

    chosen = _sample(target.y)
    sample = X[chosen].toarray() if scipy.sparse.issparse(X) else X[chosen]
    eta = predictor(sample, coef.T, intercept)
    reached = objective(coef.T, intercept)
    luck = np.clip(10 / rows, _SLIGHT, 0.25)  # fitting mere noise gains about 1 / rows
    y = target.y[chosen]
    rounding = np.spacing(np.median(np.abs(sample) @ np.abs(coef.T))) / target.unit
    least = _SLIGHT * min(_usual(y - np.median(y)), 1) + features * rounding
    for step, shift, cancels in _steps(sample, y, eta, target.loss, free, least):
        goal = reached * (1 - (luck if cancels else _SLIGHT))
        for length in (target.unit, target.unit / 8):
            weights = np.clip(coef.T + length * step, penalty.lower, penalty.upper)
            if objective(weights, intercept + length * shift) < goal:
                return True
    return False


def _sample(y: Array) -> Array:
    """Return some rows at random, and those with the most extreme targets."""
    if len(y) <= _SAMPLE:
        return np.arange(len(y))
    drawn = np.random.default_rng(0).choice(len(y), _SAMPLE, replace=False)
    return np.union1d(drawn, [y.argmin(), y.argmax()])


def _steps(
    X: Array, y: Array, eta: Array, loss: Loss, free: Array, least: float
) -> Iterator[tuple[Array, Array, bool]]:
    """Yield changes of the weights and intercept: for all rows, and then without the outliers.

    Each moves a usual row's eta by more than ``least``. With it comes whether its terms nearly
    cancel, so that it may only follow noise.
    """
    X = X.astype(np.float64)
    centre = np.median(X, axis=0) if free[-1] else np.zeros(X.shape[1])
    scale = np.array([_usual(column) for column in (X - centre).T])
    Z = np.column_stack([(X - centre) / scale, np.ones(len(X))])
    Z[:, ~free] = 0
    slope = loss.value_and_slope(eta, y)[1]
    root = np.sqrt(np.maximum(loss.bend(eta, np.ones_like(eta))[:, :1], min(loss.curvature, 1)))
    if not np.isfinite(np.hstack([root * Z, slope])).all():
        return
    ordinary = np.abs(Z).max(axis=1) < _OUTLYING
    for rows in [ordinary] if ordinary.all() else [np.ones_like(ordinary), ordinary]:
        step = np.linalg.lstsq((root * Z)[rows], -(slope / root)[rows], 1e-15)[0]
        step[~free] = 0
        effect = np.median(np.abs(Z @ step))
        if effect > least:
            weights = step[:-1] / scale[:, None]
            yield weights, step[-1] - centre @ weights, np.abs(step).max() * _SLIGHT > effect


def _usual(deviations: Array) -> float:
    sizes = np.abs(deviations[deviations != 0])
    return float(np.median(sizes)) if sizes.size else 1.0
