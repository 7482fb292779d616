"""The driver's side of an inventory: it has each part loaded by any one of its holders."""

import dataclasses
import time
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from codedla.codes import schemes
from codedla.codes.gradient.code import cut
from codedla.codes.layout import Demand
from codedla.drivers.matrix.parts.source import Parts
from codedla.drivers.matrix.parts.summary import Catalogue, Kind
from codedla.drivers.matrix.parts.worker import Shelf
from codedla.drivers.matrix.sparse.holders import AnyHolder
from codedla.pools.runtime import Crew
from codedla.pools.work import Collector

_MOST_OWN = 4
_PARTS_A_PIECE = 8  # with so many, one more or less hardly matters


class Inventory(NamedTuple):
    catalogue: Catalogue
    demand: Demand  # whose layout of copies puts the parts where they have been loaded
    runs: list[range]  # the parts in each data piece of that layout
    loaders: list[int]  # the worker that each part's summary came from
    helpers: set[int]  # who may still be loading a part that is no longer needed
    seconds: float


def take(crew: Crew, source: Parts, demand: Demand, kept: Collection[Kind]) -> Inventory:
    """The crew's workers keep what they load of these kinds."""
    copies = max(demand.stragglers, demand.slow_nodes) + 2 * demand.errors + 1
    pieces = demand.pieces or copies * _own_pieces(len(source.parts), demand.workers)
    demand = dataclasses.replace(demand, pieces=pieces)
    layout = schemes.layout("repetition", demand)
    runs = cut(range(len(source.parts)), layout.data_pieces)

    def shelf(worker: int) -> Shelf:
        numbers = {piece: runs[piece // layout.code.n] for piece in layout.held[worker]}
        parts = {piece: source.parts[run.start : run.stop] for piece, run in numbers.items()}
        return Shelf(source.load, parts, layout.own[worker], kept)

    crew.store([{worker: shelf(worker) for worker in range(demand.workers)}], demand=demand)
    start = time.monotonic()
    answers, senders, helpers = crew.ask(
        True,
        partial(AnyHolder, layout),
        lambda found: (found.answers(), found.senders, found.helpers),
    )
    summaries = [summary for run in answers for summary in run]
    loaders = [senders[piece] for piece, run in enumerate(runs) for _ in run]
    seconds = time.monotonic() - start
    return Inventory(Catalogue(source, summaries), demand, runs, loaders, helpers, seconds)


class _Return(Collector):
    def __init__(self, workers: set[int], seconds: float) -> None:
        self._awaited = set(workers)
        self.due = time.monotonic() + seconds

    def add(self, worker: int, piece: int, value: object) -> bool:
        self._awaited.discard(worker)
        return False

    def enough(self, finished: int) -> bool:
        return not self._awaited


def dismiss(crew: Crew, inventory: Inventory) -> None:
    """Close the crew once its helpers are free, so that a roll call takes none for a straggler."""
    if inventory.helpers:
        crew.ask(False, partial(_Return, inventory.helpers, inventory.seconds), lambda _: None)
    crew.close()


def _own_pieces(parts: int, workers: int) -> int:
    """Choose how many pieces make a worker's own share, such that each is of whole parts."""
    even = (own for own in range(1, _MOST_OWN + 1) if parts % (own * workers) == 0)
    return max(*even, 1, min(_MOST_OWN, parts // (_PARTS_A_PIECE * workers)))
