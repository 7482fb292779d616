"""Products with parts under a dense code, which the workers encode in a parallel set-up."""

import itertools

import numpy as np

from codedla.drivers.answers import ask_all
from codedla.drivers.matrix.parallel.product import ParallelProduct
from codedla.drivers.matrix.parallel.worker import Span
from codedla.drivers.matrix.parts.dealing import Deal, DealingBlock, Stack
from codedla.drivers.matrix.parts.inventory import Inventory
from codedla.drivers.matrix.parts.source import Part
from codedla.drivers.matrix.product import Assignment
from codedla.pools.work import PerWorker

_TURN_ENTRIES = 2**21  # a worker deals small parts together


class CodedPartsProduct(ParallelProduct):
    _set_up_block = DealingBlock

    def __init__(self, inventory: Inventory, assignment: Assignment, A: Stack) -> None:
        super().__init__(assignment, A)
        self._parts = inventory.catalogue.parts
        self._starts = inventory.catalogue.starts.tolist()
        self._width = inventory.catalogue.shape[1]
        self._loaders = inventory.loaders

    def _prepare(self, slabs: dict[int, list[Span]]) -> None:
        live = list(slabs)
        table = np.array(
            [
                (worker, number, rows.start, rows.stop, columns.start, columns.stop)
                for worker, spans in slabs.items()
                for number, (rows, columns) in enumerate(spans)
            ]
        )
        for turn in itertools.zip_longest(*self._turns(live), fillvalue=[]):
            dealt = dict(zip(live, turn, strict=True))
            dealers = sum(map(bool, turn))
            orders = [
                Deal(parts := dealt.get(worker, []), table, dealers - bool(parts))
                for worker in range(self._demand.workers)
            ]
            ask_all(self._crew, PerWorker(orders.__getitem__), live, mails=True)

    def _turns(self, live: list[int]) -> list[list[list[tuple[Part, int]]]]:
        """Return what each worker deals in each turn.

        It is not what that worker loaded in the inventory, so two workers' data are compared.
        """
        turns: list[list[list[tuple[Part, int]]]] = [[] for _ in live]
        room = [0] * len(live)
        for part, (start, stop) in zip(self._parts, itertools.pairwise(self._starts), strict=True):
            dealer = int(np.searchsorted(live, self._loaders[part.number], "right")) % len(live)
            if start < stop:
                if room[dealer] <= 0:
                    turns[dealer].append([])
                    room[dealer] = _TURN_ENTRIES
                turns[dealer][-1].append((part, start))
                room[dealer] -= (stop - start) * self._width
        return turns
