"""Values as bytes: a pickle, and then their large arrays as raw buffers, which are not copied."""

import itertools
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from codedla._checks import Array

Payload: TypeAlias = list[memoryview]
Sealed: TypeAlias = tuple[Any, ...]  # a payload that can travel within another, and is opened later

_RAW_BYTES = 2**16  # smaller arrays are cheaper copied into the pickle than sent apart
_ANY, _ARRAY, _ARRAYS = range(3)


class Kept:
    """Stands for a `snapshot` where the value never leaves its process, and is not even copied."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "Kept":
        return self


Carried: TypeAlias = Array | Kept
Carry: TypeAlias = Callable[[Any], Carried]


def pack(value: Any, *, functions: bool = False) -> Payload:
    """Serialise ``value``; with ``functions``, lambdas and closures in it too."""
    buffers: Payload = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _RAW_BYTES:
            buffers.append(raw)
        return raw.nbytes < _RAW_BYTES

    # Most payloads are just arrays, and NumPy's own pickles would take most of a short round.
    if _is_plain(value):
        tagged = _ARRAY, _describe(value)
    elif type(value) is list and all(map(_is_plain, value)):
        tagged = _ARRAYS, [_describe(array) for array in value]
    else:
        tagged = _ANY, value
    try:
        data = (cloudpickle if functions else pickle).dumps(tagged, 5, buffer_callback=in_band)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"this cannot be sent to another process: {error}") from error
    return [memoryview(data), *buffers]


def unpack(payload: Payload) -> Any:
    tag, value = pickle.loads(payload[0], buffers=payload[1:])
    if tag == _ARRAYS:
        return [np.ndarray(*parts) for parts in value]
    return np.ndarray(*value) if tag == _ARRAY else value


def snapshot(value: Any) -> Any:
    """Return a pickle of anything, functions too, as an array that is sent without a copy."""
    try:
        return np.frombuffer(cloudpickle.dumps(value, 5), np.uint8)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"this cannot be sent to another process: {error}") from error


def restore(carried: Carried) -> Any:
    return carried.value if isinstance(carried, Kept) else pickle.loads(carried.data)


def seal(value: Any) -> Sealed:
    """Pickle anything, functions too, without copying its large arrays."""
    data, *buffers = pack(value, functions=True)
    return data.obj, *map(pickle.PickleBuffer, buffers)


def unseal(sealed: Sealed) -> Any:
    return unpack(list(sealed))


def sealed_size(sealed: Sealed) -> int:
    return sum(memoryview(part).nbytes for part in sealed)


def allocate(sizes: list[int]) -> Payload:
    """Return aligned room for buffers, in one allocation, which can then get huge pages."""
    starts = [0, *itertools.accumulate(size + -size % 64 for size in sizes)]
    memory = np.empty(starts[-1], np.uint8).data
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def size(payload: Payload) -> int:
    return sum(map(len, payload))


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "fciu" and value.flags.c_contiguous


def _describe(array: Any) -> Any:
    return array.shape, array.dtype.str, pickle.PickleBuffer(array)
