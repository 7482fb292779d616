"""`map_reduce`: group by key and reduce, past stragglers."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from codedla import _checks
from codedla.codes.mapreduce import Placement
from codedla.drivers.mapreduce.calls import Functions
from codedla.drivers.mapreduce.job import Job
from codedla.drivers.mapreduce.shuffle import Shuffle
from codedla.drivers.mapreduce.stages import Stages
from codedla.drivers.mapreduce.worker import JobBlock
from codedla.io.plurals import counted
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding, Crew, TaskRuntime
from codedla.pools.wire.payloads import Sealed, seal, unseal
from codedla.pools.work import Update

log = logging.getLogger("codedla")

Part = TypeVar("Part")
Key = TypeVar("Key")
Result = TypeVar("Result")

# Several partitions for each worker let the root even out their loads, and share out a straggler's.
_PARTITIONS_EACH, _MOST_PARTITIONS = 8, 512


def map_reduce(
    pool: Pool,
    mapper: Callable[[Part], Iterable[tuple[Key, Any]] | Mapping[Key, Any]],
    reducer: Callable[[Key, list[Any]], Result],
    parts: Iterable[Part],
    *,
    copies: int = 2,
    code: str = "auto",
    combiner: Callable[[Key, list[Any]], Any] | None = None,
) -> dict[Key, Result]:
    """Map each part to keys and values, and reduce each key's values to one result.

    Up to ``copies - 1`` workers may freeze or die at any stage. The functions can run more than
    once on the same input. ``pool.report()`` says how the values travelled.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    mapper : callable
        ``mapper(part)`` yields ``(key, value)`` pairs, or returns a dict. Keys must be hashable,
        and keys and values picklable.
    reducer : callable
        ``reducer(key, values)`` gets a list, in the order of the parts and then of the mapper.
    parts : iterable
        Anything picklable, such as the names of files. Several for each worker are best.
    copies : int
        How many workers map each part.
    code : {"auto", "xor", "uncoded"}
        With ``"xor"`` the workers send about 1/``copies`` as many bytes, in packets that the root
        copies to their receivers. That pays where the workers' links are much slower than the
        root's. ``"auto"`` finds that out by a short trial.
    combiner : callable, optional
        ``combiner(key, values)`` turns one part's values of a key into one, before they are sent.

    Returns
    -------
    dict
        The result of each key, in no particular order.

    Raises
    ------
    WorkerError
        If a function raises or a key cannot be used, with the part's number. Or if all the
        workers that hold some part have died.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3) as pool:
    ...     counts = map_reduce(
    ...         pool,
    ...         lambda line: ((word, 1) for word in line.split()),
    ...         lambda word, ones: sum(ones),
    ...         ["to be or", "not to be"],
    ...     )
    >>> sorted(counts.items())
    [('be', 2), ('not', 1), ('or', 1), ('to', 2)]
    """
    workers = runtime.for_tasks(pool, "map_reduce")
    _checks.function("mapper", mapper)
    _checks.function("reducer", reducer)
    if combiner is not None:
        _checks.function("combiner", combiner)
    _checks.choice("code", code, ["auto", "xor", "uncoded"])
    copies = _checks.integer("copies", copies, 1)
    functions = seal(Functions(mapper, combiner, reducer))
    sealed = [_sealed(*each) for each in enumerate(_checks.listed("parts", parts))]
    with workers.turn:
        if copies > pool.workers:
            raise ValueError(
                f"copies={copies} needs as many workers, "
                f"but the pool has {counted(pool.workers, 'worker')}"
            )
        workers.follow_caller()
        sound, _ = workers.sound()
        with workers.using(sound if len(sound) >= copies else None):
            partitions = max(pool.workers, min(_PARTITIONS_EACH * pool.workers, _MOST_PARTITIONS))
            placement = Placement(pool.workers, copies, len(sealed))
            merged = _merged(_run(workers, placement, functions, sealed, partitions, code))
            if merged is None:
                log.warning(
                    "some keys of different types or forms are equal, so map_reduce runs again "
                    "with one reducer; have the mapper give each key in one form"
                )
                (only,) = _run(workers, placement, functions, sealed, 1, code)
                merged = unseal(only)
    return merged


def _sealed(number: int, part: Any) -> Sealed:
    try:
        return seal(part)
    except TypeError as error:
        raise TypeError(f"part {number} is not picklable: {error.__cause__}") from error


def _run(
    workers: TaskRuntime,
    placement: Placement,
    functions: Sealed,
    parts: list[Sealed],
    partitions: int,
    code: str,
) -> list[Sealed]:
    with contextlib.closing(workers.crew()) as crew:
        start = time.monotonic()
        crew.store(_blocks(crew, placement, functions, parts, partitions), demand=placement)
        set_up_seconds = time.monotonic() - start
        stages = Stages(crew, placement)
        shuffle = Shuffle(stages, workers, code)
        job = Job(stages, shuffle, partitions)
        results = job.run()
    facts = shuffle.facts(job.intermediate_bytes())
    facts["attempts"] = job.attempts
    coding = Coding("map_reduce", facts["code"], 1 / placement.copies, (placement.copies - 1, 0, 0))
    workers.record([coding], set_up_seconds)
    workers.record_shuffle(facts)
    log.info("map_reduce: %s", facts["summary"])
    return results


def _blocks(
    crew: Crew, placement: Placement, functions: Sealed, parts: list[Sealed], partitions: int
) -> Iterator[dict[int, Update]]:
    held: list[dict[int, dict[int, Sealed]]] = [{} for _ in crew.addresses]
    for batch, (holders, numbers) in enumerate(
        zip(placement.holders, placement.parts, strict=True)
    ):
        for worker in holders:
            held[worker][batch] = {number: parts[number] for number in numbers}
    cost = placement.workers / len(parts)
    yield {
        worker: JobBlock(worker, crew.addresses, functions, batches, partitions, cost)
        for worker, batches in enumerate(held)
    }


def _merged(results: list[Sealed]) -> dict[Any, Any] | None:
    """Return None if equal keys went to different reducers, which takes an unusual ``__eq__``."""
    merged: dict[Any, Any] = {}
    count = 0
    for result in map(unseal, results):
        merged.update(result)
        count += len(result)
    return merged if len(merged) == count else None
