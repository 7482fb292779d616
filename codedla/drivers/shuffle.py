"""`CodedShuffle`: a fresh partition of the rows in each epoch, for a fraction of the traffic."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla._errors import RoundTimeout
from codedla.codes.shuffling import Dealer, Epoch, xor_members
from codedla.drivers.resident import Resident
from codedla.drivers.shuffle_block import FINISHED, RELAYED, Columns, Orders, Packets, ShuffleBlock
from codedla.pools import payloads
from codedla.pools.pool import Pool
from codedla.pools.protocol import Update


@dataclass(frozen=True)
class Traffic:
    rows_sent: int  # by the root, as packets
    rows_uncoded: int  # that it would have sent plainly, given the same caches


class CodedShuffle(Resident):
    """Deals the rows of ``data`` to the workers anew in each epoch.

    It saves the root's traffic. It does not skip stragglers: every call waits for all workers.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    data : array, or tuple of arrays with the same number of rows
        Of any dtype but Python objects. The root keeps a copy. The first epoch is dealt at once.
    cache : float
        The fraction of the rows that a worker holds, its batch included: from 1/workers to 1.
    seed : int, optional
        Fixes the batches and their order.
    code : {"auto", "uncoded"}
        ``"uncoded"`` sends each missing row plainly, for comparison.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3) as pool:
    ...     shuffle = CodedShuffle(pool, np.arange(300), cache=0.5)
    ...     traffic = shuffle.reshuffle()
    ...     shuffle.map(len), traffic.rows_sent < traffic.rows_uncoded
    ([100, 100, 100], True)
    """

    def __init__(
        self, pool: Pool, data: Any, *, cache: float, seed: int | None = None, code: str = "auto"
    ) -> None:
        workers, start = Pool._checked(pool).workers, time.monotonic()
        _checks.choice("code", code, ["auto", "uncoded"])
        self._bytes, columns = _as_bytes(data)
        rows = len(self._bytes)
        if _checks.amount("cache", cache) > 1:
            raise ValueError(f"cache is a fraction of the rows, so at most 1, not {cache}")
        capacity, batch = math.ceil(cache * rows * (1 - 1e-12)), -(-rows // workers)
        if capacity < batch:
            raise ValueError(
                f"cache={cache} holds {capacity} rows, which is too small for a batch of {batch}; "
                f"it must be at least 1/{workers}"
            )
        seed = None if seed is None else _checks.integer("seed", seed, 0)
        self._dealer = dealer = Dealer(rows, workers, capacity, seed)
        self._coded = code != "uncoded"
        super().__init__(pool)

        def blocks() -> Iterator[dict[int, Update]]:
            for w, (held, first) in enumerate(
                zip(dealer.caches, dealer.first_batches, strict=True)
            ):
                yield {w: ShuffleBlock(w, columns, held, self._bytes[held], first)}
                yield {
                    w: _unchanged
                }  # which waits for it, so that one cache is on its way at a time

        pool._root.store(self._key, blocks())
        pool._root.tally.add_code(
            time.monotonic() - start,
            driver="CodedShuffle",
            code="xor" if self._coded else "uncoded",
            rate=rows / (workers * capacity),
            stragglers=0,
            slow_nodes=0,
            errors=0,
            pieces=1,
        )

    def reshuffle(self) -> Traffic:
        """Deal a fresh, uniformly random partition. If that fails, the shuffle is closed.

        Returns
        -------
        object
            ``rows_sent`` counts the root's packets, each as large as a row. ``rows_uncoded`` is
            how many rows it would have sent without coding.
        """
        self._check_open()
        root = self._pool._root
        try:
            epoch = self._dealer.deal(self._coded)
            root.store(self._key, self._orders(epoch), "a shuffle")
            root.unfinished_exchanges += 1
            self._round(None)
            root.unfinished_exchanges -= 1
        except BaseException:
            self.close()
            raise
        return Traffic(len(epoch.recipes.sizes), len(epoch.recipes.rows))

    def _orders(self, epoch: Epoch) -> Iterator[dict[int, Update]]:
        count, relays = self._pool.workers, epoch.recipes.workers[epoch.recipes.starts]
        links = np.zeros((count, count), bool)
        links[epoch.recipes.workers, np.repeat(relays, epoch.recipes.sizes)] = True
        np.fill_diagonal(links, False)
        for worker in range(count):
            recipes = epoch.recipes.select(relays == worker)
            data, others = self._bytes[recipes.rows[recipes.starts]], recipes.workers != worker
            xor_members(data, recipes, self._bytes, recipes.rows, others)
            batch, kept = epoch.batches[worker], np.packbits(epoch.kept[worker])
            yield {worker: Orders(batch, kept, Packets(recipes, data), int(links[worker].sum()))}

    def map(self, func: Callable[[Any], Any]) -> list[Any]:
        """Return ``func(batch)`` from each worker. A batch is a copy, in the form of ``data``."""
        self._check_open()
        _checks.function("func", func)
        return self._round(payloads.snapshot(func))

    def _round(self, request: Array | None) -> list[Any]:
        everyone, root = _Everyone(self._pool), self._pool._root
        try:
            self._pool._rounds.run(self._key, request, everyone)
        except RoundTimeout as error:
            # Those who have passed their packets on are only waiting for those who have not.
            silent = [worker for worker in error.workers if worker not in everyone.relayed]
            if request is not None or not silent:
                raise
            text = f"a shuffle timed out after {root.settings.timeout:g} s, waiting for"
            raise RoundTimeout(f"{text} {root.names(silent)}", silent) from None
        return [everyone.results[worker] for worker in range(self._pool.workers)]


class _Everyone:
    """A collector that needs every worker."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.relayed: set[int] = set()
        self.results: dict[int, Any] = {}

    def add(self, worker: int, piece: int, value: Any) -> bool:
        if piece == RELAYED:
            self.relayed.add(worker)
        else:
            self.results[worker] = value
        return piece == FINISHED

    def enough(self, finished: int) -> bool:
        if any(worker < self._pool.workers for worker in self._pool._root.dead):
            raise self._pool._root.death_error()
        return len(self.results) == self._pool.workers

    def wanted(self, worker: int) -> list[int]:
        return []


def _unchanged(block: ShuffleBlock) -> ShuffleBlock:
    return block


def _as_bytes(data: Any) -> tuple[Array, Columns]:
    several = isinstance(data, tuple) or (
        isinstance(data, list) and all(isinstance(each, np.ndarray) for each in data)
    )
    arrays = [_checks.array("data", each) for each in (data if several else [data])]
    if any(array.dtype.hasobject for array in arrays):
        raise TypeError("data must be dense arrays of fixed-size values, not of Python objects")
    lengths = [len(array) if array.ndim else 0 for array in arrays]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"data's arrays must have the same number of rows, above 0, not {lengths}")
    flat = [
        np.ascontiguousarray(a).reshape(len(a), a.size // len(a)).view(np.uint8) for a in arrays
    ]
    return np.hstack(flat), Columns(
        [a.dtype for a in arrays], [a.shape[1:] for a in arrays], several
    )
