"""A worker's side of a coded map."""

import copy
import pickle
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks, _dlpack
from codedla._checks import Array, Labels
from codedla.codes.nonlinear.code import Function
from codedla.drivers.map import modules
from codedla.drivers.map.batch import Batch, Form, Leaves, take_apart, tupled
from codedla.drivers.operands import batches
from codedla.pools.work import Step, Work

_ONE_ARGUMENT = Form(tupled(tupled(None), take_apart("", {}, [], False)), ((),), ())


class Batched:
    """A user's function, checked to give a row for each input. It is unpickled on first use."""

    def __init__(self, pickled: Array) -> None:
        self._pickled = pickled
        self._func = None
        self.takes = _ONE_ARGUMENT  # what the arrays that a code passes stand for
        self.gave: Form | None = None  # and those that it gets back
        self.labels: Labels = ()  # of the last result, less those of its rows

    def load(self) -> Any:
        if self._func is None:
            self._func = pickle.loads(self._pickled.data)
            if modules.is_module(self._func):
                modules.settle(self._func)
        return self._func

    def __call__(self, packed: Array) -> Array:
        ys = self.apply(self.takes.unpack(packed))
        self.gave = ys.form()
        return ys.packed()

    def apply(self, xs: Batch) -> Batch:
        func = self.load()
        if modules.is_module(func):
            found = modules.infer(func, xs)
        else:
            args, kwargs = xs.value(partial(np.require, requirements="W"))
            found = func(*args, **kwargs)
        leaves: Leaves = []
        nesting = take_apart("func's result", found, leaves, settings=False)
        if not leaves:
            raise ValueError(f"func must map a batch to a batch, but gave {found!r}")
        self.labels = sum((_checks.labels(value, first_axis=1) for _, value in leaves), ())
        return Batch(nesting, [_rows(name, value, len(xs)) for name, value in leaves])

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return Batched, (self._pickled,)


def _rows(name: str, value: Any, count: int) -> Array:
    ys = batches.uncoerced(name, value.cpu() if _dlpack.is_tensor(value) else value)
    if ys.shape[:1] != (count,):
        what = f"has shape {ys.shape}" if ys.ndim else f"is a single {type(value).__name__}"
        raise ValueError(f"func must map a batch to a batch, but for {count} inputs {name} {what}")
    return ys


class Queries(NamedTuple):
    own: dict[int, Any]
    extra: dict[int, Any]
    packed: Form | None  # what a code's arrays stand for. Or else they are batches, for func itself
    cost: float  # of each, in shares of 1/n of the batch


class Answer(NamedTuple):
    ys: Any  # a batch, or a code's array
    labels: Labels
    packed: Form | None  # what that array stands for, if func gave it


class MapBlock:
    """As an update, it is its own block."""

    def __init__(self, func: Batched, coded: Function) -> None:
        self._func = func
        self._coded = coded

    def __call__(self, before: None) -> "MapBlock":
        self._func.load()
        return self

    def own(self, request: Queries) -> Work:
        return self._steps(request, request.own)

    def extra(self, request: Queries, wanted: list[int]) -> Work:
        return self._steps(request, {piece: request.extra[piece] for piece in wanted})

    def _steps(self, request: Queries, queries: dict[int, Any]) -> Work:
        func = self._func
        for count, (piece, query) in enumerate(queries.items(), 1):
            func.gave = None
            if request.packed is None:
                ys: Any = func.apply(query)
            else:
                func.takes = request.packed
                ys = self._coded(query)
            if request.extra:  # func may run again, and overwrite it, before it has been sent
                ys = copy.deepcopy(ys)
            answer = Answer(ys, func.labels, func.gave)
            yield Step(piece, answer, request.cost, count == len(queries))
