"""A checksum of the data in a loaded part, which is the same in every process."""

import zlib
from typing import Any

import numpy as np

from codedla import _checks

_DEPTH = 4


def digest(value: Any, total: int = 0, depth: int = _DEPTH) -> int:
    """It covers numbers, text, arrays and containers of those. Other objects count as alike."""
    if isinstance(value, int | float | complex | str | bytes):
        return zlib.crc32(ascii(value).encode(), total)
    if _checks.sparse(value):
        entries = value.tocoo()
        value = entries.data, *entries.nonzero()
    elif isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    elif hasattr(value, "__array__"):
        try:
            array = np.ascontiguousarray(value)
        except (TypeError, RuntimeError):  # a tensor that is on a GPU, or needs a gradient
            return total
        if not array.dtype.hasobject:
            return zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
        value = array.ravel().tolist()
    if depth and isinstance(value, list | tuple):
        for entry in value:
            total = digest(entry, total, depth - 1)
    return total
