"""A checksum of the data in a value, which is the same in every process."""

import dataclasses
import os
from types import SimpleNamespace
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from codedla import _checks
from codedla._checks import Array

_DEPTH = 6


def digest(value: Any, total: int = 0, depth: int = _DEPTH, paths: bool = False) -> int:
    """It covers numbers, text, arrays and containers of those. Other objects count as alike.

    So do paths, unless ``paths``: what two workers have loaded may lie in folders of their own.
    """
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return _of_array(value, total)
    if isinstance(value, int | float | complex | str | bytes | range):
        return xxh3_64_intdigest(ascii(value).encode(), total)
    if paths and isinstance(value, os.PathLike):
        value = [os.fspath(value)]
    elif isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif _checks.sparse(value):
        rows = value.tocsr()
        value = rows.data, rows.indices, rows.indptr
    elif isinstance(value, dict | SimpleNamespace):
        fields = value if isinstance(value, dict) else vars(value)
        value = [each for key in sorted(fields, key=str) for each in (key, fields[key])]
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif hasattr(value, "__array__"):
        try:
            array = np.asarray(value.detach() if hasattr(value, "detach") else value)
        except (TypeError, RuntimeError):  # a tensor that is on a GPU, or of a dtype of its own
            return total
        if not array.dtype.hasobject:
            return _of_array(array, total)
        value = array.ravel().tolist()
    if depth and isinstance(value, list | tuple):
        for entry in value:
            total = digest(entry, total, depth - 1, paths)
    return total


def _of_array(array: Array, total: int) -> int:
    total = xxh3_64_intdigest(f"{array.shape}{array.dtype.kind}".encode(), total)
    if array.ndim < 2 or array.flags.c_contiguous or array.nbytes <= 2**24:
        return xxh3_64_intdigest(array.ravel().view(np.uint8).data, total)
    hasher = xxh3_64(seed=total)  # the same digest, with no copy of the whole
    for strip in np.array_split(array, min(len(array), array.nbytes // 2**23)):
        hasher.update(strip.ravel().view(np.uint8).data)
    return hasher.intdigest()
