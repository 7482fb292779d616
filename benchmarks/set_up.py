"""Setting up a dense matrix beside a plain scatter, and editing it beside setting it up.

The scatter's ranks poll and sleep as codedla's do, since a blocking call would spin on a crowded
machine and flatter us. All take turns in one job, and each figure is the median over the turns.
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import at_most, check_product, header, row, under_mpiexec

import codedla

WORKERS, STRAGGLERS, SHAPE = 8, 2, (8192, 4096)
EDITED = round(SHAPE[0] / 100)
TURNS = int(sys.argv[1]) if sys.argv[1:] else 15


def wait(requests: list[Any]) -> None:
    start = time.perf_counter()
    while not any(type(requests[0]).Testall(requests) for _ in range(max(8, 2 * len(requests)))):
        waited = time.perf_counter() - start
        if waited < 2e-4:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, 1e-3))


def scatter(comm: Any, A: np.ndarray) -> float:
    wait([comm.Ibarrier()])
    start = time.perf_counter()
    if comm.rank == 0:
        wait([comm.Isend(part, rank) for rank, part in enumerate(np.split(A, WORKERS), 1)])
    else:
        block = np.empty((SHAPE[0] // WORKERS, SHAPE[1]))
        wait([comm.Irecv(block, 0)])
    wait([comm.Ibarrier()])
    return time.perf_counter() - start


def coded(pool: Any, A: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    times = {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = call()
        times[name] = time.perf_counter() - start
        return result

    index = random.choice(len(A), EDITED, replace=False)
    rows, x = random.standard_normal((EDITED, SHAPE[1])), random.standard_normal(SHAPE[1])
    matrix = timed("set-up", partial(codedla.CodedMatrix, pool, A, stragglers=STRAGGLERS))
    check_product(matrix @ x, A, x)
    timed("update", partial(matrix.update_rows, index, rows))
    timed("append", partial(matrix.append_rows, rows))
    A[index] = rows
    y = matrix @ x
    check_product(y[: len(A)], A, x)
    check_product(y[len(A) :], rows, x)

    code = pool.report().to_dict()["codes"][0]
    n = WORKERS * code["pieces"]
    k = round(n * code["rate"])
    timed("encoding", partial(np.matmul, np.ones((n - k, k)), A.reshape(k, -1)))
    return times


def main() -> None:
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
    A = random.standard_normal(SHAPE if comm.rank == 0 else 0)
    seen = defaultdict(list)
    for _ in range(TURNS):
        seen["scatter"].append(scatter(comm, A))
        for name, seconds in (codedla.run(partial(coded, A=A, random=random)) or {}).items():
            seen[name].append(seconds)
    if comm.rank == 0:
        ms = {name: 1e3 * statistics.median(values) for name, values in seen.items()}
        set_up, plain = ms["set-up"], ms["scatter"] + ms["encoding"]
        header(f"on {SHAPE[0]} x {SHAPE[1]}", "ms", "against", "ratio")
        against = f"{ms['scatter']:.3g} to scatter, {ms['encoding']:.3g} to encode"
        row("set-up", set_up, against, at_most(set_up / plain, 1.2))
        row(
            f"replacing {EDITED} rows", ms["update"], "set-up", at_most(ms["update"] / set_up, 0.05)
        )
        row(f"appending {EDITED} rows", ms["append"], "set-up", f"{ms['append'] / set_up:.2f}")


if __name__ == "__main__":
    main()
