"""A batch as its arrays, each with a row for each input, and the dicts and tuples around them."""

import dataclasses
import functools
import math
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from codedla._checks import Array
from codedla.drivers.operands import batches

_SETTINGS = (bool, int, float, complex, str, bytes, np.generic, type(None))


class _Node(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...]
    children: tuple["Nesting", ...]

    def __reduce__(self) -> tuple[Any, ...]:
        """A class from the user's script must travel by value, which messages do not do."""
        return _node, (_pickled(self.kind), self.keys, self.children)


@functools.lru_cache
def _pickled(kind: type) -> bytes:
    return cloudpickle.dumps(kind)


_unpickled = functools.lru_cache(pickle.loads)


def _node(kind: bytes, keys: tuple[Hashable, ...], children: tuple["Nesting", ...]) -> _Node:
    return _Node(_unpickled(kind), keys, children)


class _Setting(NamedTuple):
    """A single value, which holds for all rows."""

    kind: type  # so that 1, 1.0 and True differ
    value: Hashable


Nesting: TypeAlias = _Node | _Setting | None  # None stands for an array
Leaves: TypeAlias = list[tuple[str, Any]]  # each with the name that an error gives it


def take_apart(name: str, value: Any, leaves: Leaves, settings: bool) -> Nesting:
    """Add what should be arrays to ``leaves``. Without ``settings``, only None may be single."""
    if value is None or (settings and isinstance(value, _SETTINGS)):
        return _Setting(type(value), value)
    kind: type
    if isinstance(value, Mapping):
        entries = dict(value.items())
        kind = type(value) if dataclasses.is_dataclass(value) else dict  # as Hugging Face's are
    elif isinstance(value, tuple):
        entries = dict(enumerate(value))
        kind = type(value) if hasattr(value, "_fields") else tuple
    else:
        leaves.append((name, value))
        return None
    children = [
        take_apart(f"{name}[{key!r}]", entry, leaves, settings) for key, entry in entries.items()
    ]
    return _Node(kind, tuple(entries), tuple(children))


def tupled(*children: Nesting) -> Nesting:
    return _Node(tuple, tuple(range(len(children))), children)


def _put_together(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    if nesting is None:
        return next(leaves)
    if isinstance(nesting, _Setting):
        return nesting.value
    entries = [_put_together(child, leaves) for child in nesting.children]
    if nesting.kind is tuple:
        return tuple(entries)
    if issubclass(nesting.kind, tuple):
        return nesting.kind(*entries)
    named: dict[Any, Any] = dict(zip(nesting.keys, entries, strict=True))
    return named if nesting.kind is dict else nesting.kind(**named)


class Batch:
    def __init__(self, nesting: Nesting, arrays: list[Array]) -> None:
        self.nesting = nesting
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays[0])

    def rows(self, index: slice | Array) -> "Batch":
        """Return a copy of these rows."""
        return Batch(self.nesting, [array[index].copy() for array in self.arrays])

    def value(self, convert: Callable[[Array], Any] = np.asarray) -> Any:
        """Return it as the user would write it."""
        return _put_together(self.nesting, map(convert, self.arrays))

    def form(self) -> "Form":
        shapes = tuple(array.shape[1:] for array in self.arrays)
        return Form(self.nesting, shapes, tuple(array.dtype for array in self.arrays))

    def packed(self) -> Array:
        """Return it as one array, which is what a code works on."""
        if len(self.arrays) == 1:
            return self.arrays[0]
        return np.concatenate([array.reshape(len(self), -1) for array in self.arrays], axis=1)


class Form(NamedTuple):
    """All about a batch but its values and its length."""

    nesting: Nesting
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]

    def unpack(self, packed: Array) -> Batch:
        """Undo `Batch.packed`. Arrays stay as wide as they were packed, but real ones get real."""
        if len(self.shapes) == 1:
            return Batch(self.nesting, [packed])
        edges = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        arrays = []
        for index, columns in enumerate(np.split(packed, edges, axis=1)):
            real = packed.dtype.kind == "c" and self.dtypes[index].kind != "c"
            values = columns.real if real else columns
            arrays.append(np.ascontiguousarray(values).reshape(len(packed), *self.shapes[index]))
        return Batch(self.nesting, arrays)


def joined(blocks: list[Batch]) -> Batch:
    if any(block.nesting != blocks[0].nesting for block in blocks):
        raise ValueError("func's results for two inputs differ in their keys or their nesting")
    columns = zip(*(block.arrays for block in blocks), strict=True)
    return Batch(blocks[0].nesting, [batches.joined(list(arrays)) for arrays in columns])
