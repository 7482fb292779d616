"""What a fitted model predicts for the training rows, in brief."""

from functools import partial
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.sums import Target


class Verdict(NamedTuple):
    spread: Array  # the range of each output
    separated: bool  # every row's own class scores highest


def on(rows: Rows, target: Target, coef: Array, intercept: Array) -> Verdict:
    low, high, right = zip(*rows.gather(partial(_on_part, target, coef, intercept)), strict=True)
    return Verdict(np.max(high, axis=0) - np.min(low, axis=0), all(right))


def _on_part(
    target: Target, coef: Array, intercept: Array, part: Part
) -> tuple[Array, Array, bool]:
    low = np.full(len(coef), np.inf)
    high = -low
    right = target.classes is not None
    for X, y, _ in target.slabs(part):
        products = np.asfortranarray(X @ coef.T)
        low = np.minimum(low, products.min(axis=0))
        high = np.maximum(high, products.max(axis=0))
        right = right and _all_right(products + intercept, y)
    return low, high, right


def _all_right(scores: Array, y: Array) -> bool:
    if scores.shape[1] == 1:
        return bool((np.sign(scores[:, 0]) == 2 * y - 1).all())
    own = scores[np.arange(len(y)), y]
    return bool(((scores >= own[:, None]).sum(axis=1) == 1).all())
