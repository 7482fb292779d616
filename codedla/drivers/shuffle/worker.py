"""A worker's side of a coded shuffle."""

import math
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.shuffling import Recipes, xor_members
from codedla.pools.work import Collect, Post, Step, Work


class Columns(NamedTuple):
    """How several arrays lie side by side in rows of bytes."""

    dtypes: list[np.dtype[Any]]
    shapes: list[tuple[int, ...]]  # of one row
    several: bool

    def arrays(self, rows: Array) -> Any:
        found = []
        start = 0
        for dtype, shape in zip(self.dtypes, self.shapes, strict=True):
            width = dtype.itemsize * math.prod(shape)
            found.append(
                np.ndarray((len(rows), *shape), dtype, rows[:, start : start + width].copy())
            )
            start += width
        return tuple(found) if self.several else found[0]


class Packets(NamedTuple):
    recipes: Recipes
    data: Array  # (packets, bytes)


@dataclass
class Orders:
    """An update: what the root sends a worker in an epoch."""

    batch: Array
    kept: Array  # packed bits
    packets: Packets  # those that it relays
    senders: int  # how many others relay packets to it

    def __call__(self, block: "ShuffleBlock") -> "ShuffleBlock":
        block.orders = self
        return block


class ShuffleBlock:
    def __init__(
        self,
        worker: int,
        addresses: list[int],
        columns: Columns,
        cache: Array,
        rows: Array,
        batch: Array,
    ) -> None:
        self._worker = worker
        self._addresses = addresses
        self._columns = columns
        self.cache = cache
        self.rows = rows
        self._batch = batch
        self.orders: Orders | None = None

    def __call__(self, before: None) -> "ShuffleBlock":
        """As an update, it is its own block."""
        return self

    def own(self, request: Array | None) -> Work:
        """A request is a pickled function for the batch, or None to carry out the orders."""
        if request is None:
            yield from self._exchange()
        else:
            batch = self._columns.arrays(self.rows[self._places(self._batch)])
            yield Step(0, pickle.loads(request.data)(batch), 1.0, True)

    def extra(self, request: Any, wanted: list[int]) -> Work:
        return iter(())

    def _exchange(self) -> Work:
        orders = self.orders
        self.orders = None
        assert orders is not None
        recipes, data = orders.packets
        for other in np.setdiff1d(recipes.workers, self._worker).tolist():
            theirs = recipes.involving(other)
            yield Post(self._addresses[other], Packets(recipes.select(theirs), data[theirs]))
        arrived = [orders.packets]
        yield Collect(orders.senders, arrived)

        stays = np.unpackbits(orders.kept, count=len(self.cache)).view(bool)
        stays |= np.isin(self.cache, orders.batch)
        cache = np.union1d(self.cache[stays], orders.batch)
        rows = np.empty((len(cache), self.rows.shape[1]), np.uint8)
        rows[np.searchsorted(cache, self.cache[stays])] = self.rows[stays]
        filled = np.count_nonzero(stays)
        for recipes, data in arrived:
            mine = recipes.workers == self._worker
            data = np.require(data, requirements="W")
            places = np.zeros(len(mine), np.int64)
            places[~mine] = self._places(recipes.rows[~mine])
            xor_members(data, recipes, self.rows, places, ~mine)
            rows[np.searchsorted(cache, recipes.rows[mine])] = data
            filled += len(data)
        assert filled == len(cache)
        self.cache = cache
        self.rows = rows
        self._batch = orders.batch
        yield Step(0, None, 0.0, True)

    def _places(self, numbers: Array) -> Array:
        places = np.searchsorted(self.cache, numbers)
        assert (self.cache[places] == numbers).all()
        return places
