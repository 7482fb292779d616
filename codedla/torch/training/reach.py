"""What a loss function can reach beside its arguments."""

import contextlib
import dis
import inspect
import random
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_DEPTH = 4
_WIDTH = 64  # a longer container is taken to hold data
_STATEFUL = Iterator, torch.Generator, np.random.Generator, np.random.RandomState, random.Random


def trainable(loss: Any) -> list[Any]:
    """Return the modules that it names, and the leaf tensors that want gradients."""
    return [
        value
        for value in _reached(loss)
        if isinstance(value, nn.Module | nn.Parameter)
        or (isinstance(value, Tensor) and value.requires_grad and value.is_leaf)
    ]


def has_state(value: Any) -> bool:
    """Say whether it holds an iterator or a random generator, which moves on as it is used."""
    return any(
        isinstance(each, _STATEFUL) and not hasattr(each, "seekable")  # a file is no such iterator
        for each in _reached(value)
    )


def _reached(start: Any) -> list[Any]:
    found, level = {id(start): start}, [start]
    home = getattr(start.func if isinstance(start, partial) else start, "__module__", None)
    for _ in range(_DEPTH):
        inside = [each for value in level for each in _inside(value, home)]
        level = list({id(each): each for each in inside if id(each) not in found}.values())
        found.update((id(each), each) for each in level)
    return list(found.values())


def _inside(value: Any, home: str | None) -> list[Any]:
    """Return what a value refers to. Only the code of the module ``home`` is looked into."""
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, FunctionType):
        return list(_named_by(value)) if value.__module__ == home else []
    if isinstance(value, list | tuple | dict) and len(value) <= _WIDTH:
        return list(value.values() if isinstance(value, dict) else value)
    if type(value).__module__ == home and not isinstance(value, nn.Module):
        return list(getattr(value, "__dict__", {}).values())
    return []


def _named_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for name in _global_names(function.__code__):
        if name in function.__globals__:
            yield function.__globals__[name]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
