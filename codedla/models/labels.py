"""pandas labels. As in scikit-learn, rows are paired by position and features by name."""

import sys
from typing import Any

from codedla._checks import Array
from codedla.models.caller import warn


def reordered(X: Any, **by_row: Any) -> list[str]:
    """Tell of values whose index has the labels of X's rows, but in another order."""
    found = []
    for name, values in by_row.items():
        if not (_labelled(X) and _labelled(values)) or X.index.equals(values.index):
            continue
        if X.index.isin(values.index).all() and values.index.isin(X.index).all():
            found.append(
                f"the indexes of X and {name} have the same labels in different orders, but rows "
                f"are paired by position; pass {name}.loc[X.index] to pair them by label, or "
                f"{name}.to_numpy() to keep the order"
            )
    return found


def warn_if_reordered(X: Any, **by_row: Any) -> None:
    for message in reordered(X, **by_row):
        warn(message)


def by_feature(name: str, values: Any, features: Array | None) -> Any:
    """Put a Series' entries, or a DataFrame's columns, in the order of the named features."""
    if features is None or not _labelled(values):
        return values
    labels = values.axes[-1]
    if not any(isinstance(label, str) for label in labels):
        return values
    if len(labels) != len(features) or set(labels) != set(features):
        raise ValueError(
            f"{name} has the labels {list(labels)}, but X has the features {list(features)}; "
            "label each feature once"
        )
    return values[features]


def _labelled(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)
