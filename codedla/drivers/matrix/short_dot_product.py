"""Products by the Short-Dot code, in which each worker gets only part of the vector."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy, readout
from codedla.codes.gradient.code import cut
from codedla.codes.layout import Demand
from codedla.codes.products import short_dot
from codedla.drivers.matmul.collector import Answers
from codedla.drivers.matrix.product import Progress
from codedla.drivers.matrix.worker import DenseBlock, NewBlock, Share, Tile, copy, roundings
from codedla.drivers.operands import row_norms, scaling
from codedla.drivers.operands.operand import Operand
from codedla.drivers.resident import Stored
from codedla.pools.pool import Pool
from codedla.pools.root.rounds import Each
from codedla.pools.wire.messages import Update

_SLAB_ENTRIES = 2**21


@dataclass
class _Holding:
    runs: list[range]  # of the matrix's columns
    starts: dict[int, int]  # where each group begins in the worker's block


class ShortDotProduct(Stored):
    """It computes in double precision, whatever the matrix."""

    def __init__(self, pool: Pool, A: Operand, code: str, demand: Demand) -> None:
        if demand.pieces not in (None, 1):
            raise ValueError("code='short-dot' has one piece on each worker; leave pieces out")
        readout.check_workers("code='short-dot'", demand.workers)
        super().__init__(pool)
        self._demand, self._dtype, (self.rows, self.columns) = demand, A.dtype, A.shape
        self._limit = accuracy.gain_limit(np.float64, roundings(self.columns))
        self._code = short_dot.build(demand.workers, demand.lost, self._limit)
        self._exponents, nonzero = row_norms.exponents(row_norms.log_norms(A))
        self._signs = nonzero.astype(np.int8)
        self._height = math.ceil(self.rows / self._code.m)
        self._groups = cut(range(self.columns), demand.workers)
        self._holdings = []
        for worker in range(demand.workers):
            groups = self._code.groups(worker)
            runs = [self._groups[group] for group in groups]
            starts = np.cumsum([0, *map(len, runs)]).tolist()
            self._holdings.append(_Holding(runs, dict(zip(groups, starts, strict=False))))

    def store(self, A: Operand, progress: Progress) -> None:
        root, start = self._pool._root, time.monotonic()
        if self.rows and self.columns:
            root.store(self._key, self._updates(A, progress))
        seconds, rate = time.monotonic() - start, self._code.rate
        root.tally.add_code(seconds, "CodedMatrix", "short-dot", rate, self._demand.tolerance)

    def _updates(self, A: Operand, progress: Progress) -> Iterator[dict[int, Update]]:
        code, height, work = self._code, self._height, np.promote_types(self._dtype, np.float64)
        scales, share = (
            scaling.RowScales.of(-self._exponents, self._signs),
            Share([0], 1, 1 / code.rate),
        )
        yield {
            worker: NewBlock(DenseBlock, share, (height, sum(map(len, holding.runs))), [work])
            for worker, holding in enumerate(self._holdings)
        }
        for group, run in enumerate(self._groups):
            depth = max(1, _SLAB_ENTRIES // max(1, code.m * len(run)))
            for top in range(0, height if run else 0, depth):
                data = np.zeros((code.m, min(depth, height - top), len(run)), work)
                for block, first in zip(data, range(top, self.rows, height), strict=False):
                    rows = slice(first, min(first + len(block), self.rows))
                    tile = A.tile(rows, slice(run.start, run.stop))
                    scales.loader(rows)(tile, block[: len(tile)])
                coded, updates = np.tensordot(code.weights[group], data, 1), dict[int, Update]()
                for worker, part in zip(code.holders[group].tolist(), coded, strict=True):
                    left = self._holdings[worker].starts[group]
                    where = slice(top, top + len(part)), slice(left, left + len(run))
                    updates[worker] = Tile(where, {0: (part, copy)})
                yield updates
            progress((group + 1) / len(self._groups))

    def multiply(self, x: Array) -> Array:
        _checks.floating("the vector", x.dtype)
        result = np.promote_types(self._dtype, x.dtype)
        if not (self.rows and x.size):
            return np.zeros((self.rows, x.shape[1]), result)
        more = row_norms.exponents(row_norms.log_norms(Operand(x.T)), "the vector", "column")[0]
        request = np.array(x, np.promote_types(result, np.float64), order="C")
        scaling.rescale(request, -more, request)

        def part(worker: int) -> Any:
            return np.concatenate([request[r.start : r.stop] for r in self._holdings[worker].runs])

        answers = Answers(self._code.readout, self._limit, [])
        self._pool._rounds.run(self._key, Each(part), answers)
        z = np.concatenate(answers.decode())[: self.rows]
        y = np.empty(z.shape, result)
        scaling.RowScales.of(self._exponents, self._signs).apply(z, y, more)
        return y
