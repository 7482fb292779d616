"""Thin wrappers that validate and allocate for the C kernels.

The best instruction set that the processor runs is used, unless CODEDLA_ISA names another.
"""

import os

from codedla.kernels import _core

__all__: list[str] = []

_wanted = os.environ.get("CODEDLA_ISA") or _core.supported()[-1]
if _wanted not in _core.supported():
    raise ValueError(
        f"CODEDLA_ISA is {_wanted!r}, but this processor runs only {', '.join(_core.supported())}"
    )
_core.select(_wanted)
