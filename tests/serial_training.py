"""What CodedBackward should equal, in plain PyTorch."""

import numpy as np
import torch
from torch.utils.data import default_collate


def serial_backward(model, loss, parts, step):
    shares = [1 / len(parts)] * len(parts)
    return _accumulated(model, loss, parts, shares, step, step * len(parts))


def batch_backward(model, loss, dataset, indices, step, used, count):
    """Cut a batch into ``used`` parts, of the ``count`` that a full one has."""
    runs = np.array_split(indices, used)
    parts = [default_collate([dataset[index] for index in run]) for run in runs]
    shares = [len(run) / len(indices) for run in runs]
    return _accumulated(model, loss, parts, shares, step, step * count)


def _accumulated(model, loss, parts, shares, step, first_seed):
    """All parts are in one graph. Buffers get the mean of where the parts took them."""
    model.zero_grad()
    before, after, total, weight = dict(model.named_buffers()), [], 0, 0
    for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
        after.append({name: buffer.clone() for name, buffer in before.items()})
        _use(model, after[-1])
        torch.manual_seed(first_seed + number)
        value = loss(model, step, part)
        total += value * share if torch.is_tensor(value) else value.total
        weight += share if torch.is_tensor(value) else value.weight
    (mean := total / weight).backward()
    _use(model, before)
    for name, buffer in before.items():
        moved = sum(share * each[name].double() for share, each in zip(shares, after, strict=True))
        buffer.copy_(moved if buffer.is_floating_point() else moved.round())
    return mean.item()


def _use(model, buffers):
    for name, buffer in buffers.items():
        path, _, key = name.rpartition(".")
        setattr(model.get_submodule(path), key, buffer)
