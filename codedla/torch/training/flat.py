"""Tensors of any dtype, layout and device as flat NumPy buffers, and back."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from codedla._checks import Array

_ALIGNMENT = 16


def _regions(buffer: Array, tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield a view of the buffer like each tensor."""
    whole, start = torch.from_numpy(buffer), 0
    for tensor in tensors:
        yield whole[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        start += tensor.nbytes + -tensor.nbytes % _ALIGNMENT


def to_bytes(tensors: Sequence[Tensor]) -> Array:
    buffer = np.zeros(sum(t.nbytes + -t.nbytes % _ALIGNMENT for t in tensors), np.uint8)
    for region, tensor in zip(_regions(buffer, tensors), tensors, strict=True):
        region.copy_(tensor.detach())
    return buffer


def from_bytes(buffer: Array, tensors: Sequence[Tensor]) -> None:
    for region, tensor in zip(_regions(buffer, tensors), tensors, strict=True):
        tensor.detach().copy_(region)


def zeros_for(tensors: Sequence[Tensor], double: bool = False) -> Array:
    """Return real zeros to add up such tensors in. Half precision is widened to single."""
    double = double or any(t.dtype in (torch.float64, torch.complex128) for t in tensors)
    size = sum(t.numel() * (1 + t.is_complex()) for t in tensors)
    return np.zeros(size, np.float64 if double else np.float32)


def slots(numbers: Array, tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield each tensor's part of `zeros_for`, in the shape of its `as_real`."""
    whole, start = torch.from_numpy(numbers), 0
    for real in map(as_real, tensors):
        yield whole[start : start + real.numel()].view(real.shape)
        start += real.numel()


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
