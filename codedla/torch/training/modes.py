"""The caller's settings that change what PyTorch computes, for workers to follow."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch


def _flag(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _determinism() -> tuple[bool, bool]:
    strict = torch.are_deterministic_algorithms_enabled()
    return strict, torch.is_deterministic_algorithms_warn_only_enabled()


_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "the default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "the matmul precision": (
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    ),
    "determinism": (
        _determinism,
        lambda both: torch.use_deterministic_algorithms(both[0], warn_only=both[1]),
    ),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "mkldnn.enabled": _flag(torch.backends.mkldnn, "enabled"),
    **{
        f"cudnn.{name}": _flag(torch.backends.cudnn, name)
        for name in ("enabled", "benchmark", "deterministic", "allow_tf32")
    },
}


class Modes(NamedTuple):
    autocast: dict[str, torch.dtype]  # by type of device, where it is on
    settings: dict[str, Any]
    unreadable: list[str]

    @classmethod
    def now(cls) -> "Modes":
        on = filter(torch.is_autocast_enabled, ("cpu", "cuda", "xpu"))
        modes = cls({kind: torch.get_autocast_dtype(kind) for kind in on}, {}, [])
        for name, (get, _) in _SETTINGS.items():
            try:
                modes.settings[name] = get()
            except RuntimeError:  # the newer fp32_precision flags have been used
                modes.unreadable.append(name)
        return modes

    @contextlib.contextmanager
    def applied(self, device: torch.device, callers: torch.device) -> Iterator[None]:
        """Follow them on ``device``. Autocast applies there if it does on the caller's device."""
        own = Modes.now().settings
        with contextlib.ExitStack() as undo:
            for name in own.keys() & self.settings.keys():
                if own[name] != self.settings[name]:
                    put = _SETTINGS[name][1]
                    undo.callback(put, own[name])
                    put(self.settings[name])
            if dtype := self.autocast.get(device.type, self.autocast.get(callers.type)):
                undo.enter_context(torch.autocast(device.type, dtype))
            yield
