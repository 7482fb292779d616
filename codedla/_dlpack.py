"""Other libraries' arrays, such as PyTorch's tensors, seen as NumPy arrays without a copy."""

import contextlib
import sys
from typing import Any

import numpy as np

_CPU = 1
_GPUS = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}
_REFUSALS = (BufferError, TypeError, ValueError, RuntimeError)  # libraries differ


def is_foreign(value: object) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack__"):
        return False
    # NumPy views Arrow's numbers by itself, and DLPack cannot hold its text or its nulls.
    return not hasattr(value, "__arrow_c_array__")


def is_tensor(value: object) -> bool:
    """Say whether it is one of PyTorch's, without importing that."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def unwrapped(name: str, value: Any) -> Any:
    """Return a NumPy array for another library's array, and any other value as it is."""
    if not is_foreign(value):
        return value
    if is_tensor(value):
        return _from_tensor(name, value)
    try:
        return np.from_dlpack(value)
    except _REFUSALS as error:
        refusal = error
    # Some libraries still give a copy, as JAX does of an array on a GPU.
    if hasattr(value, "__array__"):
        with contextlib.suppress(*_REFUSALS):
            return np.asarray(value)
    kind, number = value.__dlpack_device__()
    if kind == _CPU:
        raise TypeError(f"{name} cannot be read as a NumPy array: {refusal}") from refusal
    platform = _GPUS.get(kind, "another kind of")
    raise _elsewhere(name, f"{platform} device {number}", "as cupy.asnumpy does") from refusal


def _from_tensor(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise _elsewhere(name, f"the device {tensor.device}", "with its .cpu()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name} requires a gradient, which would be lost here; if that is meant, "
            "pass its .detach()"
        )
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type, and float32 holds it exactly
        tensor = tensor.float()
    return tensor.numpy(force=True)  # it copies only to apply a pending conjugation or sign


def _elsewhere(name: str, device: str, how: str) -> TypeError:
    return TypeError(
        f"{name} is on {device}, but codedla computes on CPUs and not on GPUs; "
        f"copy it to the host first, {how}"
    )
