"""The designs that `learn_code` tries, each as wide as the budget allows.

A parity worker sees k inputs in the time that the others take for one. So without a budget it may
spend 1/k of the model's multiply-adds on each.
"""

import bisect
from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from codedla.torch import architectures
from codedla.torch.architectures import MOST_COUNT, Design
from codedla.torch.networks import Networks

_ENCODER_SHARE = 0.045
_MOST_ROOT_SHARE = 0.1  # with the decoder, whose size is fixed
_WIDTHS = range(8, MOST_COUNT + 1)
_CHANNELS = range(8, 65)  # of a sketch, which must travel
_PERCENTAGES = range(1, 101)


class Candidate(NamedTuple):
    """A line of `LearnedCode.comparison`."""

    method: str
    distil: bool
    agreement: float | None  # None if it was not trained
    extra_cost: float | None
    note: str = ""


class Sizes:
    """The costs of designs for one model, as shares of its multiply-adds for k inputs."""

    def __init__(self, model: nn.Module, design: Design, budget: float | None) -> None:
        self._model = model
        self._work = max(1, architectures.multiply_adds(model, design.input_shape))
        self._budget = budget
        self.limit = design.parity / design.k + _MOST_ROOT_SHARE if budget is None else budget

    def costs(self, design: Design) -> tuple[float, float]:
        """Return the root's, and all extra work."""
        root, workers = Networks(design, self._model).costs()
        return root / (design.k * self._work), (root + workers) / (design.k * self._work)

    def widest(self, design: Design) -> Design:
        """Return the widest like it that fits, or else the narrowest."""
        if design.method == "shrink":
            return self._shrunken(design)
        if design.method == "sketch":
            channels = _CHANNELS if len(design.input_shape) == 3 else _WIDTHS
            design = _widest(design, "sketch", channels, self._encoder_fits)
            return _widest(design, "body", _WIDTHS, self._fits)
        return design

    def _shrunken(self, design: Design) -> Design:
        if len(design.input_shape) != 3:
            raise ValueError(
                "method='shrink' needs images, of shape (count, channels, height, width)"
            )
        try:
            return _widest(design, "sketch", _PERCENTAGES, self._fits)
        except Exception as error:  # whatever the model raises
            raise ValueError(
                "method='shrink' needs a model that takes smaller images too, as one with global "
                f"pooling does: {error}"
            ) from error

    def _parts(self, design: Design) -> tuple[int, int]:
        return architectures.costs(design, *architectures.build(design, self._model))

    def _encoder_fits(self, design: Design) -> bool:
        share = _ENCODER_SHARE if self._budget is None else min(_ENCODER_SHARE, self._budget / 3)
        return self._parts(design)[0] <= share * self._work

    def _fits(self, design: Design) -> bool:
        if self._budget is None:
            return self._parts(design)[1] <= self._work / design.k
        return self.costs(design)[1] <= self._budget


def _widest(design: Design, field: str, choices: range, fits: Callable[[Design], bool]) -> Design:
    def trial(width: int) -> Design:
        return design._replace(**{field: width})  # type: ignore[arg-type]

    fitting = bisect.bisect(choices, False, key=lambda width: not fits(trial(width)))
    return trial(choices[max(0, fitting - 1)])
