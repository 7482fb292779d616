"""Adding up large pieces among the ranks: a reduce-scatter, and then an all-gather.

Each *adder* gets one slice of every piece, adds those in the plan's order, and sends its subtotal
to all. Every entry is added just once, so all ranks that finish hold the same bits. With n adders,
each sends 2 (n - 1) / n of a piece, as in a ring.
"""

import math
import pickle
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.pools.peers.agreement import Accept
from codedla.pools.peers.courier import Courier, Delivery
from codedla.pools.peers.messages import Answer, Minutes, Plan, Slices, Subtotal
from codedla.pools.wire import channels, payloads
from codedla.pools.wire.payloads import Payload
from codedla.pools.work import Added

LEAST_BYTES = 2**16  # smaller pieces are quicker sent to the chair
LEAST_SLICE_BYTES = 2**14


class Form(NamedTuple):
    """Of an array, or of a tuple of arrays."""

    arrays: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]  # their shapes and dtypes
    bare: bool

    @classmethod
    def of(cls, value: Any) -> "Form | None":
        """Return None unless the value is worth adding up this way."""
        arrays = _arrays(value)
        if not all(type(a) is np.ndarray and not a.dtype.hasobject for a in arrays):
            return None
        if sum(a.nbytes for a in arrays) < LEAST_BYTES:
            return None
        return cls(tuple((a.shape, a.dtype) for a in arrays), type(value) is not tuple)

    @property
    def nbytes(self) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.arrays)

    def most_adders(self) -> int:
        return self.nbytes // LEAST_SLICE_BYTES

    def spans(self, index: int, count: int) -> list[slice]:
        """Return one of so many slices of each flattened array."""
        sizes = (math.prod(shape) for shape, _ in self.arrays)
        return [slice(size * index // count, size * (index + 1) // count) for size in sizes]

    def of_slices(self, index: int, count: int) -> list[Any]:
        pairs = zip(self.spans(index, count), self.arrays, strict=True)
        return [((span.stop - span.start,), dtype) for span, (_, dtype) in pairs]


class Division(NamedTuple):
    """Who adds what."""

    accept: Accept
    form: Form
    groups: list[list[int]]  # of pieces
    holders: dict[int, int]  # by piece
    adders: list[int]


class _Exchange:
    """One attempt's, on one rank. Its messages come in any order."""

    def __init__(self) -> None:
        self.plan: Division | None = None
        self.minutes: Minutes | None = None
        self.slices: dict[int, list[Array]] = {}  # by piece: the bytes of each array's
        self.subtotals: dict[int, tuple[memoryview, bool]] = {}  # by adder, and if it overflowed


class Exchanges:
    """It calls ``deliver(chair, accept, answer)`` when one is complete."""

    def __init__(
        self,
        rank: int,
        others: list[int],
        courier: Courier,
        deliver: Callable[[int, Accept, Answer], None],
    ) -> None:
        self._rank, self._others, self._courier, self._deliver = rank, others, courier, deliver
        self._open: dict[int, dict[int, _Exchange]] = {}  # by round and ballot
        self.pieces: dict[int, Any] = {}  # those that this rank has made in its current round

    def is_open(self, number: int) -> bool:
        return number in self._open

    def finish(self, number: int) -> None:
        self._open.pop(number, None)

    def close(self, before: int) -> None:
        if self._open:
            self._open = {k: each for k, each in self._open.items() if k >= before}

    def start(self, plan: Division, minutes: Minutes) -> None:
        message, payload = Plan(*plan.accept[:2]), payloads.pack(plan)
        for rank in self._others:
            self._courier.send(rank, message, payload, minutes)
        self.hear(Delivery(self._rank, message, payload, minutes))

    def hear(self, delivery: Delivery) -> None:
        sender, message, payload, minutes = delivery
        exchange = self._open.setdefault(message.round, defaultdict(_Exchange))[message.ballot]
        if type(message) is Plan:
            exchange.plan, exchange.minutes = payloads.unpack(payload), minutes
            self._scatter(exchange, exchange.plan)
        elif type(message) is Slices:
            arrays = payloads.unpack(payload)
            each = len(arrays) // len(message.pieces)
            for place, piece in enumerate(message.pieces):
                exchange.slices[piece] = arrays[place * each : (place + 1) * each]
        else:
            exchange.subtotals[sender] = payload[0], message.overflowed
        if (plan := exchange.plan) is None:
            return
        if len(exchange.slices) == len(plan.holders):
            self._add(exchange, plan)
        if len(exchange.subtotals) == len(plan.adders):
            self._conclude(exchange, plan)

    def _scatter(self, exchange: _Exchange, plan: Division) -> None:
        mine = [piece for piece, holder in plan.holders.items() if holder == self._rank]
        if not mine or plan.accept.round != self._courier.passed or not self.pieces:
            return  # in the latter cases, it has left the round
        flat = [[array.reshape(-1) for array in _arrays(self.pieces[piece])] for piece in mine]
        count = len(plan.adders)
        for turn in range(count):
            index = (self._rank + 1 + turn) % count  # so that all start with different adders
            spans = plan.form.spans(index, count)
            slices = [
                [array[span].view(np.uint8) for array, span in zip(arrays, spans, strict=True)]
                for arrays in flat
            ]
            if plan.adders[index] == self._rank:
                exchange.slices.update(zip(mine, slices, strict=True))
            else:
                payload = payloads.pack([array for arrays in slices for array in arrays])
                message = Slices(*plan.accept[:2], mine)
                self._courier.send(plan.adders[index], message, payload)

    def _add(self, exchange: _Exchange, plan: Division) -> None:
        forms = plan.form.of_slices(plan.adders.index(self._rank), len(plan.adders))
        (memory,) = payloads.allocate([channels.length(forms)])
        overflows: list[str] = []
        with np.errstate(all="ignore", over="call", call=lambda kind, _: overflows.append(kind)):
            for place, total in enumerate(channels.views(forms, memory)):
                terms = {p: each[place].view(total.dtype) for p, each in exchange.slices.items()}
                groups = [[terms[piece] for piece in group] for group in plan.groups]
                _sum([_sum(group) if len(group) > 1 else group[0] for group in groups], total)
        exchange.slices.clear()
        exchange.subtotals[self._rank] = memory, bool(overflows)
        message = Subtotal(*plan.accept[:2], bool(overflows))
        for rank in self._others:
            self._courier.send(rank, message, [memory])

    def _conclude(self, exchange: _Exchange, plan: Division) -> None:
        assert exchange.minutes is not None
        del self._open[plan.accept.round][plan.accept.ballot]
        subtotals, overflows = zip(*(exchange.subtotals[r] for r in plan.adders), strict=True)
        label = memoryview(pickle.dumps((plan.form, any(overflows))))
        chair = plan.accept.ballot % (len(self._others) + 1)
        self._deliver(chair, plan.accept, Answer(exchange.minutes, [label, *subtotals]))


def forms_of(values: list[Any]) -> list[Form] | None:
    """Return None unless there are values, and all are worth adding up among the ranks."""
    forms = [form for form in map(Form.of, values) if form is not None]
    return forms if forms and len(forms) == len(values) else None


def joined(payload: Payload) -> Added:
    """Return the sum in an answer of slices, in new memory."""
    form, overflowed = pickle.loads(payload[0])
    totals = [np.empty(shape, dtype) for shape, dtype in form.arrays]
    count = len(payload) - 1
    for index, memory in enumerate(payload[1:]):
        slices = channels.views(form.of_slices(index, count), memory)
        for total, span, values in zip(totals, form.spans(index, count), slices, strict=True):
            total.reshape(-1)[span] = values
    return Added(totals[0] if form.bare else tuple(totals), overflowed)


def _arrays(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def _sum(terms: list[Array], out: Array | None = None) -> Array:
    if out is not None and len(terms) == 1:
        out[...] = terms[0]
        return out
    total = np.add(terms[0], terms[1], out=out)
    for term in terms[2:]:
        total += term
    return total
