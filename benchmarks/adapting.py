"""Set-up with frozen workers (real), and shares that follow TACC's GPU speeds (emulated)."""

import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import DATA, at_least, at_most, header, require_data, row, under_mpiexec

import codedla

WORKERS, STRAGGLERS, TURNS = 8, 2, 5
SHARE, PARTS, SETTLING, ROUNDS = 0.1, 64 * WORKERS, 30, 15


def jobs(pool: Any) -> dict[str, Callable[[], np.ndarray]]:
    random = np.random.default_rng(0)
    A, x = random.standard_normal((8192, 2048)), random.standard_normal(2048)
    X, labels = np.ascontiguousarray(A[:, :256]), A[:, :8].sum(axis=1) > A[:, -1]
    model = codedla.models.LogisticRegression(pool=pool, stragglers=STRAGGLERS)
    parts = np.split(A, 64)
    return {
        "a matrix": lambda: codedla.CodedMatrix(pool, A, stragglers=STRAGGLERS) @ x,
        "a sum": lambda: codedla.CodedSum(pool, np.inner, parts, stragglers=STRAGGLERS)(x),
        "LogisticRegression.fit": lambda: model.fit(X, labels).coef_,
    }


def timed(job: Callable[[], np.ndarray], frozen: list[int]) -> tuple[float, np.ndarray]:
    try:
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        start = time.perf_counter()
        answer = job()
        return time.perf_counter() - start, answer
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)


def set_up(pids: list[int], pool: Any) -> None:
    header("set-up and answer, 2 of 8 workers frozen before", "calm, s", "frozen, s", "ratio")
    for name, job in jobs(pool).items():
        turns = []
        for _ in range(TURNS):
            job()  # in which those that were frozen catch up
            time.sleep(0.05)
            (calm, expected), (frozen, found) = timed(job, []), timed(job, pids[:STRAGGLERS])
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)
            turns.append((calm, frozen))
        calm, frozen = map(statistics.median, zip(*turns, strict=True))
        row(name, calm, frozen, at_most(frozen / calm, 1.3))


def settled(kind: str, pool: Any) -> tuple[float, int]:
    """Return the mean round once shares have had time to move, and how often they did."""
    if kind == "sum":
        call = codedla.CodedSum(pool, np.multiply, range(PARTS))
    else:
        call = codedla.CodedMatrix(pool, np.random.default_rng(0).standard_normal((8192, 16))).dot
    x = np.ones(16)
    for _ in range(SETTLING):
        call(x)
    start = time.perf_counter()
    for _ in range(ROUNDS):
        call(x)
    return (time.perf_counter() - start) / ROUNDS, pool.report().to_dict()["rebalances"]


def balance(on_root: bool) -> None:
    """Each cluster is its slowest GPU, and others at even steps through the rest."""
    if on_root:
        header("speeds", "job", "equal, ms", "codedla, ms", "perfect, ms", "moves", "gap closed")
    for path in [None, *sorted((DATA / "traces" / "tacc_gpus").glob("*.csv"))]:
        speeds = [1.0] if path is None else codedla.stragglers.read_trace(path)
        paces = SHARE * np.quantile(speeds, np.arange(1, WORKERS + 1) / WORKERS)
        for kind in "product", "sum":
            found = codedla.run(partial(settled, kind), emulate=paces)
            if found is None:
                continue
            (seconds, moves), equal, perfect = found, paces.max(), WORKERS / (1 / paces).sum()
            ms = [f"{1e3 * each:.1f}" for each in (equal, seconds, perfect)]
            if path is None:
                row("all alike", kind, *ms, at_most(moves, 0), "")
            else:
                row(
                    path.stem,
                    kind,
                    *ms,
                    moves,
                    at_least((equal - seconds) / (equal - perfect), 0.8),
                )


def main() -> None:
    require_data()
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    pids, names = MPI.COMM_WORLD.allgather(os.getpid())[1:], sys.argv[1:] or ["set_up", "balance"]
    if "set_up" in names:
        codedla.run(partial(set_up, pids))
    if "balance" in names:
        balance(MPI.COMM_WORLD.rank == 0)


if __name__ == "__main__":
    main()
