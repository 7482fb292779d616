"""A table's target column as a model needs it."""

import numpy as np

from codedla._checks import Array
from codedla.io.tables.encoding import Categories
from codedla.io.tables.table import Table

_MOST_CLASSES = 1000


def check_classes(found: Categories, path: str, title: str) -> None:
    if not 2 <= len(found.values) <= _MOST_CLASSES:
        raise ValueError(
            f"{path}: the target, {title}, has {len(found.values)} distinct "
            f"values, but logistic regression takes 2 to {_MOST_CLASSES} classes"
        )


def read(table: Table, column: int, kind: str, known: Categories | None) -> Array:
    """Return numbers, or each row's place among the classes, which is -1 if it is new."""
    if column < 0:
        raise ValueError(f"{table.path} lacks the target column, so it cannot be scored")
    if known is None:
        y = table.numbers(column)
        if y.dtype.kind == "c":
            raise ValueError(f"{table.path} has complex numbers, and models take real ones")
        if kind == "poisson" and y.min() < 0:
            raise table.fault(int(np.argmax(y < 0)), column, "a count cannot be negative")
        return y.astype(np.float64)
    labels = table.labels(column)
    codes = known.codes(labels)
    if codes.min() < 0:
        row = int(np.argmin(codes))
        cause = f"the class {labels.texts[labels.codes[row]]!r} is not in the training data"
        if len(np.unique(codes)) <= len(known.values):  # so it stands in for one that is
            raise table.fault(row, column, f"{cause}, which has {', '.join(known.values[:12])}")
        table.notes.append(f"{table.path}: {cause}; {np.sum(codes < 0)} such rows count as errors")
    return codes
