"""A dense product's pieces: placing rows in them, and reading the rows back.

A *stripe* is the rows at one offset in all the pieces of a codeword. It is a codeword itself, so
its data can be decoded from the same workers as a product.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes import accuracy
from codedla.drivers.matrix import encoding, survey
from codedla.drivers.matrix.collector import ProductCollector
from codedla.drivers.matrix.dense.placement import Placement, owned_pieces
from codedla.drivers.matrix.dense.worker import EditableBlock, Stripes
from codedla.drivers.matrix.float_product import FloatProduct
from codedla.drivers.matrix.product import Assignment, Batch
from codedla.drivers.matrix.slabs import Layer
from codedla.drivers.matrix.worker import Share
from codedla.drivers.operands import row_norms
from codedla.drivers.operands.operand import Operand
from codedla.io import limits

_SLAB_ENTRIES = 2**22  # that one round reads
_LARGE_BYTES = 2**26


class Striped(NamedTuple):
    """Some stripes of one codeword."""

    codeword: int
    offsets: Array
    rows: Array  # (k, offsets): the matrix's row in each place, or -1
    values: Array  # (k, offsets, columns)


class StripedProduct(FloatProduct):
    def __init__(self, assignment: Assignment, A: Any) -> None:
        self._logs: Array | None = None  # of the rows' norms, if the root has measured them
        self._watch: Callable[[Operand], bool] | None = None
        super().__init__(assignment, A, math.prod(A.shape) * A.dtype.itemsize)
        self._work = np.promote_types(self._dtype, np.float64)
        self._storage = encoding.Storage(EditableBlock, self._work, self._dtype, self._work)
        owned = owned_pieces(self._layout) if isinstance(A, Operand) else None
        self.follows_shares = owned is not None
        if owned is None or self._demand.shares is None:
            self._place(Placement.equal(self.rows, self._layout))
        else:
            self._place(Placement.shared(self.rows, owned, self._demand.shares))

    def _place(self, placement: Placement) -> None:
        self._placement = placement
        self._height = height = placement.height
        self._edges = list(range(0, height * self._layout.data_pieces + 1, height))
        self._among_replies = placement.among(placement.heights)
        self._among_rooms = placement.among(np.diff(self._edges))
        row_cost = self._demand.workers / int(placement.heights.sum())
        self._shares = [
            Share(held, own, row_cost, list(map(self._height_of, held)))
            for held, own in zip(self._layout.held, self._layout.own, strict=True)
        ]

    def _height_of(self, piece: int) -> int:
        original = self._layout.copy_of(piece)
        return self._height if original is None else int(self._placement.heights[original])

    def _rows_in(self, piece: int) -> slice | Array:
        return self._placement.rows_in(piece)

    def _measure(self, A: Operand) -> None:
        """A large matrix is surveyed later, while its plain pieces are on their way."""
        if A.sparse:
            super()._measure(A)
        elif A.values.nbytes <= _LARGE_BYTES:
            self._survey(A)

    def _survey(self, A: Operand) -> None:
        found = survey.of(A)
        self._take_norms(found.logs)
        self._logs, self._watch = found.logs, found.fingerprint()
        if self._checked:
            self._checksum = found.checksum

    def watch(self, A: Operand) -> Callable[[Operand], bool]:
        return self._watch or super().watch(A)

    def piece_bytes(self) -> float:
        return self._height * self.columns * self._dtype.itemsize

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def encoder(layer: Layer) -> encoding.Encoder:
            return encoding.Encoder(A, self._layout, [layer], self._storage, self._placement)

        unscaled = encoder(Layer.scaled(self._codec.encoder, None))
        yield from unscaled.rooms(self._shares)
        if early := not A.sparse and self._logs is None:
            yield from unscaled.whole_pieces()
            self._survey(A)
        scaler = self._scaler
        scaled = encoder(Layer.scaled(self._codec.encoder, scaler.inverse, scaler.copies_scaled))
        if scaler.copies_scaled or not early:
            yield from scaled.whole_pieces()
        yield from scaled.slabs()

    def read_rows(self, index: Array) -> Array:
        # A repair comes here unasked, perhaps for a matrix that the root has never held.
        size, (most, limit) = len(index) * self.columns * self._dtype.itemsize, limits.memory()
        if size > most / 2:
            raise ValueError(
                f"reading the matrix back from its workers would take {size / 2**30:.3g} GiB on "
                f"the root, which is more than half of {limit}"
            )
        found = np.empty((len(index), self.columns), self._dtype)
        for slab in self._slabs_of(index, self.columns):
            for _, _, rows, values in self._read(slab):
                places = np.searchsorted(index, rows).clip(max=len(index) - 1)
                wanted = index[places] == rows
                found[places[wanted]] = values[wanted]
        if self._sound(index, found):
            return found
        self._sampler.always = True  # so that products find the culprit, and do without it
        return super().read_rows(index).astype(self._dtype)

    def diagonal(self) -> Array:
        found = np.empty(min(self.rows, self.columns), self._dtype)
        places = np.arange(self._codec.k)
        for slab in self._slabs_of(np.arange(len(found)), len(places)):
            # Each piece sends the columns that all the rows of a stripe need.
            columns = {c: self._rows_of(c, at).T.clip(0, len(found) - 1) for c, at in slab.items()}
            for _, _, rows, values in self._read(slab, columns):
                wanted = (rows >= 0) & (rows < len(found))
                found[rows[wanted]] = values[places, :, places][wanted]
        return found

    def _sound(self, index: Array, values: Array) -> bool:
        """Say whether rows that were read agree with what the root knows of them."""
        if self._checksum is None:
            return True
        if len(index) == self.rows:
            x = np.random.default_rng(0).standard_normal((self.columns, 1)).astype(self._dtype)
            with np.errstate(all="ignore"):
                if self._checksum.misfit(x, values @ x) > 1:
                    return False
        if self._logs is None:
            return True
        logs = row_norms.log_norms(Operand(values))
        return np.allclose(logs, self._logs[index], 0, 4 * accuracy.promise(self._dtype))

    def _stripes_of(self, index: Array) -> Array:
        """Return a number for the stripe of each of these rows, good until the pieces grow."""
        pieces, offsets = self._placement.locate(index)
        return pieces // self._codec.k * self._height + offsets

    def _slabs_of(self, index: Array, width: int) -> Iterator[dict[int, Array]]:
        """Yield the offsets of these rows' stripes by codeword, as many as suit one round."""
        stripes = np.unique(self._stripes_of(index))
        step = max(1, _SLAB_ENTRIES // (self._codec.k * width))
        for start in range(0, len(stripes), step):
            codewords, offsets = np.divmod(stripes[start : start + step], self._height)
            yield {codeword: offsets[span] for codeword, span in spans(codewords)}

    def _rows_of(self, codeword: int, offsets: Array) -> Array:
        pieces = codeword * self._codec.k + np.arange(self._codec.k)
        return self._placement.rows_at(pieces[:, None], offsets)

    def _read(
        self, offsets: dict[int, Array], columns: dict[int, Array] | None = None
    ) -> list[Striped]:
        def finish(collector: ProductCollector) -> list[Striped]:
            with np.errstate(all="ignore"), self._correcting(collector) as wrong:
                return [self._decoded(collector, c, at, wrong) for c, at in offsets.items()]

        new = partial(ProductCollector, self._decoder, self._limits[0])
        with self._runtime.setting_up():
            return self._crew.ask(Stripes(self._codec.n, offsets, columns), new, finish)

    def _decoded(
        self, collector: ProductCollector, codeword: int, offsets: Array, wrong: list[Any]
    ) -> Striped:
        rows, codec = self._rows_of(codeword, offsets), self._codec
        replies, plan = collector.blocks[codeword], collector.plans[codeword]
        if not (len(plan.wanted) or codec.errors or self._scaler.copies_scaled):
            plain = {codec.copy_of[index]: reply for index, reply in replies.items()}
            return Striped(codeword, offsets, rows, np.stack([plain[d] for d in range(codec.k)]))
        blocks = {}
        for index, reply in replies.items():
            if (original := codec.copy_of[index]) >= 0 and not self._scaler.copies_scaled:
                reply = self._scaled(rows[original], reply)
            blocks[index] = np.require(reply, self._work, ["C", "A"]).ravel()
        data = np.empty((*rows.shape, reply.shape[1]), self._work)
        found = codec.decode(data.reshape(codec.k, -1), [blocks], {0: plan}, self._noise)[1]
        wrong += [(codeword, index) for _, index in found]
        values = self._unscaled(rows.ravel(), data.reshape(rows.size, -1))
        return Striped(codeword, offsets, rows, values.reshape(data.shape))

    def _scaled(self, index: Array, values: Array) -> Array:
        """Return these rows as they enter the parity. Those numbered -1 become zeros."""
        scaled = np.empty(values.shape, self._work)
        if self._scaler.inverse is None:
            scaled[...] = values
        else:
            self._scaler.inverse.loader(index)(values, scaled)
        scaled[index < 0] = 0
        return scaled

    def _unscaled(self, index: Array, scaled: Array) -> Array:
        values = np.empty(scaled.shape, self._dtype)
        if self._scaler.scales is None:
            values[...] = scaled
        else:
            self._scaler.scales.loader(index)(scaled, values)
        values[index < 0] = 0
        return values


def spans(keys: Array) -> Iterator[tuple[int, slice]]:
    """Yield each value in a sorted array, and where it is."""
    values, starts = np.unique(keys, return_index=True)
    stops = [*starts[1:].tolist(), len(keys)]
    return zip(values.tolist(), map(slice, starts.tolist(), stops), strict=True)
