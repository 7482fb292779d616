"""`CodedShuffle`: a fresh partition of the rows in each epoch, for a fraction of the traffic."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes.shuffling import Dealer, Epoch, xor_members
from codedla.drivers.answers import ask_all
from codedla.drivers.operands import batches
from codedla.drivers.resident import Resident, in_turn
from codedla.drivers.shuffle import Traffic
from codedla.drivers.shuffle.worker import Columns, Orders, Packets, ShuffleBlock
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.wire import payloads
from codedla.pools.work import Update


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
        runtime.require_mail(pool, "CodedShuffle")
        _checks.choice("code", code, ["auto", "uncoded"])
        self._bytes, self._columns = _as_bytes(data)
        if _checks.amount("cache", cache) > 1:
            raise ValueError(f"cache is a fraction of the rows, so at most 1, not {cache}")
        self._seed = None if seed is None else _checks.integer("seed", seed, 0)
        self._cache = cache
        self._coded = code != "uncoded"
        self._epochs = 0
        super().__init__(pool, None)

    def _plan(self, hosts: list[str]) -> int:
        rows = len(self._bytes)
        workers = len(hosts)
        capacity = math.ceil(self._cache * rows * (1 - 1e-12))
        batch = -(-rows // workers)
        if capacity < batch:
            raise ValueError(
                f"cache={self._cache} holds {capacity} rows, which is too small for a batch of "
                f"{batch}; it must be at least 1/{workers}"
            )
        return capacity

    def _set_up(self, plan: int, data: None) -> list[Coding]:
        self._crew = self._new_crew()
        addresses = self._crew.addresses
        rows = len(self._bytes)
        seed = None if self._seed is None else self._seed + self._epochs  # so none is repeated
        self._dealer = dealer = Dealer(rows, len(addresses), plan, seed)

        def blocks() -> Iterator[dict[int, Update]]:
            for w, held in enumerate(dealer.caches):
                first = dealer.first_batches[w]
                yield {w: ShuffleBlock(w, addresses, self._columns, held, self._bytes[held], first)}
                yield {w: _unchanged}  # which waits for it, so one cache is on its way at a time

        self._crew.store(blocks())
        code = "xor" if self._coded else "uncoded"
        rate = rows / (len(addresses) * plan)
        return [Coding("CodedShuffle", code, rate)]

    @in_turn
    def reshuffle(self) -> Traffic:
        """Deal a fresh, uniformly random partition. If that fails, the shuffle is closed.

        Returns
        -------
        object
            ``rows_sent`` counts the root's packets, each as large as a row. ``rows_uncoded`` is
            how many rows it would have sent without coding.
        """
        try:
            epoch = self._dealer.deal(self._coded)
            self._crew.store(self._orders(epoch), "a shuffle")
            self._round(None)
            self._epochs += 1
        except BaseException:
            self.close()
            raise
        return Traffic(len(epoch.recipes.sizes), len(epoch.recipes.rows))

    def _orders(self, epoch: Epoch) -> Iterator[dict[int, Update]]:
        count = len(self._crew.addresses)
        relays = epoch.recipes.workers[epoch.recipes.starts]
        links = np.zeros((count, count), bool)
        links[epoch.recipes.workers, np.repeat(relays, epoch.recipes.sizes)] = True
        np.fill_diagonal(links, False)
        for worker in range(count):
            recipes = epoch.recipes.select(relays == worker)
            data = self._bytes[recipes.rows[recipes.starts]]
            others = recipes.workers != worker
            xor_members(data, recipes, self._bytes, recipes.rows, others)
            batch = epoch.batches[worker]
            kept = np.packbits(epoch.kept[worker])
            yield {worker: Orders(batch, kept, Packets(recipes, data), int(links[worker].sum()))}

    @in_turn
    def map(self, func: Callable[[Any], Any]) -> list[Any]:
        """Return ``func(batch)`` from each worker. A batch is a copy, in the form of ``data``."""
        _checks.function("func", func)
        return self._round(payloads.snapshot(func))

    def _round(self, request: Array | None) -> list[Any]:
        workers = range(len(self._crew.addresses))
        answers = ask_all(self._crew, request, workers, mails=request is None)
        return [answers[worker] for worker in workers]


def _unchanged(block: ShuffleBlock) -> ShuffleBlock:
    return block


def _as_bytes(data: Any) -> tuple[Array, Columns]:
    several = isinstance(data, tuple) or (
        isinstance(data, list) and all(isinstance(each, np.ndarray) for each in data)
    )
    batches.warn_of_labels("data", data, stacklevel=3)
    arrays = [batches.uncoerced("data", each) for each in (data if several else [data])]
    if any(array.dtype.hasobject for array in arrays):
        raise TypeError(
            "data must be dense arrays of fixed-size values, not of Python objects or of mixed "
            "types; give columns of different types as a tuple of arrays"
        )
    lengths = [len(array) if array.ndim else 0 for array in arrays]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"data's arrays must have the same number of rows, above 0, not {lengths}")
    flat = [
        np.ascontiguousarray(a).reshape(len(a), a.size // len(a)).view(np.uint8) for a in arrays
    ]
    return np.hstack(flat), Columns(
        [a.dtype for a in arrays], [a.shape[1:] for a in arrays], several
    )
