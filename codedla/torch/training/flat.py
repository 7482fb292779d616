"""Tensors of any dtype, layout and device as flat buffers, and back."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from codedla._checks import Array

_ALIGNMENT = 16
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _regions(buffer: Array, tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield a view of the buffer like each tensor."""
    whole, start = torch.from_numpy(buffer), 0
    for tensor in tensors:
        yield whole[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        start += tensor.nbytes + -tensor.nbytes % _ALIGNMENT


def to_bytes(tensors: Sequence[Tensor]) -> Array:
    buffer = np.zeros(sum(t.nbytes + -t.nbytes % _ALIGNMENT for t in tensors), np.uint8)
    copy_each(list(_regions(buffer, tensors)), tensors)
    return buffer


def from_bytes(buffer: Array, tensors: Sequence[Tensor]) -> None:
    copy_each(tensors, list(_regions(np.require(buffer, requirements="W"), tensors)))


def real_size(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() * (1 + tensor.is_complex()) for tensor in tensors)


def real_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    """Return what to add up such tensors in. Half precision is widened to single."""
    narrow = (torch.float16, torch.bfloat16, torch.float32, torch.complex32, torch.complex64)
    return torch.float32 if all(tensor.dtype in narrow for tensor in tensors) else torch.float64


def slots(numbers: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Cut `real_size` numbers into a view for each tensor, in the shape of its `as_real`."""
    shapes = [(*tensor.shape, 2) if tensor.is_complex() else tensor.shape for tensor in tensors]
    runs = zip(numbers.split(list(map(math.prod, shapes))), shapes, strict=True)
    return [run if len(shape) == 1 else run.view(shape) for run, shape in runs]


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if targets:
        with torch.no_grad():
            torch._foreach_copy_(targets, sources)


def same(one: Tensor, other: Tensor) -> bool:
    """Say whether they have the same values, where NaN equals NaN."""
    return torch.equal(one, other) or torch.equal(_bits(one), _bits(other))


def checksum(tensor: Tensor) -> int:
    bits = _bits(tensor)
    return int(bits.sum(dtype=bits.dtype))


def _bits(tensor: Tensor) -> Tensor:
    real = as_real(tensor.detach())
    return real.view(_INTEGERS[real.element_size()])
