"""A worker's side of a coded sum."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codedla._checks import Array, Unchanged
from codedla.codes.gradient.code import Duties, Weights
from codedla.drivers.sum import summands
from codedla.drivers.sum.summands import Summand
from codedla.pools.wire import payloads
from codedla.pools.wire.digest import digest
from codedla.pools.wire.payloads import Carried
from codedla.pools.work import Step, Work

Total: TypeAlias = Generator[Any, None, Summand | None]

_RUN = 64  # parts that are added one after another. More are halved, so that rounding stays small


class Request(NamedTuple):
    """Any argument. A plain array goes bare instead, unless the fallback is asked for."""

    carried: Carried
    fallback: bool


def request_for(x: Any, fallback: bool) -> Array | Request:
    """Return a snapshot of x, since a late worker may get it after the call has returned."""
    if type(x) is np.ndarray and not x.dtype.hasobject and not fallback:
        return x.copy(order="K")
    return Request(payloads.snapshot(x), fallback)


def argument(request: Array | Request) -> Any:
    return payloads.restore(request.carried) if isinstance(request, Request) else request


class Recall(NamedTuple):
    """A request for the parts themselves. Each is a piece."""

    own: list[int]
    digests: bool  # in their place


class Weighted(NamedTuple):
    """A piece in double precision, with what the root needs to undo that."""

    value: Summand
    dtypes: list[np.dtype[Any]]
    magnitudes: list[float]  # of integers: the sum of each chunk's largest


class SumBlock:
    """As an update, it is its own block."""

    def __init__(
        self,
        functions: Carried,  # func and load
        duties: list[Duties],  # the code's, and its fallback's if its pieces are weighted
        chunks: dict[int, range],
        part_cost: float,
    ) -> None:
        self._functions = functions
        self._duties = duties
        self._chunks = chunks
        self._part_cost = part_cost
        self._parts: dict[int, Any] = {}
        self._loaded = Unchanged("load")

    def __call__(self, before: None) -> "SumBlock":
        self._func, self._load = payloads.restore(vars(self).pop("_functions"))
        return self

    def keep(self, parts: dict[int, Any]) -> "SumBlock":
        for number, part in parts.items():
            self._parts[number] = part if self._load is None else self._loaded.add(self._load(part))
        self._loaded.check()
        return self

    def confirm(self, digests: dict[int, int]) -> "SumBlock":
        for number, expected in digests.items():
            if digest(self._parts[number]) != expected:
                raise ValueError(f"load gives other data for part {number} than it did before")
        return self

    def own(self, request: Array | Request | Recall) -> Work:
        if isinstance(request, Recall):
            return self.extra(request, request.own)
        return self._steps(request, lambda duties: duties.own)

    def extra(self, request: Array | Request | Recall, wanted: list[int]) -> Work:
        if isinstance(request, Recall):
            form = digest if request.digests else payloads.snapshot
            return (Step(i, form(self._parts[i]), 0.0, i == wanted[-1]) for i in wanted)
        return self._steps(request, lambda duties: {piece: duties.extra[piece] for piece in wanted})

    def _steps(
        self, request: Array | Request, choose: Callable[[Duties], dict[int, Weights]]
    ) -> Work:
        x = argument(request)
        fallback = isinstance(request, Request) and request.fallback
        pieces = choose(self._duties[fallback])
        compute = self._weighted if len(self._duties) > 1 and not fallback else self._plain
        for count, (piece, weights) in enumerate(pieces.items(), 1):
            value = yield from compute(x, weights)
            yield Step(piece, value, 0.0, count == len(pieces))

    def _plain(self, x: Any, weights: Weights) -> Total:
        total = None
        for chunk in weights:
            term = yield from self._total(x, self._chunks[chunk])
            needs_no_copy = total is None and len(self._chunks[chunk]) > 1
            total = term if needs_no_copy else summands.add(total, term)
        return total

    def _weighted(self, x: Any, weights: Weights) -> Generator[float, None, Weighted | None]:
        total = None
        seen = []
        for chunk, weight in weights.items():
            if (term := (yield from self._total(x, self._chunks[chunk]))) is not None:
                total = summands.add(total, summands.widened(term), weight)
                seen.append([(a.dtype, _magnitude(a)) for a in summands.arrays(term)])
        if total is None:
            return None
        by_array = list(zip(*seen, strict=True))
        return Weighted(
            total,
            [np.result_type(*(dtype for dtype, _ in each)) for each in by_array],
            [sum(magnitude for _, magnitude in each) for each in by_array],
        )

    def _total(self, x: Any, parts: Sequence[int]) -> Total:
        return self._add_up(x, parts)

    def _add_up(self, x: Any, parts: Sequence[int]) -> Total:
        """Return the sum of some parts, which is func's own array if there is just one."""
        if len(parts) > _RUN:
            first = yield from self._add_up(x, parts[: len(parts) // 2])
            second = yield from self._add_up(x, parts[len(parts) // 2 :])
            return summands.add(first, second)
        total = None
        for part in parts:
            term = summands.of(self._func(x, self._parts[part]))
            total = term if len(parts) == 1 else summands.add(total, term)
            yield from self._after_part()
        return total

    def _after_part(self) -> Work:
        yield self._part_cost


def _magnitude(array: Array) -> float:
    return float(np.abs(array.astype(float)).max(initial=0)) if array.dtype.kind in "iu" else 0.0
