"""Straggler-tolerant (coded) linear algebra for HPC clusters."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from codedla._errors import CodedlaError, DecodeError, RoundTimeout, WorkerError

if _TYPE_CHECKING:
    from codedla import codes
    from codedla.drivers.matrix import CodedMatrix
    from codedla.kernels.hadamard import fwht, ifwht
    from codedla.pools.local import LocalPool
    from codedla.pools.start import run

__version__ = "0.1.0"
__all__ = [
    "CodedMatrix",
    "CodedlaError",
    "DecodeError",
    "LocalPool",
    "RoundTimeout",
    "WorkerError",
    "codes",
    "fwht",
    "ifwht",
    "run",
]

# Every rank pays for each import, often on a shared file system, so these load on first use.
_HOMES = {
    "CodedMatrix": "codedla.drivers.matrix",
    "LocalPool": "codedla.pools.local",
    "fwht": "codedla.kernels.hadamard",
    "ifwht": "codedla.kernels.hadamard",
    "run": "codedla.pools.start",
}


def __getattr__(name: str) -> object:
    if name == "codes":
        return _import_module("codedla.codes")
    if name not in _HOMES:
        raise AttributeError(f"module 'codedla' has no attribute {name!r}")
    globals()[name] = value = getattr(_import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
