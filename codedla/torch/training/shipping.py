"""A model as bytes for a pool's workers, including the modules that plain pickle refuses."""

import copyreg
import io
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.nn.utils import parametrize


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            file = io.BytesIO()
            torch.jit.save(value, file)
            return _load_script, (file.getvalue(),)
        if isinstance(value, nn.Module) and parametrize.is_parametrized(value):
            # Its class was made for it alone, and so travels by value, with its properties.
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)


_PICKLE = ModuleType(__name__)
vars(_PICKLE)["Pickler"] = _Pickler


def _load_script(data: bytes) -> Any:
    return torch.jit.load(io.BytesIO(data), map_location="cpu")


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        torch.save(value, file, pickle_module=_PICKLE, pickle_protocol=4)
    except Exception as error:
        raise TypeError(
            f"the model, the loss or the dataset cannot be sent to a pool's workers: {error}. "
            "On a codedla.Team, each rank makes its own, and nothing is pickled"
        ) from error
    return file.getvalue()


def unpack(data: bytes, device: torch.device | None) -> Any:
    """Tensors that were on a GPU come back on ``device``, if that is given."""
    place = None if device is None else partial(_place, device)
    return torch.load(io.BytesIO(data), map_location=place, weights_only=False)


def _place(device: torch.device, storage: Any, location: str) -> Any:
    return storage if "cpu" in (location, device.type) else storage.to(device=device)
