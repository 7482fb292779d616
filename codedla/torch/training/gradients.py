"""Gradients into one flat buffer as the backward pass makes them, and out of the summed one."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codedla import _lazy
from codedla._checks import Array
from codedla.torch.training import flat

_DENSE, _SPARSE = 0, 1
_LARGE = 2**18  # bytes


class Collector:
    """A buffer for these parameters, which every part writes anew.

    A large gradient is copied and freed as soon as it is ready. From a GPU, all are, and the copies
    go to pinned memory on a stream of their own, beside the rest of the backward pass.
    """

    def __init__(self, trained: list[Tensor], dtype: torch.dtype | None) -> None:
        self.parameters = trained
        gpus = {parameter.device for parameter in trained if parameter.is_cuda}
        self._streams = {device: torch.cuda.Stream(device) for device in gpus}
        dtype = dtype or flat.real_dtype(trained)
        self._buffer = torch.zeros(flat.real_size(trained), dtype=dtype, pin_memory=bool(gpus))
        self._slots = flat.slots(self._buffer, trained)
        self._used: Array = np.zeros(len(trained), bool)  # slots that are not all zeros
        self._eager = [i for i, each in enumerate(trained) if each.is_cuda or each.nbytes >= _LARGE]
        self._kinds: dict[int, int] = {}  # of the gradients that this part has made
        self.numbers = _as_array(self._buffer)
        self.factor = 1.0  # by which the gradients are multiplied on their way

    @contextlib.contextmanager
    def collecting(self, kinds: Array) -> Iterator[None]:
        """Within this, gradients go to the buffer, and ``kinds`` marks which were made.

        The user's hooks are set aside. They belong to the whole gradient, and `deliver` runs them.
        """
        before, self._used = self._used, np.ones_like(self._used)  # in case the part fails
        self._kinds = {}
        with contextlib.ExitStack() as undo:
            for parameter in self.parameters:
                parameter.grad = None
                for hooks in _hooks(parameter):
                    undo.callback(hooks.update, dict(hooks))
                    hooks.clear()
            for index in self._eager:
                take = partial(self._take, index)
                undo.enter_context(self.parameters[index].register_post_accumulate_grad_hook(take))
            undo.callback(self._wait)
            yield
            self._take_the_rest()
        kinds[list(self._kinds), list(self._kinds.values())] = 1
        self._used = np.asarray(kinds.any(axis=1))
        for index in np.flatnonzero(before & ~self._used).tolist():
            self._slots[index].zero_()

    def _take_the_rest(self) -> None:
        """Copy the small gradients in one call, where they need no conversion."""
        slots, gradients = [], []
        for index, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is None:
                continue
            if gradient.is_sparse or gradient.is_complex() or self.factor != 1:
                self._take(index, parameter)
                continue
            slots.append(self._slots[index])
            gradients.append(gradient)
            self._kinds[index] = _DENSE
            parameter.grad = None
        flat.copy_each(slots, gradients)

    def _take(self, index: int, parameter: Tensor) -> None:
        gradient, parameter.grad = parameter.grad, None
        if gradient is None:
            return
        slot, again = self._slots[index], index in self._kinds
        if self._kinds.get(index) != _DENSE:
            self._kinds[index] = _SPARSE if gradient.is_sparse else _DENSE
        values = flat.as_real(gradient.detach().to_dense())
        if self.factor != 1:
            values = values.to(flat.real_dtype([values])).mul_(self.factor)
        if again:  # reentrant checkpointing makes a shared parameter's gradient in pieces
            self._wait()
            slot.add_(values.cpu())
        elif values.is_cuda:
            self._stage(slot, values.to(slot.dtype).contiguous())
        else:
            slot.copy_(values)

    def _stage(self, slot: Tensor, values: Tensor) -> None:
        stream = self._streams[values.device]
        stream.wait_stream(torch.cuda.current_stream(values.device))
        with torch.cuda.stream(stream):
            slot.copy_(values, non_blocking=True)
        values.record_stream(stream)

    def _wait(self) -> None:
        for stream in self._streams.values():
            stream.synchronize()


def deliver(numbers: Array, kinds: Array, trained: list[Tensor], divisor: float) -> None:
    """Set each ``.grad`` from the sum, which is given up: where they can, they are views of it."""
    if not trained:
        return
    total = _as_tensor(numbers).to(trained[0].device).to(flat.real_dtype(trained))
    if divisor != 1:
        total.div_(divisor)
    hooked = []
    slots = flat.slots(total, trained)
    for parameter, slot, (dense, sparse) in zip(trained, slots, kinds.tolist(), strict=True):
        if dense < 0.5 and sparse < 0.5:
            continue
        gradient = _like(parameter, slot)
        if dense < 0.5:
            gradient = gradient.to_sparse(1)
        if _hooks(parameter):
            hooked.append((parameter, gradient))
        else:
            parameter.grad = gradient
    if hooked:
        torch.autograd.backward(*zip(*hooked, strict=True))


def _like(parameter: Tensor, slot: Tensor) -> Tensor:
    """Return the values with the parameter's dtype, device and strides, as autograd would."""
    fits = (slot.dtype, slot.device) == (parameter.dtype, parameter.device)
    if fits and slot.stride() == parameter.stride():
        return slot
    gradient = torch.empty_like(parameter)
    flat.as_real(gradient).copy_(slot)
    return gradient


def _hooks(parameter: Tensor) -> list[dict[int, Any]]:
    both = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    return [hooks for hooks in both if hooks]


def bfloat16() -> Any:
    """Return the dtype that NumPy lacks."""
    return _lazy.optional("ml_dtypes", "torch", "gradient_dtype=torch.bfloat16").bfloat16


def _as_array(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(bfloat16())
    return tensor.numpy()


def _as_tensor(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
