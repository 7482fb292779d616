"""Products with real arithmetic, beside the blocking Bcast, multiply and Gatherv that a user writes.

The two take turns in one job, and each figure is the median over the turns of the mean round.
"""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import at_most, check_product, header, is_rank, launch, mpi_name, row, stopping

import codedla

TURNS, WARM_UP = 15, 5


class Case(NamedTuple):
    ranks: int
    shape: tuple[int, int]
    stragglers: int
    rounds: int  # in a turn
    target: float | None  # on Open MPI: against plain MPI, or with a stopped worker against calm
    vectors: int = 1
    stopped: bool = False

    def __str__(self) -> str:
        vectors = f", {self.vectors} vectors" if self.vectors > 1 else ""
        return f"{self.ranks} ranks, {self.shape[0]} x {self.shape[1]}{vectors}"


CASES = [
    Case(2, (600, 1024), 0, 1000, 1.3),
    Case(2, (2000, 2048), 0, 300, 1.05),
    Case(9, (800, 100), 2, 1000, 2),
    Case(9, (8192, 4096), 2, 50, 1.05),
    Case(9, (8192, 4096), 2, 10, None, vectors=32),
    Case(9, (8192, 1024), 2, 200, 1.25, stopped=True),
]


def timed(case: Case, multiply: Callable[[], Any], victim: int | None) -> list[float]:
    """Return the mean round when calm, and then with the stopped worker if the case has one."""
    for _ in range(WARM_UP):
        multiply()
    means = []
    for stop in [False, True][: 1 + case.stopped]:
        with stopping(victim) if stop and victim else contextlib.nullcontext():
            start = time.perf_counter()
            for _ in range(case.rounds):
                multiply()
            means.append((time.perf_counter() - start) / case.rounds)
    return means


def plain(comm: Any, case: Case, A: np.ndarray, x: np.ndarray, victim: int | None) -> list[float]:
    height = case.shape[0] // (comm.size - 1)
    counts = np.array([0] + [height] * (comm.size - 1))
    block = np.empty((counts[comm.rank], case.shape[1]))
    comm.Scatterv([A, counts * case.shape[1]] if comm.rank == 0 else None, block)
    sizes, nothing = (counts * case.vectors).tolist(), np.empty(0)

    def root() -> np.ndarray:
        y = np.empty((case.shape[0], *x.shape[1:]))
        comm.Bcast(x)
        comm.Gatherv(nothing, [y, sizes])
        return y

    def worker() -> None:
        comm.Bcast(x)
        comm.Gatherv(block @ x, None)

    multiply = worker if comm.rank else root
    means, y = timed(case, multiply, victim), multiply()
    if comm.rank == 0:
        check_product(y, A, x)
    return means


def coded(pool: Any, case: Case, A: np.ndarray, x: np.ndarray, victim: int) -> list[float]:
    matrix = codedla.CodedMatrix(pool, A, stragglers=case.stragglers)
    means = timed(case, lambda: matrix @ x, victim)
    check_product(matrix @ x, A, x)
    return means


def measure(case: Case) -> None:
    from mpi4py import MPI

    comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
    x = random.standard_normal((case.shape[1], case.vectors) if case.vectors > 1 else case.shape[1])
    A = random.standard_normal(case.shape if comm.rank == 0 else (0, 0))
    pids, turns = comm.gather(os.getpid()), []
    for turn in range(TURNS):
        victim = pids[1 + turn % (comm.size - 1)] if comm.rank == 0 else None
        theirs = plain(comm, case, A, x, victim)
        ours = codedla.run(lambda pool, victim=victim: coded(pool, case, A, x, victim))
        turns.append([*theirs, *(ours or [])])
    if comm.rank == 0:
        show(case, [1e3 * statistics.median(column) for column in zip(*turns, strict=True)])


def show(case: Case, ms: list[float]) -> None:
    target = case.target if mpi_name() == "Open MPI" else None
    if case.stopped:
        theirs, theirs_stopped, ours, ours_stopped = ms
        row(case, theirs, ours, f"{ours / theirs:.2f}")
        row(
            "the same, one worker stopped",
            theirs_stopped,
            ours_stopped,
            f"{ours_stopped / theirs_stopped:.2f}",
        )
        print(at_most(ours_stopped / ours, 1.25))
    else:
        theirs, ours = ms
        row(case, theirs, ours, at_most(ours / theirs, target) if target else ours / theirs)


def main() -> None:
    if is_rank():
        measure(CASES[int(sys.argv[1])])
        return
    header(f"work, on {mpi_name()}", "plain MPI, ms", "codedla, ms", "ratio")
    for number in map(int, sys.argv[1:]) if sys.argv[1:] else range(len(CASES)):
        launch(CASES[number].ranks, [number])


if __name__ == "__main__":
    main()
