"""Sparse matrices from parts, on 4 workers with 1 straggler. Linux only.

The plain job is the same program on the root, with a Bcast and a Gatherv for each product.
"""

import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from harness import at_most, header, row, under_mpiexec
from scipy.sparse.linalg import LinearOperator, cg

import codedla

WORKERS, STRAGGLERS, PARTS, TURNS = 4, 1, 16, 3
LARGE_SIDE, SIDE, PAGES, LINKS = 2000, 1000, 10**6, 8


def poisson(side: int, part: int) -> Any:
    """Return some rows of the five-point Laplacian on a square."""
    rows = np.arange(part * side**2 // PARTS, (part + 1) * side**2 // PARTS, dtype=np.int32)
    columns = rows[:, None] + np.array([-side, -1, 0, 1, side], np.int32)
    inside = (columns >= 0) & (columns < side**2)
    inside[:, 1] &= rows % side > 0
    inside[:, 3] &= rows % side < side - 1
    values = np.broadcast_to([-1.0, -1, 4, -1, -1], columns.shape)[inside]
    starts = np.append(0, np.cumsum(inside.sum(axis=1))).astype(np.int32)
    return scipy.sparse.csr_array((values, columns[inside], starts), (len(rows), side**2))


def links(part: int) -> Any:
    """Return some pages' rows. Each page has its links from pages chosen at random."""
    rows = PAGES // PARTS
    sources = np.random.default_rng(part).integers(PAGES, size=rows * LINKS, dtype=np.int32)
    places = np.repeat(np.arange(rows, dtype=np.int32), LINKS), sources
    return scipy.sparse.csr_array((np.full(len(sources), 1 / LINKS), places), (rows, PAGES))


def conjugate_gradients(A: LinearOperator, steps: int) -> np.ndarray:
    return cg(A, np.ones(A.shape[0]), rtol=0, maxiter=steps)[0]


def page_rank(A: LinearOperator, steps: int) -> np.ndarray:
    ranks = np.random.default_rng(0).dirichlet(np.ones(PAGES))
    for _ in range(steps):
        ranks = 0.85 * (A @ ranks)
        ranks += (1 - ranks.sum()) / PAGES
    return ranks


class Job(NamedTuple):
    name: str
    load: Callable[[int], Any]
    solve: Callable[[LinearOperator, int], np.ndarray]
    steps: int


class Run(NamedTuple):
    set_up: float
    solve: float
    answer: np.ndarray


JOBS = [
    Job("Poisson CG", partial(poisson, SIDE), conjugate_gradients, 100),
    Job("PageRank", links, page_rank, 50),
]


def timed(job: Job, A: LinearOperator, start: float) -> Run:
    ready = time.perf_counter()
    answer = job.solve(A, job.steps)
    return Run(ready - start, time.perf_counter() - ready, answer)


def coded(job: Job, pool: Any) -> Run:
    start = time.perf_counter()
    with codedla.CodedMatrix.from_parts(pool, range(PARTS), job.load, stragglers=STRAGGLERS) as A:
        return timed(job, A, start)


def plain(job: Job, comm: Any) -> Run | None:
    comm.Barrier()
    start = time.perf_counter()
    if comm.rank:
        mine = np.array_split(range(PARTS), WORKERS)[comm.rank - 1]
        block = scipy.sparse.vstack([job.load(part) for part in mine], format="csr")
        comm.gather(block.shape[0])
        x = np.empty(block.shape[1])
        for _ in range(job.steps):
            comm.Bcast(x)
            comm.Gatherv(block @ x, None)
        return None
    counts = comm.gather(0)

    def multiply(x: np.ndarray) -> np.ndarray:
        y = np.empty(sum(counts))
        comm.Bcast(x)
        comm.Gatherv(np.empty(0), [y, counts])
        return y

    return timed(job, LinearOperator((sum(counts),) * 2, multiply, dtype=float), start)


def large(pool: Any) -> None:
    start, load = time.perf_counter(), partial(poisson, LARGE_SIDE)
    with codedla.CodedMatrix.from_parts(pool, range(PARTS), load, stragglers=STRAGGLERS) as A:
        seconds = time.perf_counter() - start
        peak = 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
        x = np.random.default_rng(0).standard_normal(A.shape[1])
        before = pool.report().to_dict()["bytes_sent"]
        y = A @ x
        sent = pool.report().to_dict()["bytes_sent"] - before
    np.testing.assert_allclose(y, np.concatenate([load(i) @ x for i in range(PARTS)]), atol=1e-12)
    header("Poisson rows", "set-up, seconds", "root's peak MB", "bytes sent, over the vector's")
    traffic = at_most(sent / x.nbytes, 1.2 * (STRAGGLERS + 1))
    row(f"{len(x):,}", seconds, at_most(peak / 1e6, 300), traffic)


def compare(job: Job, comm: Any) -> None:
    turns = [(plain(job, comm), codedla.run(partial(coded, job))) for _ in range(TURNS)]
    if comm.rank:
        return
    for theirs, ours in turns:
        np.testing.assert_allclose(ours.answer, theirs.answer, rtol=1e-9)
    sides = list(zip(*turns, strict=True))
    steps = [1e3 * statistics.median(run.solve for run in side) / job.steps for side in sides]
    jobs = [statistics.median(run.set_up + run.solve for run in side) for side in sides]
    ratios = [at_most(ours / theirs, 1.1) for theirs, ours in (steps, jobs)]
    row(job.name, job.steps, *steps, ratios[0], *jobs, ratios[1])


def main() -> None:
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    codedla.run(large)
    if MPI.COMM_WORLD.rank == 0:
        steps = "plain, ms a step", "codedla, ms a step", "ratio"
        jobs = "plain, s with set-up", "codedla, s with set-up", "ratio"
        header("a million rows", "steps", *steps, *jobs)
    for job in JOBS:
        compare(job, MPI.COMM_WORLD)


if __name__ == "__main__":
    main()
