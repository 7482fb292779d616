"""A few rows at random, and those with the most extreme targets, for checks on the root."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models.census import Census
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.sums import Target

_ROWS = 2000
_MOST_FEATURES = 200


class Sample(NamedTuple):
    X: Array  # with no columns, if there are too many
    y: Array  # as the loss sees it
    weights: Array
    given_y: Array
    places: Array  # among the rows of all parts
    population: int


def draw(rows: Rows, census: Census, target: Target) -> Sample:
    share = min(1.0, _ROWS / census.rows)
    found = rows.gather(partial(_from_part, target, share, census.low, census.high))
    X, y, weights, given_y, places = zip(*found, strict=True)
    tops = np.cumsum([0, *census.stored[:-1]])
    stacked = np.concatenate([top + each for top, each in zip(tops, places, strict=True)])
    return Sample(
        np.concatenate(X, dtype=np.float64),
        np.concatenate(y),
        np.concatenate(weights),
        np.concatenate(given_y),
        stacked,
        census.rows,
    )


def _from_part(
    target: Target, share: float, low: Array, high: Array, part: Part
) -> tuple[Array, ...]:
    y, weights = target.read(part)
    given = part.y.reshape(len(y), len(low))
    chosen = np.random.default_rng(part.number).random(len(y)) < share
    if part.classes is None:
        for end in (low, high):
            at_end = (given == end) & (weights > 0)[:, None]
            for column in np.flatnonzero(at_end.any(axis=0)):
                chosen[at_end[:, column].argmax()] = True
    places = np.flatnonzero(chosen & (weights > 0))
    X: Any = part.X[places] if part.X.shape[1] <= _MOST_FEATURES else np.empty((len(places), 0))
    X = X.toarray() if scipy.sparse.issparse(X) else X
    return X, y[places], weights[places], given[places], places
