"""Which device a rank computes on, and moving batches there."""

from collections.abc import Mapping
from typing import Any

import torch


def own(device: torch.device, host_rank: int) -> torch.device:
    """Return this rank's device. One without a number, such as "cuda", is shared out by rank."""
    if device.type == "cpu":
        return torch.device("cpu")
    module = torch.get_device_module(device)
    if not (count := module.device_count()):
        raise ValueError(
            f"the model is to run on {device}, but PyTorch finds no such device on this host; "
            'pass device="cpu" to compute on the CPU'
        )
    if device.index is None:
        device = torch.device(device.type, host_rank % count)
    if count > 1:
        module.set_device(device)
    return device


def moved(batch: Any, device: torch.device) -> Any:
    """Return a batch, which may be a nest of tensors, on the device."""
    if device.type == "cpu":
        return batch
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: moved(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        entries = [moved(value, device) for value in batch]
        return type(batch)(*entries) if hasattr(batch, "_fields") else type(batch)(entries)
    return batch


def move(roots: list[Any], device: torch.device) -> None:
    for root in roots:
        if isinstance(root, torch.Tensor):
            root.data = root.data.to(device)
        else:
            root.to(device)
