"""A dense product whose matrix the workers read and encode. Only its rows' norms reach the root."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from codedla.codes.gradient.code import cut
from codedla.drivers.answers import ask_all
from codedla.drivers.matrix.checksum import Checksum, row_weights
from codedla.drivers.matrix.dense.product import DenseProduct
from codedla.drivers.matrix.parallel.worker import (
    Combine,
    Distribute,
    FileCheck,
    Read,
    Reader,
    SetUpBlock,
    Span,
    joined,
    rows_of,
)
from codedla.drivers.matrix.stored import Progress
from codedla.drivers.operands.row_norms import unpacked
from codedla.io.matrices.raw import RawFile
from codedla.pools.runtime import Crew, Tolerance
from codedla.pools.wire import payloads
from codedla.pools.work import PerWorker

_SLAB_BYTES, _LETTER_BYTES = 2**22, 2**17
_READ_SLABS = 16  # in a round, so that a time-out meant for one round suits it
_LONG_ROW = 1024  # for each worker. With less, the parts' norms would be much of the traffic.
_LEAST_COLUMN_BYTES = 1024  # with fewer, so would the checksum
_READING = 0.3  # of the progress


def all_see(crew: Crew, file: RawFile, demand: Tolerance) -> bool:
    return all(ask_all(crew, FileCheck(file), crew.present(demand)).values())


class ParallelProduct(DenseProduct):
    _set_up_block: type[SetUpBlock] = SetUpBlock

    def _measure(self, A: Any) -> None:
        """The workers do that as they read."""

    def _finest(self, A: Any) -> int:
        # A function gives whole rows, so each piece needs one for every worker.
        whole_rows = not (isinstance(A, RawFile) or A.by_column)
        return self.rows // self._demand.workers if whole_rows else self.rows

    def _send(self, A: Any, progress: Progress) -> None:
        crew, live, workers = self._crew, self._crew.present(self._demand), self._demand.workers
        slabs = dict(zip(live, self._slabs(A, len(live)), strict=True))
        addresses = {w: crew.addresses[w] for w in live}
        pickled = payloads.snapshot(self._layout)

        def block(w: int) -> SetUpBlock:
            room = self._storage.room(self._layout, self._shares[w], (self._height, self.columns))
            return self._set_up_block(w, addresses, A, pickled, room, slabs[w])

        crew.store([{w: block(w) for w in live}])
        self._prepare(slabs)
        most = max(map(len, slabs.values()))
        for first in range(0, most, _READ_SLABS):
            stop = min(first + _READ_SLABS, most)
            norms = ask_all(crew, Read(slice(first, stop), stop == most), live)
            progress(_READING * stop / most)
        self._share_scales(slabs, norms)
        tall = self.rows * self._dtype.itemsize >= _LEAST_COLUMN_BYTES
        if self._checked and (tall or self._sampler.always):
            combination = ask_all(crew, Combine(), live, mails=True)[live[0]]
            weights = row_weights(self._scaler.exponents, self._dtype)
            self._checksum = Checksum(weights, combination, self._dtype)
        for turn in range(most):
            senders = {worker for worker in live if turn < len(slabs[worker])}
            orders = [Distribute(turn, len(senders) - (w in senders)) for w in range(workers)]
            ask_all(crew, PerWorker(orders.__getitem__), live, mails=True)
            progress(_READING + (1 - _READING) * (turn + 1) / most)
        crew.store([dict.fromkeys(live, SetUpBlock.finish)])

    def _prepare(self, slabs: dict[int, list[Span]]) -> None:
        """Bring the workers their slabs, if they cannot read those themselves."""

    def _slabs(self, A: Reader, count: int) -> list[list[Span]]:
        """Return each worker's slabs."""
        rows, columns = range(self._height), range(self.columns)
        long = not isinstance(A, RawFile) or self.columns >= _LONG_ROW * count
        if A.by_column and long:
            shares = [self._cut(A, Span(rows, run)) for run in cut(columns, count)]
        elif A.by_column:
            shares = [self._cut(A, Span(run, columns)) for run in cut(rows, count)]
        else:
            # In turns, so that blocks fill in order. A write anywhere takes a whole huge page.
            across = isinstance(A, RawFile) and long and self._height < 8 * count
            slabs = self._cut(A, Span(rows, columns), *((1, count) if across else (count, 1)))
            shares = [slabs[worker::count] for worker in range(count)]
        return [[slab for slab in share if all(slab)] for share in shares]

    def _cut(self, A: Reader, whole: Span, down: int = 1, across: int = 1) -> list[Span]:
        """Cut so that each read is as long as can be, and a function's are whole.

        The numbers of runs of rows and of columns are multiples of ``down`` and ``across``.
        """
        if not all(whole):
            return []
        entries = max(_SLAB_BYTES, self._demand.workers * _LETTER_BYTES) // 8
        entries = max(1, entries // self._layout.data_pieces)
        major, minor = whole[:: -1 if A.by_column else 1]
        length = min(len(minor), entries) if isinstance(A, RawFile) else len(minor)
        minors = cut(minor, across * math.ceil(len(minor) / length / across))
        lines = max(1, entries // len(minors[0]))
        majors = cut(major, down * math.ceil(len(major) / lines / down))
        pairs = itertools.product(majors, minors)
        return [Span(*pair[:: -1 if A.by_column else 1]) for pair in pairs]

    def _share_scales(self, slabs: dict[int, list[Span]], norms: dict[int, Any]) -> None:
        shape = self._layout.data_pieces, self._height
        spans = {worker: rows_of(each) for worker, each in slabs.items()}
        logs = np.full(shape, -np.inf, np.float32)
        for worker, span in spans.items():
            logs[:, span] = joined(logs[:, span], unpacked(norms[worker]))
        self._take_norms(logs.ravel()[: self.rows])
        exponents, signs = np.zeros(shape, np.int16), np.zeros(shape, np.int8)
        exponents.ravel()[: self.rows] = self._scaler.exponents
        if self._scaler.scales is not None:
            signs.ravel()[: self.rows] = self._scaler.scales.signs
        updates: dict[int, Any] = {
            worker: partial(
                SetUpBlock.take_scales,
                exponents=exponents[:, span],
                signs=None if self._scaler.scales is None else signs[:, span],
                copies_too=self._scaler.copies_scaled,
            )
            for worker, span in spans.items()
        }
        self._crew.store([updates])
