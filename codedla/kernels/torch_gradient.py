"""PyTorch's derivatives of a transform along one axis whose matrix is real and symmetric."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from codedla._checks import Array

Transform: TypeAlias = Callable[[Any, int], Array]  # of a tensor, along an axis


class Symmetric(torch.autograd.Function):
    """``apply(x, axis, transform)``. Each derivative is the same transform, so all orders work."""

    @staticmethod
    def forward(x: torch.Tensor, axis: int, transform: Transform) -> torch.Tensor:
        return torch.from_numpy(transform(x.detach(), axis))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.arguments = inputs[1:]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return Symmetric.apply(gradient, *ctx.arguments), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *others: None) -> torch.Tensor:
        return Symmetric.apply(tangent, *ctx.arguments)

    @staticmethod
    def vmap(
        info: object, batch_axes: tuple[int, ...], x: torch.Tensor, axis: int, transform: Transform
    ) -> tuple[torch.Tensor, int]:
        shifted = axis if axis < 0 else axis + 1
        return Symmetric.apply(x.movedim(batch_axes[0], 0), shifted, transform), 0
