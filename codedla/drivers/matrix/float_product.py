"""Products in floating point."""

import dataclasses
import itertools
import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla._errors import CodedlaError, DecodeError
from codedla.codes import accuracy
from codedla.drivers.matrix.checksum import Checksum, Sampler, row_weights
from codedla.drivers.matrix.collector import CarefulCollector, ProductCollector, Staged
from codedla.drivers.matrix.guess import Guess, relative_error
from codedla.drivers.matrix.inquest import Inquest, Piece, Verdict
from codedla.drivers.matrix.operations import Gram, Normal, Sketch, Term
from codedla.drivers.matrix.product import Assignment, Product
from codedla.drivers.matrix.scaler import Scaler
from codedla.drivers.matrix.worker import roundings
from codedla.drivers.operands import row_norms, scaling
from codedla.drivers.operands.operand import Operand
from codedla.kernels.rows import Rows
from codedla.pools.work import PerWorker

# A reply is wrong only if it is this many times further off than rounding is expected to be.
_FAULT_MARGIN = 4
# A fault just under that, hidden among several checks, may be this much larger again.
_HIDDEN_FAULT = 4


def _double(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64)


class _Dtypes(NamedTuple):
    result: np.dtype[Any]
    double: np.dtype[Any]
    parts: np.dtype[Any]  # a real matrix takes a complex vector as two real ones

    @classmethod
    def of(cls, matrix: np.dtype[Any], vector: np.dtype[Any]) -> "_Dtypes":
        _checks.floating("the vector", vector)
        result = np.promote_types(matrix, vector)
        parts = result if matrix.kind == "c" else np.dtype(result.char.lower())
        return cls(result, _double(result), parts)


class _Call(NamedTuple):
    x: Array
    request: Array  # what the workers get for it
    more: Array | None  # the exponents taken out of its columns
    dtypes: _Dtypes


class _Suspect(NamedTuple):
    """The pieces of a product that failed its check."""

    pieces: list[Piece]


# None says that the round must be repeated in double precision.
_Outcome: TypeAlias = Array | Guess | _Suspect | None


