"""All that is trained, in an order that is the same in every process."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from codedla.torch.training import flat

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_PLAIN = frozenset((bool, int, float, str, type(None)))
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Entry(NamedTuple):
    """A parameter or a buffer."""

    name: str
    tensor: Tensor
    owner: nn.Module | None = None  # of a buffer, which a forward pass may replace
    key: str = ""  # its name there
    is_statistic: bool = False  # one of the running averages of a layer such as BatchNorm


class Inventory:
    """``roots`` are the model, and then the modules and tensors that the loss reaches beside it."""

    def __init__(self, roots: list[Any]) -> None:
        self.model = roots[0]
        self.modules: list[nn.Module] = []
        parameters: dict[int, Entry] = {}
        buffers: dict[int, Entry] = {}
        seen: set[nn.Module] = set()
        for place, root in enumerate(roots):
            title = f"the loss's {type(root).__name__}" if place else ""
            if isinstance(root, Tensor):
                parameters.setdefault(id(root), Entry(title, root))
                continue
            for path, module in root.named_modules(seen, title):
                self.modules.append(module)
                _enter(parameters, path, module._parameters, None)
                _enter(buffers, path, module._buffers, module)
        self.entries = [*parameters.values(), *buffers.values()]
        self.tensors = [entry.tensor for entry in self.entries]
        self.parameters = self.tensors[: len(parameters)]
        self.statistics = [entry.tensor for entry in buffers.values() if entry.is_statistic]
        self.device = self.tensors[0].device if self.tensors else torch.device("cpu")

    def trained(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters if parameter.requires_grad]

    @cached_property
    def statistics_size(self) -> int:
        return flat.real_size(self.statistics)

    def fault(self) -> str | None:
        """Say why it cannot be trained, if so."""
        for name, tensor, *_ in self.entries:
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                return f"{name} has no values yet; run the model once, or load them"
            if tensor.layout != torch.strided or tensor.is_quantized:
                return f"{name} is sparse or quantised; keep it in a plain attribute"
        if any(isinstance(each, nn.parallel.DistributedDataParallel) for each in self.modules):
            return "CodedBackward replaces DistributedDataParallel; pass the bare model"
        return None

    def outline(self) -> list[Any]:
        kinds = [type(module).__name__ for module in self.modules]
        return [*kinds, *((tensor.shape, tensor.dtype) for tensor in self.tensors)]

    def hooks(self) -> list[int]:
        return [len(getattr(module, kind)) for module in self.modules for kind in _HOOKS]

    def buffer_count(self) -> int:
        """Return how many buffers the modules have now."""
        held = (buffer for module in self.modules for buffer in module._buffers.values())
        return sum(buffer is not None for buffer in held)

    def settings(self) -> dict[tuple[int, str], Any]:
        """Return the modules' plain attributes, such as ``training`` and a dropout's ``p``."""
        found = {}
        for place, module in enumerate(self.modules):
            found[place, "training"] = module.training  # a scripted module keeps it elsewhere
            for name, value in vars(module).items():
                if type(value) in _PLAIN and not name.startswith("_"):
                    found[place, name] = value
        return found

    def checksum(self) -> int:
        return sum(map(flat.checksum, self.tensors)) % 65521


def _enter(found: dict[int, Entry], path: str, tensors: Any, owner: nn.Module | None) -> None:
    for key, tensor in tensors.items():
        if tensor is not None and id(tensor) not in found:
            name, is_statistic = f"{path}.{key}" if path else key, key in _STATISTICS
            found[id(tensor)] = Entry(name, tensor, owner, key, is_statistic and owner is not None)
