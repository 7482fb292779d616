"""The small numbers that are summed with the gradient.

A rank that ran no part must learn all about a step from the sum, so even the metrics' names and the
reasons for warnings travel in it. Every field is float64, and a count is read by rounding.
"""

import enum
import json
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.loss import number

_MOST_METRICS = 32
_NAME_BYTES = 512


class Doubt(enum.Enum):
    """A way in which the result may differ from one process's."""

    STRAY = (
        "loss uses a parameter that is not in the model, and that CodedBackward could not find "
        "when it was made, so its gradient is wrong or missing. Make it an attribute of the model"
    )
    STATEFUL = (
        "loss or a part holds an iterator or a random generator. A worker that stands in for "
        "another, or skips a step, is then at another place in it, and gives a wrong gradient. "
        "Use codedla.torch.Batches, or choose the data from the step and the global generators"
    )
    WEIGHTS = (
        "the forward pass changes parameters in place, which CodedBackward cannot follow in a "
        "model this large. Make that change after optimizer.step() instead"
    )
    ATTRIBUTES = (
        "the forward pass changes a number that is a plain attribute of a module, so workers that "
        "ran other parts hold other values. Keep it in a buffer, or compute it from the step"
    )


@lru_cache(maxsize=8)
def _layout(trained: int, tensors: int, statistics: int) -> np.dtype[Any]:
    shapes = {
        "parts": (),  # that had samples
        "weighted": (),  # how many of them returned a Loss
        "total": (),
        "weight": (),
        "checksum": (),  # of the model that the part ran on
        "doubts": (len(Doubt),),
        "kinds": (trained, 2),  # whether it had a dense gradient, and a sparse one
        "changed": (tensors,),  # whether the forward pass changed it
        "statistics": (statistics,),  # how they moved, times the part's share
        "metrics": (_MOST_METRICS,),
        "names": (_NAME_BYTES // 2,),  # of the metrics, two bytes in each
        "name_check": (2,),  # a hash of them, and its square
    }
    return np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])


class Tally:
    """One part's, which starts as zeros, or the sum of all."""

    def __init__(self, inventory: Inventory, numbers: Array | None = None) -> None:
        layout = _layout(
            len(inventory.trained()), len(inventory.entries), inventory.statistics_size
        )
        self.numbers = np.zeros(layout.itemsize // 8) if numbers is None else numbers
        self._fields = self.numbers.view(layout).reshape(())

    def __getitem__(self, field: str) -> Array:
        return self._fields[field]

    def __setitem__(self, field: str, value: Any) -> None:
        self._fields[field] = value

    def doubt(self, doubt: Doubt) -> None:
        self["doubts"][list(Doubt).index(doubt)] = 1

    def doubts(self) -> list[Doubt]:
        return [doubt for doubt, count in zip(Doubt, self["doubts"], strict=True) if count > 0.5]

    def set_metrics(self, metrics: Mapping[str, Any]) -> None:
        names = sorted(metrics)
        text = json.dumps(names, ensure_ascii=False, separators=(",", ":")).encode()
        if len(names) > _MOST_METRICS or len(text) > _NAME_BYTES:
            raise ValueError(
                f"a Loss has room for {_MOST_METRICS} metrics, whose names take {_NAME_BYTES} "
                f"bytes in all, not for {len(names)} that take {len(text)}"
            )
        self["metrics"][: len(names)] = [number(f"metric {n!r}", metrics[n]) for n in names]
        self["names"] = np.frombuffer(text.ljust(_NAME_BYTES), "<u2")
        check = zlib.crc32(text) % 4093
        self["name_check"] = check, check**2

    def metrics(self) -> dict[str, float]:
        if self["weighted"] < 0.5:
            return {}
        check, square = self["name_check"] / self["weighted"]
        names = self["names"] / self["weighted"]
        if abs(square - check**2) > 0.01 or np.abs(names - np.rint(names)).max() > 0.01:
            raise ValueError("the parts' metrics differ in their names; give all in every part")
        found = json.loads(np.rint(names).astype("<u2").tobytes())
        return dict(zip(found, self["metrics"].tolist(), strict=False))
