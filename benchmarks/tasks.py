"""`Executor` on 3 workers, beside the standard library's processes and mpi4py.futures."""

import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from harness import at_least, at_most, header, is_rank, launch, row, side_by_side

import codedla

WORKERS, TURNS = 3, 5
SLEEPS = [2] * 4 + [0.1] * 8


def empty(*arguments: object) -> None:
    pass


def nap(mark: Path, seconds: float) -> None:
    """Sleep, but if ``mark`` does not exist yet, name this process in it and freeze."""
    try:
        mark.symlink_to(str(os.getpid()))
    except FileExistsError:
        return time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGSTOP)


def submitted(executor: Executor, count: int) -> None:
    for future in [executor.submit(empty) for _ in range(count)]:
        future.result()


def mapped(executor: Executor, count: int) -> None:
    list(executor.map(empty, range(count)))


def singly(executor: Executor, count: int) -> None:
    for _ in range(count):
        executor.submit(empty).result()


WAYS = {
    "all submitted at once": (submitted, 5000),
    "map": (mapped, 5000),
    "one at a time": (singly, 500),
}


def rates(executor: Executor) -> list[float]:
    mapped(executor, 100)
    seconds = side_by_side([partial(way, executor, count) for way, count in WAYS.values()], 1)
    return [count / each for (_, count), each in zip(WAYS.values(), seconds, strict=True)]


def under_mpi() -> None:
    from mpi4py import MPI
    from mpi4py.futures import MPICommExecutor

    def eager(pool: Any, **options: Any) -> list[float]:
        with codedla.Executor(pool, **options) as executor:
            return rates(executor)

    def theirs(**options: Any) -> list[float] | None:
        with MPICommExecutor(**options) as executor:
            return executor and rates(executor)

    runs: list[Callable[[], Any]] = [
        partial(codedla.run, eager),
        theirs,
        partial(theirs, backoff=0),
    ]
    turns = [[run() for run in runs] for _ in range(TURNS)]
    if MPI.COMM_WORLD.rank == 0:
        header(
            "empty tasks a second",
            "Executor",
            "mpi4py.futures",
            "with backoff=0",
            "ratio to the better",
        )
        for number, name in enumerate(WAYS):
            ours, *others = (statistics.median(t[run][number] for t in turns) for run in range(3))
            row(
                name, *(f"{rate:,.0f}" for rate in (ours, *others)), at_least(ours / max(others), 1)
            )


def sleeps() -> None:
    with (
        codedla.LocalPool(WORKERS) as pool,
        codedla.Executor(pool) as ours,
        ProcessPoolExecutor(WORKERS) as theirs,
        tempfile.TemporaryDirectory() as folder,
    ):
        for executor in (ours, theirs):
            mapped(executor, 100)
        header("uneven tasks", "Executor, s", "ProcessPoolExecutor, s", "ratio", "backups")
        calls = [lambda each=each: list(each.map(time.sleep, SLEEPS)) for each in (ours, theirs)]
        mine, standard = side_by_side(calls, 1)
        row(
            "calm",
            mine,
            standard,
            at_most(mine / standard, 1.1),
            pool.report().to_dict()["backups"],
        )
        mark = Path(folder) / "frozen"
        try:
            (mine,) = side_by_side([lambda: list(ours.map(partial(nap, mark), SLEEPS))], 1)
        finally:
            os.kill(int(os.readlink(mark)), signal.SIGCONT)
        row("one worker freezes for good", mine, "", "", pool.report().to_dict()["backups"])


if __name__ == "__main__":
    if is_rank():
        under_mpi()
    else:
        sleeps()
        launch(WORKERS + 1, [])
