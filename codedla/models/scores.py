"""How well a stored model fits some rows, wherever those are. Each row counts once."""

from functools import partial

import numpy as np
import scipy.special

from codedla._checks import Array
from codedla.models.parts import Part
from codedla.models.rows import Rows
from codedla.models.stored import StoredModel


def of(model: StoredModel, rows: Rows) -> dict[str, float]:
    counts, sums, lows, highs = zip(*rows.gather(_summary), strict=True)
    count = sum(counts)
    if model.kind == "logistic":
        return {"accuracy": float(rows.total(partial(_right, model))) / count}
    squares, deviance, null = rows.total(partial(_errors, model, sum(sums) / count))
    found = {"RMSE": float(np.sqrt(squares / count))}
    if min(lows) < max(highs) and np.isfinite(deviance):
        found["R^2" if model.kind == "linear" else "D^2"] = float(1 - deviance / null)
    return found


def _summary(part: Part) -> tuple[int, float, float, float]:
    return len(part.y), part.y.sum(), part.y.min(), part.y.max()


def _right(model: StoredModel, part: Part) -> int:
    y = part.y if part.classes is None else part.classes[part.y]
    return np.sum(model.expected(part.X @ model.coef.T).argmax(axis=1) == y)


@np.errstate(all="ignore")
def _errors(model: StoredModel, mean: float, part: Part) -> Array:
    """Return the squared error, and the deviances of the model and of the mean."""
    expected = model.expected(part.X @ model.coef.T)
    squares = np.sum((part.y - expected) ** 2)
    if model.kind == "linear":
        return np.array([squares, squares, np.sum((part.y - mean) ** 2)])
    deviances = [scipy.special.kl_div(part.y, each).sum() for each in (expected, mean)]
    return np.array([squares, *deviances])
