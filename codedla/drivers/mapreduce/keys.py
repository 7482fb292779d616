"""A hash on which all processes agree. Python's own is salted for text, bytes and dates."""

import dataclasses
import datetime
import enum
import numbers
import zlib
from typing import Any

import numpy as np

from codedla.pools.wire.payloads import seal, unseal


def partition(key: Any, partitions: int) -> int:
    """Raise TypeError for a key that no other process could match."""
    return hash((stable_hash(key),)) % partitions  # the tuple mixes the bits


def stable_hash(key: Any) -> int:
    if isinstance(key, str):
        return zlib.crc32(str.encode(key, "utf-8", "surrogatepass"))
    if isinstance(key, int):
        return hash(key)
    if isinstance(key, tuple):
        return hash(tuple(map(stable_hash, key)))
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, frozenset):
        return hash(frozenset(map(stable_hash, key)))
    if key is None:
        return 0
    if key != key:
        raise TypeError(f"{key!r} does not equal itself")
    return _rarer_hash(key)


def _rarer_hash(key: Any) -> int:
    if isinstance(key, np.datetime64):
        return stable_hash(key.astype("M8[s]").item())
    if isinstance(key, np.timedelta64):  # which is a Number, and may equal a datetime.timedelta
        return stable_hash(key.astype("m8[s]").item())
    if isinstance(key, numbers.Number | np.bool_):
        return hash(key)
    if isinstance(key, datetime.timedelta):
        return hash((key.days, key.seconds))
    if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        return hash(key.timestamp())
    if isinstance(key, datetime.date):
        return hash(key.timetuple()[:6])
    if isinstance(key, enum.Enum):
        return stable_hash(key.name)
    if dataclasses.is_dataclass(key) and not isinstance(key, type) and _compares_fields(key):
        fields = [field.name for field in dataclasses.fields(key) if _hashes(field)]
        return stable_hash(tuple(getattr(key, name) for name in fields))
    if unseal(seal(key)) != key:
        raise TypeError(f"a copy of this {type(key).__name__} does not equal it")
    return 0  # nothing is known of what it equals, so all such keys go to one place


def _compares_fields(key: Any) -> bool:
    """Say whether its class has the ``__eq__`` that `dataclass` writes, which has no file."""
    code = getattr(type(key).__eq__, "__code__", None)
    return code is not None and code.co_filename == "<string>"


def _hashes(field: "dataclasses.Field[Any]") -> bool:
    return field.compare and field.hash is not False