class FloatProduct(Product):
    """Holds the accuracy promise: scales rows and vectors, and limits a decode's gain.

    Parity is kept in double precision whatever the matrix, so that a vector's precision alone
    decides a product's.
    """

    _edges: list[int]  # where each data piece starts in a decode's room, and where the last ends
    # Where each row lies in that room, and in the plain pieces, if they do not lead them in order.
    _among_rooms: Array | None = None
    _among_replies: Array | None = None
    _sparse = False

    def __init__(self, assignment: Assignment, A: Any, nbytes: float) -> None:
        demand = assignment.demand
        self._dtype, self._roundings = _checks.floating("A", A.dtype), roundings(A.shape[1])
        margin = _FAULT_MARGIN * _HIDDEN_FAULT if demand.errors else 1
        limit = accuracy.gain_limit(np.float64, self._roundings)
        demand = dataclasses.replace(demand, gain=limit / margin)
        super().__init__(assignment._replace(demand=demand), A, nbytes)
        self._codec = self._decoder.codec
        self._all_parity = self._codec.parity == self._codec.n
        self._always_double = bool(demand.errors) or self._all_parity
        self._needed_double = False  # in the last round, and so probably in the next
        self._decodes_need_double = bool(self._codec.parity)  # the last did, or none is known
        single = accuracy.gain_limit(np.float32, self._roundings) if assignment.amplify else 1.0
        self._limits = limit, max(1.0, single)
        self._noise = _FAULT_MARGIN * self._roundings / 2 * accuracy.roundoff(np.float64)
        self._dtypes: dict[np.dtype[Any], _Dtypes] = {}  # by the vector's
        self._checked = bool(assignment.check) and not demand.errors  # which has its own test
        self._sampler = Sampler(always=assignment.check == "always")
        self._checksum: Checksum | None = None
        self._measure(A)

    def _measure(self, A: Operand) -> None:
        self._take_norms(row_norms.log_norms(A))
        if self._checked:
            weights = row_weights(self._scaler.exponents, self._dtype)
            self._checksum = Checksum(weights, A.combine_rows(weights), self._dtype)

    def _take_norms(self, logs: Array) -> None:
        self._scaler = Scaler(
            logs,
            self._dtype,
            parity=bool(self._codec.parity),
            all_parity=self._all_parity,
            correcting=bool(self._demand.errors),
        )

    def _room(self, vectors: int, dtype: np.dtype[Any]) -> tuple[Array, Rows]:
        """Return room for the data pieces, padding included, and flat views of them."""
        edges = self._edges
        z = np.empty(edges[-1] * vectors, dtype)
        pieces = [z[start * vectors : stop * vectors] for start, stop in itertools.pairwise(edges)]
        return z.reshape(-1, vectors), pieces

    def _in_order(self, room: Array) -> Array:
        return room[: self.rows] if self._among_rooms is None else room.take(self._among_rooms, 0)

    def _rows_in(self, piece: int) -> slice | Array:
        return slice(*self._edges[piece : piece + 2])

    def multiply(self, x: Array) -> Array:
        return self.estimate(x, math.inf)[0]

    def estimate(self, x: Array, deadline: float) -> tuple[Array, float]:
        if (dtypes := self._dtypes.get(x.dtype)) is None:
            dtypes = self._dtypes[x.dtype] = _Dtypes.of(self._dtype, x.dtype)
        if not (self.rows and x.size):
            return np.zeros((self.rows, x.shape[1]), dtypes.result), 0.0
        dtype = dtypes.double if self._foresees_double() else dtypes.result
        request, more = self._scaler.request(x, dtype)
        call = _Call(x, request, more, dtypes)
        finish, due = partial(self._finish, call), time.monotonic() + deadline
        order, new = self._order(request), partial(self._collector, request, due)
        ask = self._crew.repeat if deadline == math.inf and order is request else self._crew.ask
        outcome = ask(order, new, finish)  # type: ignore[arg-type]
        if outcome is None:
            request = request.astype(_double(request.dtype))
            new = partial(self._collector, request, due)
            outcome = self._crew.ask(request, new, finish, again=True)
        if isinstance(outcome, np.ndarray):
            return outcome, 0.0
        assert outcome is not None
        return outcome if isinstance(outcome, Guess) else (self._corrected(call, outcome), 0.0)

    def _foresees_double(self) -> bool:
        """Say whether a round in single precision would probably have to be repeated."""
        if self._always_double or self._needed_double:
            return True
        return self._decodes_need_double and self._crew.expects_late()

    def multiply_carefully(self, x: Array) -> Array:
        if self._scaler.scales is None or self._always_double:  # it mixes no rows, or always does
            return self.multiply(x)
        dtypes = _Dtypes.of(self._dtype, x.dtype)
        call = _Call(x, *self._scaler.request(x, dtypes.double), dtypes)
        new = partial(CarefulCollector, self._decoder, self._limits[0])
        outcome = self._crew.ask(self._order(call.request), new, partial(self._finish, call))
        assert isinstance(outcome, np.ndarray | _Suspect)
        return self._corrected(call, outcome) if isinstance(outcome, _Suspect) else outcome

    def sketch(self, sketch: Sketch) -> Array | None:
        if self._demand.errors or self._scaler.extreme(self._scaler.exponents):
            return None
        double = _double(self._dtype)
        form = np.empty((0, sketch.shape[1]), double)
        call = _Call(form, form, None, _Dtypes.of(self._dtype, double))

        def finish(collector: ProductCollector) -> Array | None:
            y = self._decode(call, collector)[0]
            mix = np.random.default_rng(0).standard_normal((sketch.shape[1], 1))
            if self._checksum is None or self._checksum.misfit(sketch.matrix @ mix, y @ mix) <= 1:
                return y
            return None  # plain products will find the culprit

        return self._crew.ask(sketch, partial(self._collector, form), finish)

    def normal(self, x: Array) -> Array | None:
        if self._layout.data_pieces * self.columns > self.rows * self._demand.workers:
            return None  # the replies would be larger than two plain rounds'
        return self._sum(Normal(x.astype(np.promote_types(self._dtype, x.dtype))))

    def gram(self) -> Array | None:
        if self._sparse or self._layout.data_pieces * self.columns > self.rows:
            return None
        return self._sum(Gram(self.columns))

    def _sum(self, request: Term) -> Array | None:
        if self._scaler.scales is not None or self._sampler.always:
            return None

        def finish(collector: ProductCollector) -> Array:
            assert collector.plain_pieces is not None
            return request.total(collector.plain_pieces)

        return self._crew.ask(request, partial(ProductCollector, self._decoder), finish)

    def _order(self, request: Array) -> Array | PerWorker:
        """Return what is sent for a request. Only the request itself can go by a plan."""
        return request

    def _collector(self, request: Array, due: float = math.inf) -> ProductCollector:
        limit, single_limit = self._limits
        first, fallback = (single_limit, limit) if request.dtype.char in "fF" else (limit, 0.0)
        return ProductCollector(self._decoder, first, fallback, due)

    def _finish(self, call: _Call, collector: ProductCollector) -> _Outcome:
        if collector.too_noisy:
            return None
        if self._runtime.peers is None:  # a team's other ranks would not hear of it
            self._needed_double = collector.gain > self._limits[1]
            if collector.mixed:
                self._decodes_need_double = self._needed_double
        y, error = self._decode(call, collector)
        if error:
            return Guess(y, error)
        sound = self._checksum is None or self._sampler.passes(self._checksum, call.x, y)
        if sound or not collector.complete:
            return y
        return _Suspect([(worker, piece, v.copy()) for worker, piece, v in collector.pieces()])

    def _corrected(self, call: _Call, failed: _Suspect) -> Array:
        """Return the product without the workers that spoilt it, and trust those no more."""
        self._sampler.always = True
        request = call.request.astype(_double(call.request.dtype))
        new = partial(
            Inquest, self._layout, self._demand, failed.pieces, partial(self._trial, call)
        )
        problem = "a product failed its check, so some worker's memory or arithmetic is faulty"
        try:
            verdict = self._crew.ask(request, new, self._verdict, again=True)
        except CodedlaError as error:
            raise DecodeError(f"{problem}, and too few answer to tell which: {error}") from error
        if verdict is None:
            raise DecodeError(f"{problem}, and too few are sound to do without it")
        if verdict.culprits:
            problem = (
                f"{self._crew.exclude(verdict.culprits)} gave wrong results and will be left out"
            )
        warnings.warn(f"{problem}; the product has been corrected", RuntimeWarning, stacklevel=2)
        return verdict.product

    def _verdict(self, inquest: Inquest) -> Verdict | None:
        if inquest.verdict is not None:
            self._crew.blame(inquest.verdict.culprits)
        return inquest.verdict

    def _trial(self, call: _Call, pieces: list[Piece]) -> tuple[float, Array] | None:
        assert self._checksum is not None
        single = [value for _, _, value in pieces if value.dtype.char in "fF"]
        collector = ProductCollector(self._decoder, self._limits[bool(single)])
        for piece in pieces:
            collector.add(*piece)
            if collector.enough(0):
                y = self._decode(call, collector)[0]
                return self._checksum.misfit(call.x, y), y
        return None

    def _decode(self, call: _Call, collector: ProductCollector) -> tuple[Array, float]:
        _, request, more, dtypes = call
        plain = (
            None if self._scaler.copies_scaled or self._demand.errors else collector.plain_pieces
        )
        if plain is not None and more is None:
            y = np.concatenate(plain, dtype=dtypes.parts)
            y = y[: self.rows] if self._among_replies is None else y.take(self._among_replies, 0)
            return (y if dtypes.parts is dtypes.result else y.view(dtypes.result)), 0.0
        z, lost = self._assemble(collector, request)
        error = 0.0
        if not collector.complete:
            error = relative_error(z, self._missing(lost), self._scaler, more)
        y = z if z.dtype == dtypes.parts else np.empty(z.shape, dtypes.parts)
        if self._scaler.scales is None:
            scaling.rescale(z, 0 if more is None else more, y)
        else:
            self._scaler.scales.apply(z, y, more)
        return y.view(dtypes.result), error

    def _assemble(self, collector: ProductCollector, request: Array) -> tuple[Array, Array]:
        """Return the scaled product, and the share of each data piece that is missing from it."""
        z, out = self._room(request.shape[1], _double(request.dtype))
        if collector.staged is None:
            collector.staged = self._stage(collector)
        codewords, loads = collector.staged
        with np.errstate(all="ignore"), self._correcting(collector) as wrong:
            for load in loads:
                load()
            lost, found = self._codec.decode(out, codewords, collector.plans, self._noise)
            wrong += found
        return self._in_order(z), lost

    def _stage(self, collector: ProductCollector) -> Staged:
        staged = Staged([{} for _ in collector.blocks], [])
        for codeword, replies in enumerate(collector.blocks):
            for index, reply in replies.items():
                block, load = self._block(codeword * self._codec.n + index, reply)
                staged.codewords[codeword][index] = block.ravel()
                if load is not None:
                    staged.loads.append(load)
        return staged

    def _block(self, piece: int, reply: Array) -> tuple[Array, Callable[[], object] | None]:
        """Return room for a reply, scaled and in double precision, and what writes it there."""
        original, double = self._layout.copy_of(piece), _double(reply.dtype)
        scaled = original is None or self._scaler.inverse is None or self._scaler.copies_scaled
        height = (
            len(reply) if original is None else self._edges[original + 1] - self._edges[original]
        )
        if scaled and reply.dtype == double and reply.flags.c_contiguous and len(reply) == height:
            return reply, None
        block = np.zeros((height, reply.shape[1]), double)
        if scaled:
            return block, partial(np.copyto, block[: len(reply)], reply)
        assert original is not None
        assert self._scaler.inverse is not None
        rows = self._rows_in(original)
        count = len(self._scaler.exponents[rows])
        return block, partial(self._scaler.inverse.loader(rows), reply[:count], block[:count])

    def _missing(self, lost: Array) -> Array:
        """Return the share of each row that a guess lacks, given that of each data piece."""
        missing, pieces = self._room(1, np.dtype(np.float64))
        for piece, share in zip(pieces, lost, strict=True):
            piece[...] = share
        return self._in_order(missing)[:, 0]
