"""A dense product whose matrix the workers read and encode. Only its rows' norms reach the root."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from codedla.codes.gradient.code import cut
from codedla.codes.layout import Demand
from codedla.drivers.matmul.collector import Everyone
from codedla.drivers.matrix.float_product import DenseProduct
from codedla.drivers.matrix.parallel import worker as slices
from codedla.drivers.matrix.parallel.worker import Deal, Dealer, Look, Read, Reader, Slab
from codedla.drivers.matrix.product import Progress
from codedla.drivers.matrix.worker import DenseBlock, NewBlock
from codedla.io.matrices.raw import RawFile
from codedla.pools.pool import Pool
from codedla.pools.root.rounds import Each
from codedla.pools.wire import payloads

_SLAB_BYTES, _LETTER_BYTES = 2**22, 2**17
_READ_SLABS = 16  # in a round, so that a time-out meant for one round suits it
_LONG_ROW = 1024  # for each worker. With less, the parts' norms would be much of the traffic.
_READING = 0.3  # of the progress


def _live(pool: Pool) -> list[int]:
    return [w for w, worker in enumerate(pool._root.members) if worker not in pool._root.dead]


def _ask(pool: Pool, key: int | None, request: Any, live: list[int], mails: bool = False) -> Any:
    everyone = Everyone(pool, pool._root.members, live, mails)
    with pool._rounds.setting_up():
        pool._rounds.run(key, request, everyone)
    return everyone.results


def all_see(pool: Pool, file: RawFile) -> bool:
    return all(_ask(pool, None, Look(file), _live(pool)).values())


class ParallelProduct(DenseProduct):
    def __init__(self, pool: Pool, reader: Reader, code: str, demand: Demand) -> None:
        super().__init__(pool, reader, code, demand)

    def _measure(self, A: Any) -> None:
        """The workers do that as they read."""

    def _finest(self, A: Any) -> int:
        # A function gives whole rows, so each piece needs one for every worker.
        whole_rows = not (isinstance(A, RawFile) or A.by_column)
        return self.rows // self._pool.workers if whole_rows else self.rows

    def _send(self, A: Any, progress: Progress) -> None:
        pool, layout, live = self._pool, self._layout, _live(self._pool)
        slabs = dict(zip(live, self._slabs(A, len(live)), strict=True))
        addresses, pickled = {w: pool._root.members[w] for w in live}, payloads.snapshot(layout)

        def dealer(w: int) -> Dealer:
            parity = np.promote_types(self._dtype, np.float64)
            dtypes = [parity if layout.copy_of(p) is None else self._dtype for p in layout.held[w]]
            room = NewBlock(DenseBlock, self._shares[w], (self._height, self.columns), dtypes)
            return Dealer(w, addresses, A, pickled, room, slabs[w])

        pool._root.store(self._key, [{w: dealer(w) for w in live}])
        most = max(map(len, slabs.values()))
        for first in range(0, most, _READ_SLABS):
            stop = min(first + _READ_SLABS, most)
            norms = _ask(pool, self._key, Read(slice(first, stop), stop == most), live)
            progress(_READING * stop / most)
        self._share_scales(slabs, norms)
        for turn in range(most):
            dealing = {worker for worker in live if turn < len(slabs[worker])}
            each = Each(lambda w, t=turn, d=dealing: Deal(t, len(d) - (w in d)))  # type: ignore[misc]
            _ask(pool, self._key, each, live, mails=True)
            progress(_READING + (1 - _READING) * (turn + 1) / most)
        pool._root.store(self._key, [dict.fromkeys(live, Dealer.finish)])

    def _slabs(self, A: Reader, count: int) -> list[list[Slab]]:
        """Return each worker's slabs."""
        rows, columns = range(self._height), range(self.columns)
        long = not isinstance(A, RawFile) or self.columns >= _LONG_ROW * count
        if A.by_column and long:
            shares = [self._cut(A, Slab(rows, run)) for run in cut(columns, count)]
        elif A.by_column:
            shares = [self._cut(A, Slab(run, columns)) for run in cut(rows, count)]
        else:
            # In turns, so that blocks fill in order. A write anywhere takes a whole huge page.
            across = isinstance(A, RawFile) and long and self._height < 8 * count
            slabs = self._cut(A, Slab(rows, columns), *((1, count) if across else (count, 1)))
            shares = [slabs[worker::count] for worker in range(count)]
        return [[slab for slab in share if all(slab)] for share in shares]

    def _cut(self, A: Reader, whole: Slab, down: int = 1, across: int = 1) -> list[Slab]:
        """Cut so that each read is as long as can be, and a function's are whole.

        The numbers of runs of rows and of columns are multiples of ``down`` and ``across``.
        """
        if not all(whole):
            return []
        entries = max(_SLAB_BYTES, self._pool.workers * _LETTER_BYTES) // 8
        entries = max(1, entries // self._layout.data_pieces)
        major, minor = whole[:: -1 if A.by_column else 1]
        length = min(len(minor), entries) if isinstance(A, RawFile) else len(minor)
        minors = cut(minor, across * math.ceil(len(minor) / length / across))
        lines = max(1, entries // len(minors[0]))
        majors = cut(major, down * math.ceil(len(major) / lines / down))
        pairs = itertools.product(majors, minors)
        return [Slab(*pair[:: -1 if A.by_column else 1]) for pair in pairs]

    def _share_scales(self, slabs: dict[int, list[Slab]], norms: dict[int, Any]) -> None:
        shape = self._layout.data_pieces, self._height
        spans = {worker: slices.rows_of(each) for worker, each in slabs.items()}
        logs = np.full(shape, -np.inf, np.float32)
        for worker, span in spans.items():
            logs[:, span] = slices.joined(logs[:, span], slices.unpacked(norms[worker]))
        self._take_norms(logs.ravel()[: self.rows])
        exponents, signs = np.zeros(shape, np.int16), np.zeros(shape, np.int8)
        if self._scales is not None:
            exponents.ravel()[: self.rows], signs.ravel()[: self.rows] = self._scales[:2]
        updates: dict[int, Any] = {
            worker: partial(
                Dealer.take_scales,
                exponents=exponents[:, span],
                signs=signs[:, span],
                copies_too=self._copies_scaled,
            )
            for worker, span in spans.items()
        }
        self._pool._root.store(self._key, [updates])
