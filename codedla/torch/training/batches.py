"""`Batches`: a data set cut into steps and parts, with no state, so that any rank can make any."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, default_collate

from codedla import _checks
from codedla._checks import Array
from codedla.torch.training import seeds

# With two, a straggler's share is split between two others, and a calm step pays for one addition.
_PARTS_A_WORKER = 2
_FEWEST_SAMPLES = 2  # BatchNorm can train on no fewer


class Batches:
    """Takes the place of a ``DataLoader`` and its ``DistributedSampler``, for `CodedBackward`.

    A batch depends on the step's number alone. Steps count on through the epochs, so a job resumes
    by starting at a later step. ``len(batches)`` is the number of steps in an epoch.

    Parameters
    ----------
    dataset : map-style Dataset
        Anything with a length and items. Every worker must be able to read all of it. The global
        generators are seeded for each sample and epoch, so random augmentation agrees on all.
    batch_size : int
        The samples in a step, for the whole job.
    shuffle : bool
        Take the samples in a new order in each epoch.
    seed : int
        Of that order, and of the augmentation.
    collate_fn : callable, optional
        Turns a part's list of samples into what ``loss`` gets. The default is ``DataLoader``'s.
    drop_last : bool
        Leave out an epoch's last batch if it is short.
    parts : int, optional
        Into how many parts a batch is cut. Each is one forward and backward pass, so more parts
        take less memory, as gradient accumulation does. The default is two for each worker, or
        one if parts would then have single samples.
    num_workers : int
        The processes on each rank that prepare the next step's parts ahead. With 0, a part is made
        when it is needed.
    multiprocessing_context : str, optional
        How those are started, such as ``"spawn"``. The default is Python's.

    Examples
    --------
    >>> batches = Batches(range(10), batch_size=4)
    >>> len(batches), batches.indices(2), batches.indices(3)
    (3, [8, 9], [0, 1, 2, 3])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        parts: int | None = None,
        num_workers: int = 0,
        multiprocessing_context: str | None = None,
    ) -> None:
        indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not indexed:
            raise TypeError(
                "dataset must have a length and items by index, so that one rank can stand in for "
                f"another, and a {type(dataset).__name__} has not. For a DataLoader, pass its "
                "dataset"
            )
        self._dataset = dataset
        self._samples = _checks.integer("the length of the dataset", len(dataset), 1)
        self._size = _checks.integer("batch_size", batch_size, 1)
        self._shuffle = bool(shuffle)
        self._seed = _checks.integer("seed", seed, 0)
        self._collate = default_collate if collate_fn is None else collate_fn
        _checks.function("collate_fn", self._collate)
        self._steps = self._samples // self._size if drop_last else -(-self._samples // self._size)
        if not self._steps:
            raise ValueError(f"drop_last leaves no batch of {batch_size} in {len(dataset)} samples")
        self._parts = None if parts is None else _checks.integer("parts", parts, 1, self._size)
        self._processes = _checks.integer("num_workers", num_workers, 0)
        if multiprocessing_context is not None:
            methods = ("fork", "forkserver", "spawn")
            _checks.choice("multiprocessing_context", multiprocessing_context, methods)
        self._start_method = multiprocessing_context
        self._order: tuple[int, Array] | None = None  # the latest epoch, and its order

    def __len__(self) -> int:
        return self._steps

    def indices(self, step: int) -> list[int]:
        """Return which samples are in a step's batch. Its parts are runs of these."""
        return self._chosen(_checks.integer("step", step, 0)).tolist()

    def _chosen(self, step: int) -> Array:
        epoch, place = divmod(step, self._steps)
        start, stop = place * self._size, min(self._samples, (place + 1) * self._size)
        if not self._shuffle:
            return np.arange(start, stop)
        if self._order is None or self._order[0] != epoch:
            random = np.random.default_rng([self._seed, epoch])
            self._order = epoch, random.permutation(self._samples)
        return self._order[1][start:stop]

    def _part_count(self, workers: int) -> int:
        if self._parts is not None:
            return self._parts
        size = min(self._size, self._samples)
        if size >= _FEWEST_SAMPLES * _PARTS_A_WORKER * workers:
            return _PARTS_A_WORKER * workers
        return min(size, workers)

    def _part(self, step: int, number: int, parts: int) -> Array:
        """Return a part's samples. A short batch has fewer parts rather than tiny ones."""
        chosen, usual = self._chosen(step), min(self._size, self._samples)
        used = -(-len(chosen) * parts // usual)
        if usual >= _FEWEST_SAMPLES * parts:
            used = min(used, max(1, len(chosen) // _FEWEST_SAMPLES))
        return np.array_split(chosen, used)[number] if number < used else chosen[:0]

    def _make(self, step: int, indices: Array) -> Any:
        return self._read(step, indices, self._collate)

    def _read(self, step: int, indices: Array, collate: Callable[[list[Any]], Any]) -> Any:
        if len(self._dataset) != self._samples:
            raise ValueError("the dataset's length has changed; make new Batches")
        first, samples = seeds.mixed(self._seed, step // self._steps, 1), []
        with seeds.seeded(first):
            for index in indices.tolist():
                seeds.sow(first + index)
                samples.append(self._dataset[index])
            return collate(samples)

    def _outline(self) -> tuple[int, ...]:
        return self._samples, self._size, self._steps, self._shuffle, self._seed
