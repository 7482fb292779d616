"""A first look at every part: its size, its features' names, its classes and its weight."""

import zlib
from typing import NamedTuple

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.models import parts
from codedla.models.parts import Part
from codedla.models.rows import Rows


class Census(NamedTuple):
    """Of one part or of all. Rows of no weight count only in ``stored`` and ``classes``."""

    stored: list[int]  # rows, by part
    rows: int
    features: int
    names: list[str] | None
    entries: int
    sparse: bool
    weight: float
    targets: tuple[int, ...]  # y's shape, after the rows
    low: Array  # of each target
    high: Array
    classes: Array | None
    class_totals: Array  # of the weights


def take(rows: Rows) -> Census:
    """Raise ValueError if the parts do not go together, or have nothing to fit."""
    reports = rows.gather(_report)
    first, first_names = reports[0]
    for number, (each, names) in enumerate(reports):
        if each.features != first.features:
            raise ValueError(
                f"part {number} has {each.features} features, but part 0 has {first.features}"
            )
        if names != first_names:
            raise ValueError(
                f"the features of part {number} must have the same names as those of part 0, "
                "in the same order"
            )
    found = [each for each, _ in reports]
    filled = {number: each for number, each in enumerate(found) if each.stored[0]}
    if not filled:
        raise ValueError("the parts have no rows")
    _check_targets(filled)
    whole = _joined(list(filled.values()))
    if not 0 < whole.weight < np.inf:
        raise ValueError("the sample weights must have a finite sum, and not all be zero")
    return whole._replace(stored=[each.stored[0] for each in found], names=first.names)


def _report(part: Part) -> tuple[Census, int]:
    """Only the first part tells its names, and the others a checksum of theirs."""
    weights = np.ones(len(part.y)) if part.weights is None else part.weights
    y = part.y if weights.all() else part.y[weights > 0]
    by_class: Array = np.zeros(0)
    if part.classes is not None:
        by_class = np.bincount(part.y, weights, len(part.classes))
    with np.errstate(over="ignore"):
        weight = float(weights.sum())
    census = Census(
        stored=[len(part.y)],
        rows=len(y),
        features=part.X.shape[1],
        names=None if part.number else part.names,
        entries=parts.entries(part.X),
        sparse=scipy.sparse.issparse(part.X),
        weight=weight,
        targets=y.shape[1:],
        low=np.atleast_1d(np.min(y.astype(float, copy=False), axis=0, initial=np.inf)),
        high=np.atleast_1d(np.max(y.astype(float, copy=False), axis=0, initial=-np.inf)),
        classes=part.classes,
        class_totals=by_class,
    )
    return census, zlib.crc32(ascii(part.names).encode())


def _check_targets(filled: dict[int, Census]) -> None:
    kinds: dict[str, int] = {}
    for number, each in filled.items():
        if each.classes is None:
            kind = f"{each.targets[0]} columns" if each.targets else "one column"
        else:
            kind = "numbers" if each.classes.dtype.kind in "biuf" else "text"
        kinds.setdefault(kind, number)
    if len(kinds) > 1:
        told = (f"{kind} in part {number}" for kind, number in kinds.items())
        raise ValueError(f"y has {', but '.join(told)}")


def _joined(found: list[Census]) -> Census:
    whole = found[0]._replace(
        rows=sum(each.rows for each in found),
        entries=sum(each.entries for each in found),
        sparse=any(each.sparse for each in found),
        weight=sum(each.weight for each in found),
        low=np.min([each.low for each in found], axis=0),
        high=np.max([each.high for each in found], axis=0),
    )
    if whole.classes is None:
        return whole
    labels = np.concatenate([np.asarray(each.classes) for each in found])
    classes, places = np.unique(labels, return_inverse=True)
    totals = np.bincount(places, np.concatenate([each.class_totals for each in found]))
    return whole._replace(classes=classes, class_totals=totals)
