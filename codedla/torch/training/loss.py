"""`Loss`: a part's loss as a total and a weight, for means over tokens or weighted samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Loss:
    """What ``loss`` may return in place of a mean. The step's loss is sum(total) / sum(weight).

    A mean of the parts' means is wrong when they hold different numbers of tokens, or of class
    weights. This gives the mean over the whole batch.

    Parameters
    ----------
    total : torch.Tensor
        A scalar, such as a cross-entropy with ``reduction="sum"``.
    weight : float or torch.Tensor
        What that is a sum over, such as the number of tokens. It may be 0, and has no gradient.
    metrics : dict, optional
        Up to 32 numbers by name, with the same names in every part. Their sums over the parts
        become ``CodedBackward.metrics``.

    Examples
    --------
    >>> import torch
    >>> errors = torch.tensor([0.5, 2.5])
    >>> Loss(errors.sum(), len(errors), {"large": (errors > 1).sum()}).metrics
    {'large': tensor(1)}
    """

    total: Tensor
    weight: float | Tensor
    metrics: Mapping[str, float | Tensor] | None = None

    def __post_init__(self) -> None:
        check_scalar("Loss's total must be", self.total)
        if isinstance(self.weight, Tensor) and self.weight.requires_grad:
            raise ValueError("Loss's weight must not depend on the parameters; detach it")
        if not 0 <= number("Loss's weight", self.weight) < math.inf:
            raise ValueError(f"Loss's weight must be finite and at least 0, not {self.weight}")
        named = isinstance(self.metrics, Mapping) and all(isinstance(k, str) for k in self.metrics)
        if not (named or self.metrics is None):
            raise TypeError("Loss's metrics must be a dict of numbers, with strings as keys")


def check_scalar(demand: str, value: Any) -> None:
    if not isinstance(value, Tensor) or value.numel() != 1 or value.is_complex():
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value)
        raise TypeError(f"{demand} a real scalar tensor, not {found}")


def number(name: str, value: Any) -> float:
    if isinstance(value, Tensor):
        check_scalar(f"{name} must be a number or", value)
        return float(value.detach())
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)
