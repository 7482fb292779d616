"""What every way of multiplying shares: a layout, a block on each worker, and wrong replies."""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from codedla._checks import Array
from codedla._errors import DecodeError
from codedla.codes import schemes
from codedla.codes.code import Code, CorrectingCode, sorted_indices
from codedla.codes.layout import Demand
from codedla.drivers.matrix.collector import Decoder, Replies
from codedla.drivers.matrix.worker import Share
from codedla.drivers.operands.operand import Operand
from codedla.drivers.resident import Stored
from codedla.kernels.rows import Rows
from codedla.pools.pool import Pool
from codedla.pools.wire.messages import Update

_BYTES_A_SECOND = 5e9  # a rough rate at which a worker reads its matrix

Progress: TypeAlias = Callable[[float], object]


class Batch(NamedTuple):
    updates: dict[int, Update]
    done: float  # the fraction of the set-up that it completes


class Product(Stored, ABC):
    """Computes ``A @ x``. The constructor only checks and plans; `store` sends."""

    def __init__(self, pool: Pool, A: Any, code: str, demand: Demand, nbytes: float) -> None:
        super().__init__(pool)
        self._demand = demand
        self.rows, self.columns = A.shape
        share_bytes = nbytes / demand.workers
        seconds = pool._rounds.emulated_share() or share_bytes / _BYTES_A_SECOND
        own = schemes.own_pieces(demand, self._finest(A), share_bytes, seconds)
        demand = dataclasses.replace(demand, own=own)
        self._name = schemes.for_dense(demand, seconds) if code == "auto" else code
        self._layout = layout = schemes.layout(self._name, demand)
        self._decoder = Decoder(layout, demand)
        self._shares = [
            Share(held, own, layout.piece_cost)
            for held, own in zip(layout.held, layout.own, strict=True)
        ]

    def _finest(self, A: Any) -> int:
        """Return the most pieces that A should be cut into."""
        return self.rows

    @abstractmethod
    def piece_bytes(self) -> float:
        """Return about how much memory a piece takes."""

    @abstractmethod
    def _batches(self, A: Operand) -> Iterator[Batch]:
        """Encode A."""

    @abstractmethod
    def multiply(self, x: Array) -> Array:
        """Return ``A @ x`` for a 2-D x."""

    def store(self, A: Any, progress: Progress) -> None:
        start, layout = time.monotonic(), self._layout
        self._check_memory()
        if self.rows and self.columns:
            self._send(A, progress)
        seconds, pieces = time.monotonic() - start, max(map(len, layout.held))
        self._pool._root.tally.add_code(
            seconds, "CodedMatrix", self._name, layout.rate, self._demand.tolerance, pieces
        )

    def _send(self, A: Operand, progress: Progress) -> None:
        def updates() -> Iterator[dict[int, Update]]:
            for batch in self._batches(A):
                yield batch.updates
                progress(batch.done)

        self._pool._root.store(self._key, updates())

    def _check_memory(self) -> None:
        places, pieces = self._pool._root.places, Counter[str]()
        for worker, held in enumerate(self._layout.held):
            place = places[self._pool._root.members[worker]]
            pieces[place.machine] += len(held)
            if pieces[place.machine] * self.piece_bytes() > place.memory:
                raise ValueError(
                    f"with code={self._name!r}, the workers on {place.machine} would need more "
                    f"than its {place.memory / 2**30:.3g} GiB of memory; use more hosts or fewer "
                    "stragglers, or code='repetition' if the matrix is sparse"
                )

    def _round(self, request: object, replies: Replies, again: bool = False) -> Replies:
        self._pool._rounds.run(self._key, request, replies, again=again)
        return replies

    def _decode(
        self,
        code: Code,
        replies: Replies,
        codeword: int,
        out: Rows,
        blocks: dict[int, Array],
        noise: float | None = None,
    ) -> set[int]:
        """Write a complete codeword's data, and return the workers whose pieces were wrong."""
        if not self._demand.errors:
            # A plan belongs to its code, and an exact product has a code for each prime.
            shared = code is self._layout.code
            plan = replies.plans[codeword] if shared else code._plan(sorted_indices(blocks))
            assert plan is not None
            code._recover(out, blocks, plan)
            return set()
        assert isinstance(code, CorrectingCode)
        try:
            wrong = code._correct(out, blocks, self._demand.errors, noise)
        except DecodeError as error:
            raise self._too_many_wrong() from error
        return {replies.senders[codeword, index] for index in wrong}

    def _blame(self, workers: set[int]) -> None:
        if len(workers) > self._demand.errors:
            raise self._too_many_wrong()
        root = self._pool._root
        for worker in workers:
            root.tally.workers[root.crews[self._key][worker]].wrong_rounds += 1

    def _too_many_wrong(self) -> DecodeError:
        return DecodeError(
            f"the replies disagree: more than errors={self._demand.errors} workers are wrong"
        )
