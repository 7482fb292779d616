"""Where a rank gets a part's data: from the user's own parts, or from `Batches`."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from codedla._checks import Array
from codedla.pools.wire.digest import digest
from codedla.torch.training import devices, reach, seeds
from codedla.torch.training.batches import Batches

_SAMPLED = 3
_served: list[Batches] = []  # in a process that prepares parts


class Part(NamedTuple):
    number: int
    data: Any = None
    stateful: bool = False


def load_part(load: Callable[[Any], Any], part: Part) -> Part:
    with seeds.seeded(part.number):  # so that copies agree, even if it shuffles or samples
        data = load(part.data)
    return Part(part.number, data, reach.has_state(data))


class Feed:
    """The parts as the user gave them, each with an equal share of every step."""

    def __init__(self, count: int, sample: int = 0) -> None:
        self.count = count
        self._sample = sample

    def share(self, step: int, part: Part) -> float:
        return 1 / self.count

    def fetch(self, step: int, part: Part, device: torch.device) -> Any:
        return part.data

    def outline(self) -> tuple[int, ...]:
        """Return what must be the same on all ranks of a team."""
        return (self.count,)

    def sample(self) -> int:
        """Return a digest of some of the data, which should be the same too."""
        return self._sample

    def close(self) -> None:
        pass


class BatchFeed(Feed):
    """Whichever parts a rank makes in one step, it prepares for the next."""

    def __init__(self, batches: Batches, workers: int) -> None:
        super().__init__(batches._part_count(workers))
        self._batches = batches
        self._processes: ProcessPoolExecutor | None = None
        self._ahead: dict[int, tuple[int, Future[Any]]] = {}  # by part, with the step

    def share(self, step: int, part: Part) -> float:
        return len(self._indices(step, part)) / len(self._batches._chosen(step))

    def fetch(self, step: int, part: Part, device: torch.device) -> Any:
        batch = self._prepared(step, part) if self._batches._processes else None
        if batch is None:
            batch = self._batches._make(step, self._indices(step, part))
        return devices.moved(batch, device)

    def _indices(self, step: int, part: Part) -> Array:
        return self._batches._part(step, part.number, self.count)

    def _prepared(self, step: int, part: Part) -> Any:
        """Order the part for the next step that has it, and return this step's, if ordered."""
        if self._processes is None:
            context = torch.multiprocessing.get_context(self._batches._start_method)
            count = self._batches._processes
            self._processes = ProcessPoolExecutor(count, context, _serve, (self._batches,))
        due, future = self._ahead.pop(part.number, (None, None))
        following = step + 1 if len(self._indices(step + 1, part)) else step + 2
        ordered = self._processes.submit(_make, following, self._indices(following, part))
        self._ahead[part.number] = following, ordered
        return future.result() if future is not None and due == step else None

    def outline(self) -> tuple[int, ...]:
        return self.count, *self._batches._outline()

    def sample(self) -> int:
        indices = np.linspace(0, self._batches._samples - 1, _SAMPLED).astype(int)
        return digest(self._batches._read(0, indices, list))

    def close(self) -> None:
        self._ahead.clear()
        if self._processes is not None:
            self._processes.shutdown(cancel_futures=True)
            self._processes = None


def _serve(batches: Batches) -> None:
    torch.set_num_threads(1)
    _served.append(batches)
    threading.Thread(target=_end_with_the_rank, daemon=True).start()


def _end_with_the_rank() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _make(step: int, indices: Array) -> Any:
    return _served[0]._make(step, indices)
