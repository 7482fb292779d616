"""Calm rounds and set-up with real arithmetic, beside hand-written mpi4py code.

The baseline's ranks poll and sleep as codedla's do, since a blocking call would spin on a
crowded machine and flatter us. It takes turns with codedla in one job.
"""

import os
import statistics
import time
from collections import defaultdict
from typing import Any

import numpy as np
from harness import at_most, check_product, header, row, under_mpiexec

import codedla

WORKERS, STRAGGLERS, TURNS = 8, 2, 15
CASES = {(8192, 4096): {1: 40, 32: 10}, (800, 100): {1: 300}}  # rounds a turn, by vectors


def wait(requests: list[Any]) -> None:
    start = time.perf_counter()
    while not any(type(requests[0]).Testall(requests) for _ in range(max(8, 2 * len(requests)))):
        waited = time.perf_counter() - start
        if waited < 2e-4:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, 1e-3))


def plain(comm: Any, A: np.ndarray, xs: dict[int, np.ndarray], rounds: dict[int, int]) -> dict:
    """Scatter, then broadcast, multiply and gather. A is filled on the root only."""
    workers, times = range(1, comm.size), {}
    wait([comm.Ibarrier()])
    start = time.perf_counter()
    if comm.rank == 0:
        wait([comm.Isend(part, w) for w, part in zip(workers, np.split(A, WORKERS), strict=True)])
    else:
        block = np.empty((len(A) // WORKERS, A.shape[1]))
        wait([comm.Irecv(block, 0)])
    wait([comm.Ibarrier()])
    times["set-up"] = time.perf_counter() - start
    for vectors, x in xs.items():
        start = time.perf_counter()
        for _ in range(rounds[vectors]):
            if comm.rank == 0:
                y = np.empty((len(A), vectors))
                parts = zip(workers, np.split(y, WORKERS), strict=True)
                wait([comm.Isend(x, w) for w in workers] + [comm.Irecv(p, w) for w, p in parts])
            else:
                wait([comm.Irecv(x, 0)])
                wait([comm.Isend(block @ x, 0)])
        times[vectors] = (time.perf_counter() - start) / rounds[vectors]
        if comm.rank == 0:
            check_product(y, A, x)
        wait([comm.Ibarrier()])
    return times


def coded(pool: Any, A: np.ndarray, xs: dict[int, np.ndarray], rounds: dict[int, int]) -> dict:
    start = time.perf_counter()
    matrix = codedla.CodedMatrix(pool, A, stragglers=STRAGGLERS)
    times: dict = {"set-up": time.perf_counter() - start}
    for vectors, x in xs.items():
        start = time.perf_counter()
        for _ in range(rounds[vectors]):
            y = matrix @ x
        times[vectors] = (time.perf_counter() - start) / rounds[vectors]
        check_product(y, A, x)
    code = pool.report().to_dict()["codes"][0]
    n = WORKERS * code["pieces"]
    k = round(n * code["rate"])
    weights, data = np.ones((n - k, k)), A.reshape(k, -1)
    start = time.perf_counter()
    weights @ data
    times["encoding"] = time.perf_counter() - start
    return times


def main() -> None:
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
    if comm.rank == 0:
        header("work", "mpi4py, ms", "codedla, ms", "ratio")
    for shape, rounds in CASES.items():
        A = random.standard_normal(shape) if comm.rank == 0 else np.empty(shape)
        xs = {vectors: random.standard_normal((shape[1], vectors)) for vectors in rounds}
        seen = defaultdict(list)
        for _ in range(TURNS):
            theirs = plain(comm, A, xs, rounds)
            ours = codedla.run(lambda pool, case=(A, xs, rounds): coded(pool, *case))
            for who, times in (("theirs", theirs), ("ours", ours or {})):
                for what, seconds in times.items():
                    seen[who, what].append(1e3 * seconds)
        if comm.rank != 0:
            continue
        ms = {key: statistics.median(values) for key, values in seen.items()}
        name, large = f"{shape[0]} x {shape[1]}", shape[0] > 1000
        for vectors in rounds:
            theirs, ours = ms["theirs", vectors], ms["ours", vectors]
            ratio = at_most(ours / theirs, 1.15) if large else ours / theirs
            row(f"{name}, {vectors} vector{'s' * (vectors > 1)}", theirs, ours, ratio)
        if large:
            scatter, encoding, ours = (
                ms["theirs", "set-up"],
                ms["ours", "encoding"],
                ms["ours", "set-up"],
            )
            base = f"{scatter:.3g} to scatter, {encoding:.3g} to encode"
            row(f"{name}, set-up", base, ours, at_most(ours / (scatter + encoding), 2))
            row(
                "the same, against 2 x scatter + encode",
                "",
                "",
                at_most(ours / (2 * scatter + encoding), 1),
            )


if __name__ == "__main__":
    main()
