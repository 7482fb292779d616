"""What every way of multiplying shares: a layout, a block on each worker, and wrong replies."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from codedla._errors import DecodeError
from codedla.codes import schemes
from codedla.codes.layout import Demand
from codedla.drivers.matrix.collector import Decoder, ProductCollector
from codedla.drivers.matrix.stored import Progress, Stored
from codedla.drivers.matrix.worker import Share
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Coding, Crew, Runtime
from codedla.pools.work import Update

_BYTES_A_SECOND = 5e9  # a rough rate at which a worker reads its matrix


class Assignment(NamedTuple):
    """Where a product is to be kept, and how."""

    runtime: Runtime
    crew: Crew
    code: str
    demand: Demand
    check: bool | str = False
    amplify: bool = True  # whether a decode may amplify single precision's rounding at all


class Batch(NamedTuple):
    updates: dict[int, Update]
    done: float  # the fraction of the set-up that it completes


class Product(Stored):
    """Computes ``A @ x``. The constructor only checks and plans; `store` sends."""

    def __init__(self, assignment: Assignment, A: Any, nbytes: float) -> None:
        self._runtime, self._crew, code, demand, *_ = assignment
        self._demand = demand
        self.rows, self.columns = A.shape
        share_bytes = nbytes / demand.workers
        seconds = self._runtime.emulated_share() or share_bytes / _BYTES_A_SECOND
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

    def store(self, A: Any, progress: Progress) -> Coding:
        self._check_memory()
        if self.rows and self.columns:
            self._send(A, progress)
        pieces = max(map(len, self._layout.held))
        return Coding("CodedMatrix", self._name, self._layout.rate, self._demand.tolerance, pieces)

    def _send(self, A: Operand, progress: Progress) -> None:
        def updates() -> Iterator[dict[int, Update]]:
            for batch in self._batches(A):
                yield batch.updates
                progress(batch.done)

        self._crew.store(updates(), demand=self._demand)

    def _check_memory(self, growth: float = 1.0) -> None:
        pieces = Counter[str]()
        for place, held in zip(self._runtime.places(), self._layout.held, strict=True):
            pieces[place.machine] += len(held)
            if pieces[place.machine] * self.piece_bytes() * growth > place.memory:
                raise ValueError(
                    f"with code={self._name!r}, the workers on {place.machine} would need more "
                    f"than its {place.memory / 2**30:.3g} GiB of memory; use more hosts or fewer "
                    "stragglers, or code='repetition' if the matrix is sparse"
                )

    @contextlib.contextmanager
    def _correcting(self, collector: ProductCollector) -> Iterator[list[tuple[int, int]]]:
        """Yield a list for the wrong blocks that decoding finds, and then blame their senders."""
        wrong: list[tuple[int, int]] = []
        errors = self._demand.errors
        message = f"the replies disagree: more than errors={errors} workers are wrong"
        try:
            yield wrong
        except DecodeError as error:
            raise DecodeError(message) from error
        workers = {collector.senders[block] for block in wrong}
        if len(workers) > errors:
            raise DecodeError(message)
        self._crew.blame(workers)
