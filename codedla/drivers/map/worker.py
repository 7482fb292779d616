"""A worker's side of a coded map."""

import copy
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.codes.nonlinear.code import Function
from codedla.drivers.operands import batches
from codedla.pools.work import Step, Work


class Batched:
    """A user's function, checked to give a row for each input. It is unpickled on first use."""

    def __init__(self, pickled: Array) -> None:
        self._pickled = pickled
        self._func = None
        self.labels: Labels = ()  # of the last result, less those of its rows

    def load(self) -> Any:
        if self._func is None:
            self._func = pickle.loads(self._pickled.data)
        return self._func

    def __call__(self, xs: Array) -> Array:
        func = self.load()
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(func, torch.nn.Module):
            like = next(func.eval().parameters(), torch.empty(0))
            batch = torch.tensor(xs, device=like.device)
            with torch.no_grad():
                found = func(batch.to(like.dtype) if batch.is_floating_point() else batch).cpu()
        else:
            found = func(np.require(xs, requirements="W"))
        if isinstance(found, tuple):
            raise TypeError("func must return one array, not a tuple")
        ys = batches.uncoerced("func's result", found)
        self.labels = _checks.labels(found, first_axis=1)
        if ys.shape[:1] != xs.shape[:1]:
            raise ValueError(
                f"func must map a batch to a batch, but gave shape {ys.shape} for {xs.shape}"
            )
        return ys

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return Batched, (self._pickled,)


class Queries(NamedTuple):
    own: dict[int, Array]
    extra: dict[int, Array]
    coded: bool  # or else they are for func itself
    cost: float  # of each, in shares of 1/n of the batch


class Labelled(NamedTuple):
    """An answer that had labels or a unit. Any other travels bare."""

    ys: Array
    labels: Labels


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

    def _steps(self, request: Queries, queries: dict[int, Array]) -> Work:
        for count, (piece, query) in enumerate(queries.items(), 1):
            answer = (self._coded if request.coded else self._func)(query)
            if request.extra:  # func may run again, and overwrite it, before it has been sent
                answer = copy.deepcopy(answer)
            value = Labelled(answer, self._func.labels) if self._func.labels else answer
            yield Step(piece, value, request.cost, count == len(queries))
