"""The `Target` of each kind of model."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.models import losses, standard
from codedla.models.census import Census
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.sums import Target

_ABSENT = 1e-15  # the share that a class of no weight starts with


def squared(rows: Rows, census: Census, centred: bool) -> Target:
    found = _moments(rows, census)
    same = census.low == census.high
    found = found._replace(mean=np.where(same, census.low, found.mean))
    columns = standard.standardise(found, centred, 0.0, same & centred)
    loss = losses.Squared(len(same))
    return Target(loss, columns.centre, columns.scale, np.zeros(len(same)), census.weight)


def poisson(rows: Rows, census: Census) -> Target:
    if census.targets:
        raise ValueError(f"y must have one column, not {census.targets[0]}")
    if census.low[0] < 0 or not census.high[0]:
        raise ValueError("Poisson regression needs targets of zero or more, and not all zero")
    mean = float(_moments(rows, census).mean[0])
    loss = losses.Poisson(mean, float(census.high[0]))
    return Target(loss, np.zeros(1), np.ones(1), np.array([math.log(mean)]), census.weight)


def logistic(census: Census, class_weights: Array) -> Target:
    assert census.classes is not None
    totals = census.class_totals * class_weights
    if len(present := census.classes[totals > 0]) < 2:
        weighed = "" if len(present) == len(totals) else " of any weight"
        has = f"one class{weighed}: {present[0]}" if len(present) else f"no class{weighed}"
        raise ValueError(f"y must have two classes or more, but has {has}")
    weight = float(totals.sum())
    logs = np.log(np.where(totals > 0, totals / weight, _ABSENT))
    loss = losses.Logistic() if len(logs) == 2 else losses.Softmax(len(logs))
    constant = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
    centre = np.zeros(loss.outputs)
    return Target(loss, centre, centre + 1, constant, weight, census.classes, class_weights)


def _moments(rows: Rows, census: Census) -> standard.Moments:
    return standard.moments(rows, partial(_columns, census.weight), len(census.low))


def _columns(total: float, part: Part) -> Iterator[tuple[Any, Array]]:
    weights = np.ones(len(part.y)) if part.weights is None else part.weights
    if (kept := np.flatnonzero(weights)).size:
        yield part.y[kept].reshape(len(kept), -1), weights[kept] / total
