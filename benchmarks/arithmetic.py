"""Products and sums with real arithmetic, beside the blocking MPI program that a user writes.

The two take turns in one job, and each figure is the median over the turns of the mean round.
"""

import contextlib
import operator
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import DOCS, at_most, check_product, header, is_rank, launch, mpi_name, row, stopping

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
    summed: bool = False  # the gradient A.T @ A @ x, as a sum over blocks of rows

    def __str__(self) -> str:
        vectors = f", {self.vectors} vectors" if self.vectors > 1 else ""
        work = "a gradient's sum" if self.summed else "a product"
        return f"{work}, {self.ranks} ranks, {self.shape[0]} x {self.shape[1]}{vectors}"


CASES = [
    Case(2, (600, 1024), 0, 1000, 1.3),
    Case(2, (2000, 2048), 0, 300, 1.05),
    Case(9, (800, 100), 2, 1000, 2),
    Case(9, (8192, 4096), 2, 50, 1.05),
    Case(9, (8192, 4096), 2, 10, None, vectors=32),
    Case(9, (8192, 1024), 2, 200, 1.25, stopped=True),
    Case(9, (800, 100), 2, 1000, None, summed=True),
    Case(9, (8192, 1024), 2, 100, None, summed=True),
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

    def add() -> np.ndarray:
        total = np.empty_like(x)
        comm.Bcast(x)
        comm.Reduce(gradient(x, block), total)
        return total

    multiply = worker if comm.rank else root
    step = add if case.summed else multiply
    means, y = timed(case, step, victim), step()
    if comm.rank == 0:
        check(case, y, A, x)
    return means


def gradient(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (rows @ x) @ rows


def check(case: Case, y: np.ndarray, A: np.ndarray, x: np.ndarray) -> None:
    check_product(y, *((A.T, A @ x) if case.summed else (A, x)))


def coded(pool: Any, case: Case, A: np.ndarray, x: np.ndarray, victim: int) -> list[float]:
    if case.summed:
        parts = np.split(A, pool.workers)
        step = partial(codedla.CodedSum(pool, gradient, parts, stragglers=case.stragglers), x)
    else:
        step = partial(operator.matmul, codedla.CodedMatrix(pool, A, stragglers=case.stragglers), x)
    means = timed(case, step, victim)
    check(case, step(), A, x)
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
    def judged(ratio: float) -> str:
        held = case.target and mpi_name() == "Open MPI"
        return at_most(ratio, case.target) if held else f"{ratio:.2f}"

    if not case.stopped:
        row(case, *ms, judged(ms[1] / ms[0]))
        return
    theirs, theirs_stopped, ours, ours_stopped = ms
    row(case, theirs, ours, f"{ours / theirs:.2f}")
    ratio = f"{ours_stopped / theirs_stopped:.2f}"
    row("the same, one worker stopped", theirs_stopped, ours_stopped, ratio)
    row("stopped over calm", theirs_stopped / theirs, judged(ours_stopped / ours), "")
    if mpi_name() == "Open MPI":
        draw({"plain MPI": ms[:2], "codedla": ms[2:]})


def draw(times: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 2.4), layout="constrained").subplots()
    for shift, colour, (name, ms) in zip((-0.2, 0.2), ("0.6", "C0"), times.items(), strict=True):
        bars = axes.barh(np.arange(2) + shift, ms, 0.38, label=name, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks([0, 1], ["calm", "one of 8 workers stopped\nfor 80 ms in every 100"])
    axes.set_xlabel("milliseconds for a product (shorter is better)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    axes.figure.savefig(DOCS / "stopped.png", dpi=110)


def main() -> None:
    if is_rank():
        measure(CASES[int(sys.argv[1])])
        return
    header(f"work, on {mpi_name()}", "plain MPI, ms", "codedla, ms", "ratio")
    for number in map(int, sys.argv[1:]) if sys.argv[1:] else range(len(CASES)):
        launch(CASES[number].ranks, [number])


if __name__ == "__main__":
    main()
