"""The bytes of a planned round: one order that all its workers get, and a share from each.

Each is a header and then raw arrays, whose shapes and dtypes both ends know from a `Channel`.
"""

import math
import struct
from typing import Any, TypeAlias

import numpy as np

from codedla._checks import Array

ORDER_MARK = b"\x01"  # which no pickle begins with
ORDER = struct.Struct("<cxxxiqq8x")  # the mark, the channel's number, the block's key, the serial
# A share's serial, how many pieces overran their emulated time, and its seconds for 1/n of the job.
STAMP = struct.Struct("<qif")
MOST_ORDER_BYTES = 2**21
_ALIGNMENT = 16

ArrayForm: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]
Form: TypeAlias = ArrayForm | list[Any]  # a list of forms stands for a tuple


def form_of(value: Any) -> Form | None:
    """Return None for what cannot travel as raw bytes."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return value.shape, value.dtype
    if type(value) is tuple and None not in (forms := [form_of(each) for each in value]):
        return forms
    return None


def write(value: Any, room: Any) -> bool:
    """Copy a value into an array, or a tuple of them. Return False if its form is another."""
    if type(value) is not type(room):
        return False
    if type(room) is tuple:
        return len(value) == len(room) and all(map(write, value, room))
    if value.shape != room.shape or value.dtype != room.dtype:
        return False
    room[...] = value
    return True


def length(forms: list[Form]) -> int:
    """Return the bytes that such values take."""
    return sum(length(form) if isinstance(form, list) else _padded(*form) for form in forms)


def views(forms: list[Form], memory: memoryview) -> list[Any]:
    """Return values that lie one after another in ``memory``."""
    values: list[Array | tuple[Any, ...]] = []
    for form in forms:
        values.append(
            tuple(views(form, memory)) if isinstance(form, list) else np.ndarray(*form, memory)
        )
        memory = memory[length([form]) :]
    return values


def _padded(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    nbytes = math.prod(shape) * dtype.itemsize
    return nbytes + -nbytes % _ALIGNMENT
