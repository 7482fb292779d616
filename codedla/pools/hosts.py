"""Where a rank runs, and its share of the cores there."""

import contextlib
import math
import os
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import threadpoolctl

from codedla.pools.mpi import launcher

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Place(NamedTuple):
    host: str  # what straggles as one: the machine, unless CODEDLA_HOST says otherwise
    machine: str
    cores: frozenset[int]  # those that this rank may run on
    quota: float  # how many cores' worth its control group may use
    neighbours: int  # ranks of the job that may share those cores, as far as the launcher says
    memory: int  # the machine's, in bytes


def here() -> Place:
    machine, count = socket.gethostname(), os.cpu_count() or 1
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(count))
    return Place(
        host=os.environ.get("CODEDLA_HOST") or machine,
        machine=machine,
        cores=frozenset(cores),
        quota=_quota(),
        neighbours=launcher.local_ranks() if len(cores) == count else 1,
        memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    )


def host_rank() -> int:
    """Return this worker's number on its host, by which it takes one of the host's GPUs."""
    return launcher.host_rank()


def _quota() -> float:
    try:
        allowed, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return int(allowed) / int(period)
    except (OSError, ValueError):
        return math.inf


def core_shares(places: Sequence[Place]) -> list[float]:
    """Return how many cores each rank has to itself; less than 1 where they are crowded."""
    by_machine = defaultdict(list)
    for place in places:
        by_machine[place.machine].append(place)
    shares = {}
    for place in set(places):
        local = by_machine[place.machine]
        rivals = max(place.neighbours, sum(not place.cores.isdisjoint(p.cores) for p in local))
        shares[place] = min(len(place.cores) / rivals, place.quota / len(local))
    return [shares[place] for place in places]


def threads_set_by_user() -> bool:
    return any(os.environ.get(name) for name in THREAD_VARIABLES)


@contextlib.contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Lower BLAS and OpenMP threads, in libraries loaded later too, unless the user set them."""
    if threads_set_by_user():
        yield
        return
    controller = threadpoolctl.ThreadpoolController()
    limits = {info["prefix"]: min(threads, info["num_threads"]) for info in controller.info()}
    os.environ["OMP_NUM_THREADS"] = limit = str(threads)
    try:
        with controller.limit(limits=limits):
            yield
    finally:
        if os.environ.get("OMP_NUM_THREADS") == limit:
            del os.environ["OMP_NUM_THREADS"]


def blas_threads() -> int:
    return max((info["num_threads"] for info in threadpoolctl.threadpool_info()), default=1)
