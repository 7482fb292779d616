"""Set-up from a 4 GiB .npy file that 8 workers read themselves, with 2 stragglers. Linux only."""

import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness import at_most, header, row, under_mpiexec

import codedla

WORKERS, STRAGGLERS = 8, 2
SHAPES = [(2**16, 2**13), (2**9, 2**20)]
received = 0


def counter(pid: int | str, file: str, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0])


def count_received() -> None:
    """Have this rank add up the bytes that reach it."""
    from codedla.pools.mpi.link import MpiLink

    def receive(link: MpiLink, timeout: float, plain: Any = MpiLink.receive) -> Any:
        global received
        arrived = plain(link, timeout)
        received += sum(part.nbytes for _, _, payload in arrived for part in payload)
        return arrived

    MpiLink.receive = receive


def measure(pool: Any, shape: tuple[int, int]) -> tuple[float, float, int, float]:
    """Return the root's share of the bytes, its peak, what a worker keeps, and the seconds."""
    random, x, expected = np.random.default_rng(0), np.ones(shape[1]), []
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder) / "A.npy", "wb") as file:
            description = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, description)
            for _ in range(512):
                (part := random.random((shape[0] // 512, shape[1]))).tofile(file)
                expected.append(part @ x)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        start, read = time.perf_counter(), counter("self", "io", "rchar")
        with codedla.CodedMatrix(pool, path, stragglers=STRAGGLERS) as coded:
            seconds, report = time.perf_counter() - start, pool.report().to_dict()
            read, peak = counter("self", "io", "rchar") - read, counter("self", "status", "VmHWM")
            np.testing.assert_allclose(coded @ x, np.concatenate(expected), rtol=1e-10)
        moved, size = report["bytes_sent"] + report["bytes_received"] + read, path.stat().st_size
    return moved / size, 1024 * peak, size / report["codes"][0]["rate"] / WORKERS, seconds


def main() -> None:
    global received
    under_mpiexec(WORKERS + 1)
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    count_received()
    if comm.rank == 0:
        header(
            "4 GiB as",
            "root's bytes, % of the file",
            "root's peak MB",
            "worker's bytes read and received, over kept",
            "worker's peak, over kept",
            "seconds",
        )
    for shape in SHAPES:
        Path("/proc/self/clear_refs").write_text("5")
        received, before = 0, counter("self", "io", "rchar")
        found = codedla.run(lambda pool, shape=shape: measure(pool, shape))
        taken = received + counter("self", "io", "rchar") - before
        workers = comm.gather((taken, 1024 * counter(os.getpid(), "status", "VmHWM")))
        if found is not None:
            (moved, peak, kept, seconds), most = found, np.max(workers[1:], axis=0)
            cells = at_most(100 * moved, 1), at_most(peak / 1e6, 300)
            row("{} x {}".format(*shape), *cells, *(at_most(m / kept, 2.5) for m in most), seconds)


if __name__ == "__main__":
    main()
