"""Calling the user's functions, with errors that name the part.

A *chunk* is what one batch gives to one partition: for each of its parts that has such keys, a
pickle of the part's number and its values by key.
"""

import io
import pickle
import reprlib
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import cloudpickle

from codedla.drivers.mapreduce import keys
from codedla.pools.wire.payloads import Sealed, seal

Groups: TypeAlias = dict[Any, list[Any]]


class Functions(NamedTuple):
    mapper: Callable[[Any], Any]
    combiner: Callable[[Any, list[Any]], Any] | None
    reducer: Callable[[Any, list[Any]], Any]


def map_part(functions: Functions, number: int, part: Any, chunks: list[io.BytesIO]) -> None:
    """Add a part's values to its batch's chunks."""
    name = f"part {number} ({_short(part)})"
    shares: dict[int, Groups] = defaultdict(dict)
    for key, values in _grouped(functions.mapper, part, name).items():
        try:
            share = shares[keys.partition(key, len(chunks))]
        except TypeError as error:
            raise TypeError(f"the key {_short(key)} of {name} cannot be used: {error}") from error
        if functions.combiner is not None:
            try:
                values = [functions.combiner(key, values)]
            except Exception as error:
                raise _raised("combiner", error, f"the key {_short(key)} of {name}") from error
        share[key] = values
    for partition, share in shares.items():
        try:
            cloudpickle.dump((number, share), chunks[partition], 5)
        except Exception as error:
            raise _unpicklable(share, f"that the mapper gave for {name}", error) from error


def _grouped(mapper: Callable[[Any], Any], part: Any, name: str) -> Groups:
    groups: Groups = defaultdict(list)
    fault = None
    try:
        pairs = mapper(part)
        if isinstance(pairs, Iterable):
            fault = _fill(groups, pairs.items() if isinstance(pairs, Mapping) else pairs)
        else:
            fault = f"it must yield (key, value) pairs, but returned {_short(pairs)}"
    except Exception as error:
        raise _raised("mapper", error, name) from error
    if fault is not None:
        raise TypeError(f"the mapper is at fault on {name}: {fault}")
    return groups


def _fill(groups: Groups, pairs: Iterable[Any]) -> str | None:
    """Return what is wrong with a pair, if anything. Exceptions are the mapper's own."""
    for pair in pairs:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:  # a union would be slower
            return f"it must yield (key, value) pairs, but gave {_short(pair)}"
        key, value = pair
        try:
            groups[key].append(value)
        except TypeError as error:
            return f"the key {_short(key)} is not hashable ({error})"
    return None


def reduce_partition(
    functions: Functions, chunks: Iterable[Any], into: list[Sealed]
) -> Iterator[None]:
    """Append the results by key. It yields after each key."""
    shares = sorted(share for chunk in chunks for share in _read(chunk))  # the numbers differ
    groups: Groups = defaultdict(list)
    for _, share in shares:
        for key, values in share.items():
            groups[key] += values
    results = {}
    for key, values in groups.items():
        try:
            results[key] = functions.reducer(key, values)
        except Exception as error:
            parts = [number for number, share in shares if key in share]
            source = f"part {parts[0]}" if len(parts) == 1 else f"parts {_short(parts)}"
            raise _raised("reducer", error, f"the key {_short(key)}, from {source}") from error
        yield
    try:
        into.append(seal(results))
    except Exception as error:
        raise _unpicklable(results, "that the reducer gave", error) from error


def _read(chunk: Any) -> Iterator[tuple[int, Groups]]:
    stream = io.BytesIO(chunk)
    while stream.tell() < len(chunk):
        yield pickle.load(stream)


def _raised(who: str, error: Exception, where: str) -> RuntimeError:
    lines = "".join(traceback.format_exception_only(error)).split()
    return RuntimeError(f"the {who} failed on {where} with {' '.join(lines)}")


def _unpicklable(values: dict[Any, Any], whose: str, error: Exception) -> TypeError:
    for key, value in values.items():
        for what, thing in (("the key", key), ("a value of the key", value)):
            try:
                seal(thing)
            except Exception as cause:
                return TypeError(f"{what} {_short(key)} {whose} is not picklable: {cause}")
    return TypeError(f"the values {whose} are not picklable: {error}")


def _short(value: Any) -> str:
    if getattr(value, "shape", None):  # their reprs are slow, and long
        return f"{type(value).__name__} of shape {value.shape}"
    return reprlib.repr(value)
