"""Memory for a 1 GiB .npy file on 8 workers with 2 stragglers. Linux only."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import at_most, header, row, under_mpiexec

import codedla

WORKERS, STRAGGLERS = 8, 2
CASES = [((16384, 8192), "f8"), ((2**21, 64), "f8"), ((128, 2**20), "f8"), ((16384, 16384), "f4")]


def status(pid: int, field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


@contextlib.contextmanager
def private_bytes() -> Iterator[list[int]]:
    """Yield a list, to which a thread keeps adding this process's private memory."""
    seen: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.005):
            seen.append(psutil.Process().memory_full_info().uss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield seen
    finally:
        done.set()
        sampler.join()


def measure(pool: Any, pids: list[int], shape: tuple[int, int], dtype: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "A.npy"
        A = np.lib.format.open_memmap(path, "w+", dtype, shape)
        for part in np.array_split(A, 128):
            part[...] = np.random.default_rng(0).random(part.shape, dtype)
        x = np.ones(shape[1], dtype)
        expected, nbytes = np.concatenate([p @ x for p in np.array_split(A, 128)]), A.nbytes
        del A, part
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = [status(pid, "VmRSS") for pid in pids]
        with contextlib.ExitStack() as stack:
            with private_bytes() as seen:
                coded = stack.enter_context(codedla.CodedMatrix(pool, path, stragglers=STRAGGLERS))
                np.testing.assert_allclose(coded @ x, expected, 1e-4 if dtype == "f4" else 1e-10)
            grown = max(status(pid, "VmHWM") - old for pid, old in zip(pids, before, strict=True))
    share = grown / (nbytes / (WORKERS - STRAGGLERS))
    row(
        f"{shape[0]} x {shape[1]}, {np.dtype(dtype)}",
        at_most(max(seen) / 1e6, 300),
        at_most(share, 1.25),
    )


def main() -> None:
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    pids = MPI.COMM_WORLD.allgather(os.getpid())[1:]
    if MPI.COMM_WORLD.rank == 0:
        header("matrix", "root's peak private MB", "worker's peak growth, over size / (n - s)")
    for case in CASES:
        codedla.run(lambda pool, case=case: measure(pool, pids, *case))


if __name__ == "__main__":
    main()
