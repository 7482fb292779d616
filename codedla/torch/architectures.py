"""The encoders and parity models of learned codes, and what they cost."""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from codedla import _checks
from codedla.drivers.map.batch import Leaves, take_apart

METHODS, OUTPUTS = ("sketch", "shrink", "sum"), ("logits", "probabilities", "values")
MOST_COUNT = 256  # of inputs in a group, of parities, and of a layer's channels


class Design(NamedTuple):
    """All that it takes to build a code's networks, beside the model."""

    method: str
    k: int
    parity: int
    distil: bool
    outputs: str  # "logits", "probabilities" or "values"
    input_shape: list[int]
    output_shape: list[int]
    sketch: int = 8  # the encoder's channels; for "shrink", the side's percentage
    body: int = 8

    def checked(self) -> "Design":
        _checks.choice("method", self.method, METHODS)
        _checks.choice("outputs", self.outputs, OUTPUTS)
        for name in ("k", "parity", "sketch", "body"):
            _checks.integer(name, getattr(self, name), 1, MOST_COUNT)
        return self

    @property
    def width(self) -> int:
        return math.prod(self.output_shape)


def only_tensor(result: Any) -> Tensor:
    """Take it out of a dict, a tuple or a Hugging Face output."""
    leaves: Leaves = []
    take_apart("result", result, leaves, settings=False)
    if len(leaves) != 1 or not isinstance(leaves[0][1], Tensor):
        found = ", ".join(f"{name} ({type(value).__name__})" for name, value in leaves)
        raise TypeError(f"the model must return one tensor, bare or nested, but gives {found}")
    return leaves[0][1]


class _Flat(nn.Module):
    def forward(self, result: Any) -> Tensor:
        found = only_tensor(result)
        return found.reshape(len(found), -1)


def multiply_adds(network: nn.Module, shape: list[int]) -> int:
    """Count those of one input's convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, *shape))
    return counter.get_total_flops() // 2


def build(design: Design, model: nn.Module | None) -> tuple[nn.Module, nn.Module]:
    """Return the encoder and the body of the parity model. Each takes single inputs."""
    if design.method == "sketch":
        return (_convolutional if len(design.input_shape) == 3 else _dense)(design)
    assert model is not None
    twin = nn.Sequential(copy.deepcopy(model).requires_grad_(), _Flat())
    if design.method == "sum":
        return nn.Identity(), twin
    sides = tuple(max(1, side * design.sketch // 100) for side in design.input_shape[1:])
    return nn.AdaptiveAvgPool2d(sides), twin


def costs(design: Design, encoder: nn.Module, body: nn.Module) -> tuple[int, int]:
    """Return the multiply-adds of each, for one input. Pooling and summing count one an entry."""
    sketch = encoder.eval()(torch.zeros(1, *design.input_shape))
    first = multiply_adds(encoder, design.input_shape) + math.prod(design.input_shape)
    return first, multiply_adds(body, list(sketch.shape[1:]))


def _convolutional(design: Design) -> tuple[nn.Module, nn.Module]:
    def stage(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
        convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
        return [convolution, nn.BatchNorm2d(after), nn.ReLU()]

    channels, *sides = design.input_shape
    encoder = nn.Sequential(*stage(channels, design.sketch, 5, 2), nn.MaxPool2d(2, ceil_mode=True))
    layers, before, width = [], design.sketch, design.body
    sides = [-(-side // 4) for side in sides]
    if min(sides) >= 8:
        layers, before = stage(before, width, 3, 1), width
    while max(sides) > 4:
        layers += stage(before, width, 3, 2)
        sides, before = [-(-side // 2) for side in sides], width
    return encoder, nn.Sequential(*layers, nn.Flatten(), *_head(before * math.prod(sides), design))


def _dense(design: Design) -> tuple[nn.Module, nn.Module]:
    encoder = nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(design.input_shape), design.sketch),
        nn.BatchNorm1d(design.sketch),
    )
    return encoder, nn.Sequential(*_head(design.sketch, design))


def _head(features: int, design: Design) -> list[nn.Module]:
    hidden = 2 * design.body
    return [
        nn.Linear(features, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Linear(hidden, design.width),
    ]
