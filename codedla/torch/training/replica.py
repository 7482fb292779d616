"""A worker's copy of the model. It keeps nothing from step to step that the root could change."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from codedla._checks import Array
from codedla.torch.training import flat


class Snapshot(NamedTuple):
    """The root's model at one step."""

    step: int
    seed: int  # of the first part
    sent: list[int]  # the parameters in `weights`; the rest are as they were at set-up
    weights: Array
    buffers: Array
    trained: list[bool]  # by parameter
    training: list[bool]  # by module


class Result(NamedTuple):
    """For one part, or summed over all."""

    loss: Array
    gradient: Array  # of the trained parameters
    kinds: Array  # for each of them: whether it had a dense gradient, and a sparse one
    drift: Array  # how the buffers changed


class Replica:
    def __init__(self, model: nn.Module, loss: Callable[..., Tensor], device: Any) -> None:
        self._model, self._loss, self._device = model, loss, device
        self._snapshot: Snapshot | None = None

    def __call__(self, snapshot: Snapshot, numbered: tuple[int, Any]) -> Result:
        if snapshot is not self._snapshot:
            self._take(snapshot)
        model, (number, part) = self._model, numbered
        flat.from_bytes(snapshot.buffers, list(model.buffers()))
        before = [buffer.detach().clone() for buffer in model.buffers()]
        for parameter in self._trained:
            parameter.grad = None
        with _seeded(snapshot.seed + number), torch.enable_grad():
            loss = self._loss(model, snapshot.step, part)
            if not isinstance(loss, Tensor) or loss.numel() != 1 or loss.is_complex():
                found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss)
                raise TypeError(f"loss must return a real scalar tensor, not {found}")
            if loss.requires_grad:
                loss.backward()
        with torch.no_grad():
            return Result(np.array(loss.item(), float), *self._gradient(), self._drift(before))

    def _take(self, snapshot: Snapshot) -> None:
        if self._snapshot is None and self._device is not None:
            self._model.to(self._device)
        parameters = list(self._model.parameters())
        flat.from_bytes(snapshot.weights, [parameters[index] for index in snapshot.sent])
        for parameter, trained in zip(parameters, snapshot.trained, strict=True):
            parameter.requires_grad_(trained)
        for module, training in zip(self._model.modules(), snapshot.training, strict=True):
            module.training = training
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._snapshot = snapshot

    def _gradient(self) -> tuple[Array, Array]:
        numbers, kinds = flat.zeros_for(self._trained), np.zeros((len(self._trained), 2))
        for index, slot in enumerate(flat.slots(numbers, self._trained)):
            if (gradient := self._trained[index].grad) is not None:
                kinds[index, int(gradient.is_sparse)] = 1
                slot.copy_(flat.as_real(gradient.to_dense()))
        return numbers, kinds

    def _drift(self, before: list[Tensor]) -> Array:
        after = list(self._model.buffers())
        if [(t.shape, t.dtype) for t in after] != [(t.shape, t.dtype) for t in before]:
            raise ValueError("the model's buffers must keep their number, shapes and dtypes")
        numbers = flat.zeros_for(before, double=True)
        for slot, old, new in zip(flat.slots(numbers, before), before, after, strict=True):
            old, new = (flat.as_real(t).cpu().double() for t in (old, new))
            slot.copy_(torch.where(new == old, 0, new - old))  # a mask may hold infinities
        return numbers


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch, NumPy and Python, and leave the rank's own program its random numbers."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


def load_numbered(load: Callable[[Any], Any], numbered: tuple[int, Any]) -> tuple[int, Any]:
    with _seeded(numbered[0]):  # so that copies agree, even if it shuffles or samples
        return numbered[0], load(numbered[1])
