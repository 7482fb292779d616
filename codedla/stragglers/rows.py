"""A line of a plan's table."""

from dataclasses import dataclass
from typing import Any

from codedla._checks import Array
from codedla.stragglers.summary import quantile

LEAST_GAIN = 1.05  # below this, coding is not worth its memory


@dataclass(frozen=True)
class Row:
    scheme: str
    mean: float
    p99: float
    memory: float
    arguments: dict[str, Any]

    @classmethod
    def of(cls, scheme: str, seconds: Array, memory: float, arguments: dict[str, Any]) -> "Row":
        return cls(scheme, float(seconds.mean()), quantile(seconds, 0.99), float(memory), arguments)
