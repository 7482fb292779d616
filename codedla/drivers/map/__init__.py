"""A function of each input in a batch."""

from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array


class _Pair(NamedTuple):
    ys: Any
    reconstructed: Array


# Users' pickles name this module, and their programs unpack two values.
class Outputs(_Pair):
    confidence: Array

    def __new__(cls, ys: Any, reconstructed: Array, confidence: Array | None = None) -> "Outputs":
        self = super().__new__(cls, ys, reconstructed)
        if confidence is None:
            confidence = np.where(reconstructed, np.nan, 1.0)
        self.confidence = confidence
        return self
