"""What CodedBackward should equal, in plain PyTorch."""

import torch


def serial_backward(model, loss, parts, step):
    model.zero_grad()
    before, after, total = [buffer.clone() for buffer in model.buffers()], [], 0.0
    for number, part in enumerate(parts):
        for buffer, old in zip(model.buffers(), before, strict=True):
            buffer.copy_(old)
        torch.manual_seed(step * len(parts) + number)
        value = loss(model, step, part) / len(parts)
        value.backward()
        total += value.item()
        after.append([buffer.clone() for buffer in model.buffers()])
    for buffer, *values in zip(model.buffers(), *after, strict=True):
        buffer.copy_(torch.stack(values).double().mean(0))
    return total
