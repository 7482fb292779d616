"""What a coded layer runs in place of its own ``forward``.

The layer keeps its class, hooks and weights, so code that reads them goes on working.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from codedla._checks import Array


def as_array(tensor: Tensor) -> Array:
    """Return its values on the CPU, in single precision at least."""
    if tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.numpy(force=True)


class CodedForward:
    """It does not refer to its layer, so a model that is dropped frees the workers at once."""

    def __init__(
        self, name: str, layer: nn.Module, transposed: bool, multiply: Callable[[Array, Any], Array]
    ) -> None:
        self._name = name
        self._multiply = multiply
        self._weight = layer.weight
        self._bias = layer.bias
        self._stamp = _stamp(layer.weight)
        self._outputs, self._inputs = (layer.weight.T if transposed else layer.weight).shape

    def install(self, layer: nn.Module) -> None:
        layer.forward = self
        layer.extra_repr = partial(str, f"{layer.extra_repr()}, coded")
        layer.register_forward_pre_hook(self._check)  # any hook turns off PyTorch's fused kernels

    def _check(self, layer: nn.Module, arguments: object) -> None:
        if _stamp(layer.weight) != self._stamp or layer.bias is not self._bias:
            raise RuntimeError(
                f"the weights of {self._name} have been changed or converted, but the workers "
                "hold the old ones; change the plain model, and call code_linear_layers again"
            )

    def __call__(self, input: Tensor) -> Tensor:  # the name is that of nn.Linear's argument
        if input.is_nested:  # nn.TransformerEncoder makes these from a padded batch
            rows = input.unbind()
            found = self(torch.cat(rows)).split([len(each) for each in rows])
            return torch.nested.as_nested_tensor(list(found))
        if input.shape[-1:] != (self._inputs,):
            raise RuntimeError(
                f"{self._name} takes {self._inputs} features, not shape {tuple(input.shape)}"
            )
        if torch.is_grad_enabled():
            return _WithoutGradient.apply(self._apply, input, self._weight, self._bias)
        return self._apply(input)

    def _apply(self, x: Tensor) -> Tensor:
        found = self._multiply(as_array(x).reshape(-1, self._inputs), x)
        y = torch.from_numpy(found.reshape(*x.shape[:-1], self._outputs)).to(x.device)
        if self._bias is not None:
            y = y + self._bias
        return y.to(self._weight.dtype).contiguous()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model with coded layers cannot be copied or pickled; use the plain one")


def _stamp(weight: Tensor) -> tuple[int, int]:
    return weight.data_ptr(), weight._version  # noqa: SLF001


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, apply: Callable[[Tensor], Tensor], x: Tensor, *weights: Any) -> Any:
        return apply(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(
            "a model from code_linear_layers is for inference, and has no gradients; "
            "train the plain model, with codedla.torch.CodedBackward if stragglers matter"
        )
