"""A PyTorch module as a map's function. Nothing here imports PyTorch for one that is not."""

import contextlib
import copy
import sys
from typing import Any

from codedla._checks import Array
from codedla.drivers.map.batch import Batch


def is_module(func: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(func, torch.nn.Module)


def settle(module: Any) -> None:
    """Make one that has been unpickled behave as it did.

    A Hugging Face model gives no hidden states or attentions in a process that has never run its
    constructor. So that is run once, without memory for the weights.
    """
    torch = sys.modules["torch"]
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    for model in {type(each): each for each in module.modules() if isinstance(each, kind)}.values():
        with torch.device("meta"), contextlib.suppress(TypeError):  # it may take other arguments
            type(model)(copy.deepcopy(model.config))


def infer(module: Any, xs: Batch) -> Any:
    torch = sys.modules["torch"]
    like = next(module.eval().parameters(), torch.empty(0))

    def tensor(array: Array) -> Any:
        found = torch.tensor(array, device=like.device)
        return found.to(like.dtype) if found.is_floating_point() else found

    args, kwargs = xs.value(tensor)
    with torch.no_grad():
        found = module(*args, **kwargs)
    return tuple(found) if isinstance(found, list) else found  # of tensors, which are no rows
