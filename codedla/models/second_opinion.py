"""A search for a clearly better model than the one that a solver stopped at.

A small gradient does not prove a fit. One huge value squeezes the rest of its column to nothing
when that is scaled, and nearly collinear columns hide their difference. So the root tries a Newton
step for a sample of the rows, in units that outliers do not set. Only a lower objective over all
rows counts against the fit, so there are no false alarms.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.models.losses import Loss
from codedla.models.objective import Penalty
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.sample import Sample
from codedla.models.sums import Target

_OUTLYING = 1e3  # usual deviations from the median
_SLIGHT = 1e-3  # a relative change that does not matter


@np.errstate(all="ignore")
def finds_better(
    rows: Rows,
    sample: Sample,
    target: Target,
    penalty: Penalty,
    model: tuple[Array, Array],
    free: Array,
) -> bool:
    """Take a model's coef, of shape (outputs, features), and its intercept.

    ``free`` says of each feature, and then of the intercept, whether it may change.
    """
    if not sample.X.size:
        return False
    coef, intercept = model

    def objective(weights: Array, offset: Array) -> float:
        loss = float(rows.total(partial(_loss, target, weights, offset)))
        scaled = weights / target.unit
        ridge = np.sum(np.square(np.sqrt(penalty.l2 / 2) * scaled))
        return loss + ridge + np.sum(penalty.l1 / target.unit * np.abs(scaled))

    eta = _predictor(target, sample.X, coef.T, intercept)
    luck = np.clip(10 / sample.population, _SLIGHT, 0.25)  # fitting noise gains about 1 / rows
    rounding = np.spacing(np.median(np.abs(sample.X) @ np.abs(coef.T), axis=0)) / target.unit
    scatter = min(_usual(sample.y - np.median(sample.y, axis=0)), 1)
    least = _SLIGHT * scatter + len(free) * rounding.max()
    reached = None
    for step, shift, cancels in _steps(sample, eta, target.loss, free, least):
        reached = objective(coef.T, intercept) if reached is None else reached
        goal = reached * (1 - (luck if cancels else _SLIGHT))
        for length in (target.unit, target.unit / 8):
            weights = np.clip(coef.T + length * step, penalty.lower, penalty.upper)
            if objective(weights, intercept + length * shift) < goal:
                return True
    return False


def _predictor(target: Target, X: Any, weights: Array, offset: Array) -> Array:
    return np.asfortranarray((X @ weights + offset - target.centre) / target.unit)


@np.errstate(all="ignore")
def _loss(target: Target, weights: Array, offset: Array, part: Part) -> float:
    total = 0.0
    for slab in target.slabs(part):
        eta = _predictor(target, slab.X, weights, offset)
        total += float(np.sum(slab.weights @ target.loss.values_and_slopes(eta, slab.y)[0]))
    return total


def _steps(
    sample: Sample, eta: Array, loss: Loss, free: Array, least: float
) -> Iterator[tuple[Array, Array, bool]]:
    """Yield changes of the weights and intercept: for all rows, and then without the outliers.

    Each moves a usual row's eta by more than ``least``. With it comes whether its terms nearly
    cancel, so that it may only follow noise.
    """
    X = sample.X
    centre = np.median(X, axis=0) if free[-1] else np.zeros(X.shape[1])
    scale = np.array([_usual(column) for column in (X - centre).T])
    Z = np.column_stack([(X - centre) / scale, np.ones(len(X))])
    Z[:, ~free] = 0
    weights = (sample.weights / sample.weights.max())[:, None]
    slope = weights * loss.values_and_slopes(eta, sample.y)[1]
    bend = np.maximum(loss.bend(eta, np.ones_like(eta))[:, :1], min(loss.curvature, 1))
    root = np.sqrt(weights * bend)
    if not np.isfinite(np.hstack([root * Z, slope / root])).all():
        return
    ordinary = np.abs(Z).max(axis=1) < _OUTLYING
    for rows in [ordinary] if ordinary.all() else [np.ones_like(ordinary), ordinary]:
        step = np.linalg.lstsq((root * Z)[rows], -(slope / root)[rows], 1e-15)[0]
        step[~free] = 0
        effect = np.median(np.abs(Z @ step))
        if effect > least:
            change = step[:-1] / scale[:, None]
            yield change, step[-1] - centre @ change, np.abs(step).max() * _SLIGHT > effect


def _usual(deviations: Array) -> float:
    sizes = np.abs(deviations[deviations != 0])
    return float(np.median(sizes)) if sizes.size else 1.0
