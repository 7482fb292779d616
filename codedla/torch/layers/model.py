"""`code_linear_layers`: exact inference, with the large products on the workers."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from codedla import _checks
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.torch.layers.forward import CodedForward, as_array
from codedla.torch.layers.products import LayerMatrix, Products

_Model = TypeVar("_Model", bound=nn.Module)
_CONV1D = "transformers.pytorch_utils", "Conv1D.forward"


def code_linear_layers(
    pool: Pool, model: _Model, *, stragglers: int = 1, min_size: int = 65536
) -> _Model:
    """Return a copy of ``model`` for inference, whose large linear layers are coded matrices.

    Each of those layers takes one round, and has the accuracy of a `CodedMatrix`. All else runs
    in the caller. Layers that turn out to share an input share a round from then on.

    Parameters
    ----------
    pool : pool
    model : torch.nn.Module
        It is left as it is. Its ``nn.Linear`` and Hugging Face ``Conv1D`` layers are coded, unless
        they have a ``forward`` of their own or compute their weights.
    stragglers : int
        How many workers may never answer.
    min_size : int
        Layers with fewer weights stay in the caller.

    Returns
    -------
    torch.nn.Module
        Of the model's class, in evaluation mode. Asking it for gradients, or calling it after
        its coded weights have changed, raises ``RuntimeError``. Dropping it frees the workers.

    Examples
    --------
    >>> import codedla
    >>> model, x = nn.Sequential(nn.Linear(300, 300), nn.ReLU()), torch.ones(300)
    >>> with codedla.LocalPool(3, emulate=[0, float("inf"), 0]) as pool:  # one never answers
    ...     torch.allclose(code_linear_layers(pool, model)(x), model(x), atol=1e-4)
    True
    """
    runtime.of(pool)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    min_size = _checks.integer("min_size", min_size, 0)
    _check_layers(model, min_size)
    products = Products(partial(LayerMatrix, pool, stragglers=stragglers))
    numbers: dict[tuple[int, bool], int] = {}  # so that tied layers share a matrix
    with torch.inference_mode(False):  # whose tensors would not count their changes
        coded = copy.deepcopy(model).eval()
    for name, layer, transposed in _linear_layers(coded):
        if layer.weight.numel() < min_size:
            continue
        key = id(layer.weight), transposed
        if key not in numbers:
            weight = as_array(layer.weight)
            numbers[key] = products.add(weight.T if transposed else weight)
        multiply = partial(products.multiply, numbers[key])
        CodedForward(name, layer, transposed, multiply).install(layer)
    return coded


def _linear_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """Yield the name of each, the layer, and whether its weight has a column for each output."""
    # PyTorch's own attention reads the weight of this layer, and never calls it.
    unused = {each.out_proj for each in model.modules() if isinstance(each, nn.MultiheadAttention)}
    for name, layer in model.named_modules():
        forward = getattr(layer.forward, "__func__", None)
        transposed = forward is not None and (forward.__module__, forward.__qualname__) == _CONV1D
        if not (transposed or forward is nn.Linear.forward) or layer in unused:
            continue
        if type(layer.weight) is nn.Parameter and layer.weight.numel():
            yield name or type(layer).__name__, layer, transposed


def _check_layers(model: nn.Module, min_size: int) -> None:
    if any(isinstance(layer.forward, CodedForward) for layer in model.modules()):
        raise ValueError("the model's layers are coded already; pass the plain model")
    weights = {name: layer.weight for name, layer, _ in _linear_layers(model)}
    largest = max((weight.numel() for weight in weights.values()), default=0)
    if not largest:
        raise ValueError("the model has no nn.Linear or Conv1D layer that can be coded")
    if largest < min_size:
        raise ValueError(
            f"no layer would be coded: the largest has {largest} weights, under min_size={min_size}"
        )
    for name, weight in weights.items():
        if weight.numel() >= min_size and (weight.is_meta or not weight.isfinite().all()):
            raise ValueError(f"the weights of {name} are not loaded, or hold NaN or infinity")
