"""Products by the Short-Dot code, in which each worker gets only part of the vector."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy, readout
from codedla.codes.gradient.code import cut
from codedla.codes.products import short_dot
from codedla.drivers.answers import ReadoutCollector
from codedla.drivers.matrix.product import Assignment
from codedla.drivers.matrix.slabs import Layer, Slab
from codedla.drivers.matrix.stored import Progress, Stored
from codedla.drivers.matrix.worker import DenseBlock, NewBlock, Share, Tile, copy, roundings
from codedla.drivers.operands import row_norms, scaling
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Coding
from codedla.pools.work import PerWorker, Update

_SLAB_ENTRIES = 2**21


@dataclass
class _Holding:
    runs: list[range]  # of the matrix's columns
    starts: dict[int, int]  # where each group begins in the worker's block


class ShortDotProduct(Stored):
    """It computes in double precision, whatever the matrix."""

    def __init__(self, assignment: Assignment, A: Operand) -> None:
        self._crew, demand = assignment.crew, assignment.demand
        if demand.pieces not in (None, 1):
            raise ValueError("code='short-dot' has one piece on each worker; leave pieces out")
        readout.check_workers("code='short-dot'", demand.workers)
        self._demand, self._dtype = demand, A.dtype
        self.rows, self.columns = A.shape
        self._limit = accuracy.gain_limit(np.float64, roundings(self.columns))
        self._code = short_dot.build(demand.workers, demand.lost, self._limit)
        self._exponents, nonzero = row_norms.exponents(row_norms.log_norms(A))
        self._signs = nonzero.astype(np.int8)
        self._diagonal = A.values.diagonal().copy()
        self._height = math.ceil(self.rows / self._code.m)
        self._groups = cut(range(self.columns), demand.workers)
        self._holdings = []
        for worker in range(demand.workers):
            groups = self._code.groups(worker)
            runs = [self._groups[group] for group in groups]
            starts = np.cumsum([0, *map(len, runs)]).tolist()
            self._holdings.append(_Holding(runs, dict(zip(groups, starts, strict=False))))

    def diagonal(self) -> Array:
        return self._diagonal

    def store(self, A: Operand, progress: Progress) -> Coding:
        if self.rows and self.columns:
            self._crew.store(self._updates(A, progress), demand=self._demand)
        return Coding("CodedMatrix", "short-dot", self._code.rate, self._demand.tolerance)

    def _updates(self, A: Operand, progress: Progress) -> Iterator[dict[int, Update]]:
        code, height = self._code, self._height
        work = np.promote_types(self._dtype, np.float64)
        scales = scaling.RowScales.of(-self._exponents, self._signs)
        share = Share([0], 1, 1 / code.rate)
        yield {
            worker: NewBlock(DenseBlock, share, (height, sum(map(len, holding.runs))), [work])
            for worker, holding in enumerate(self._holdings)
        }
        for group, run in enumerate(self._groups):
            layer = Layer.scaled(code.encoder(group), scales)
            depth = max(1, _SLAB_ENTRIES // max(1, code.m * len(run)))
            for top in range(0, height if run else 0, depth):
                rows, starts = min(depth, height - top), range(top, code.m * height, height)
                data = [A.tile(slice(s, s + rows), slice(run.start, run.stop)) for s in starts]
                coded = np.empty((len(code.holders[group]), rows, len(run)), work)
                layer.encode(Slab(data, starts), list(coded))
                updates: dict[int, Update] = {}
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

        new = partial(ReadoutCollector, self._code.readout, self._limit, [])
        z = np.concatenate(self._crew.ask(PerWorker(part), new, ReadoutCollector.decode))
        z = z[: self.rows]
        y = np.empty(z.shape, result)
        scaling.RowScales.of(self._exponents, self._signs).apply(z, y, more)
        return y
