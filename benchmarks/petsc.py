"""A conjugate-gradient solve beside PETSc's, with real arithmetic, calm and with a stopped worker.

Both solve the same dense system to the same tolerance, without a preconditioner. They take turns in
one job, and each figure is the median over the turns. PETSc spreads the rows over all ranks, and
codedla over all but its root. Set-up is timed apart.
"""

import contextlib
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from harness import header, is_rank, launch, mpi_name, row, stopping

import codedla

TURNS, RTOL = 5, 1e-8
HOW = """skipped: it needs petsc4py, built for the same MPI as mpi4py. To get both from conda-forge:
    micromamba create -n petsc -c conda-forge petsc4py openmpi mpi4py pip c-compiler
    micromamba run -n petsc pip install .
    micromamba run -n petsc python benchmarks/run.py petsc"""


class Case(NamedTuple):
    ranks: int
    size: int
    stragglers: int
    solves: int  # in a turn, so that it spans several stops


CASES = [Case(2, 2048, 0, 1), Case(9, 1024, 2, 8), Case(9, 4096, 2, 1)]


class Turn(NamedTuple):
    set_up: float
    solves: list[float]  # the mean seconds when calm, and with the stopped worker
    iterations: int
    x: np.ndarray


def rows(size: int, start: int, stop: int) -> np.ndarray:
    """Return rows of a positive definite kernel matrix, with a condition number of about 100."""
    distances = np.abs(np.arange(start, stop)[:, None] - np.arange(size))
    return 1 / (1 + (distances / 1.7) ** 2)


def timed(case: Case, solve: Callable[[], object], victim: int | None) -> list[float]:
    means = []
    for stop in [False, True] if case.stragglers else [False]:
        with stopping(victim) if stop and victim else contextlib.nullcontext():
            start = time.perf_counter()
            for _ in range(case.solves):
                solve()
            means.append((time.perf_counter() - start) / case.solves)
    return means


def with_petsc(comm: Any, case: Case, b: np.ndarray, victim: int | None) -> Turn:
    from petsc4py import PETSc

    right = PETSc.Vec().createMPI(case.size, comm=comm)
    first, stop = right.getOwnershipRange()
    right.array[:] = b[first:stop]
    mine, x = rows(case.size, first, stop), right.duplicate()
    comm.Barrier()
    start = time.perf_counter()
    A = PETSc.Mat().createDense(case.size, comm=comm)
    A.setUp()
    A.getDenseArray()[...] = mine
    A.assemble()
    ksp = PETSc.KSP().create(comm)
    ksp.setOperators(A)
    ksp.setType("cg")
    ksp.getPC().setType("none")
    ksp.setTolerances(rtol=RTOL, atol=0)
    ksp.setUp()
    set_up = time.perf_counter() - start
    solves = timed(case, lambda: ksp.solve(right, x), victim)
    turn = Turn(set_up, solves, ksp.getIterationNumber(), np.concatenate(comm.allgather(x.array)))
    for each in (ksp, A, x, right):
        each.destroy()
    return turn


def with_codedla(pool: Any, case: Case, A: np.ndarray, b: np.ndarray, victim: int) -> Turn:
    start = time.perf_counter()
    coded = codedla.CodedMatrix(pool, A, stragglers=case.stragglers)
    set_up = time.perf_counter() - start
    answers, steps = [], []

    def solve() -> None:
        steps.clear()
        answers.append(scipy.sparse.linalg.cg(coded, b, rtol=RTOL, callback=steps.append)[0])

    solves = timed(case, solve, victim)
    return Turn(set_up, solves, len(steps), answers[-1])


def measure(case: Case) -> None:
    from mpi4py import MPI

    comm, b = MPI.COMM_WORLD, np.random.default_rng(0).standard_normal(case.size)
    A = rows(case.size, 0, 0 if comm.rank else case.size)
    pids, theirs, ours = comm.gather(os.getpid()), [], []
    for turn in range(TURNS):
        victim = pids[1 + turn % (comm.size - 1)] if comm.rank == 0 else None
        theirs.append(with_petsc(comm, case, b, victim))
        ours.append(codedla.run(lambda pool, victim=victim: with_codedla(pool, case, A, b, victim)))
    if comm.rank:
        return
    for each in theirs + ours:
        if np.linalg.norm(A @ each.x - b) > 2 * RTOL * np.linalg.norm(b):
            raise SystemExit("a solution is wrong")
        if abs(each.iterations - theirs[0].iterations) > 1:
            raise SystemExit("the two solves differ in their iterations")
    show(case, theirs, ours)


def show(case: Case, theirs: list[Turn], ours: list[Turn]) -> None:
    def medians(turns: list[Turn]) -> list[float]:
        columns = zip(*((turn.set_up, *turn.solves) for turn in turns), strict=True)
        return [1e3 * statistics.median(column) for column in columns]

    system = f"{case.ranks} ranks, {case.size} unknowns, {theirs[0].iterations} iterations"
    names = "set-up", "a calm solve", "one worker stopped"
    for name, petsc, coded in zip(names, medians(theirs), medians(ours), strict=False):
        row(system, name, f"{petsc:.1f}", f"{coded:.1f}", f"{coded / petsc:.2f}")


def main() -> None:
    if is_rank():
        measure(CASES[int(sys.argv[1])])
    elif not importlib.util.find_spec("petsc4py"):
        print(HOW, file=sys.stderr)
    else:
        header(f"system, on {mpi_name()}", "time", "PETSc, ms", "codedla, ms", "codedla / PETSc")
        for number in sys.argv[1:] or range(len(CASES)):
            launch(CASES[int(number)].ranks, [number])


if __name__ == "__main__":
    main()
