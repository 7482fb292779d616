"""What waiting costs: an idle worker's CPU, and the end of a job whose worker is frozen."""

import os
import signal
import subprocess
import sys
import time
from typing import Any

import numpy as np
import psutil
from harness import at_most, check_product, header, row, under_mpiexec

import codedla

IDLE_SECONDS = 5


def job(pool: Any, pids: list[int]) -> None:
    A, x = np.random.default_rng(0).standard_normal((2000, 500)), np.ones(500)
    coded, workers = codedla.CodedMatrix(pool, A), [psutil.Process(pid) for pid in pids]
    coded @ x
    before = [sum(worker.cpu_times()[:2]) for worker in workers]
    time.sleep(IDLE_SECONDS)
    used = max(sum(w.cpu_times()[:2]) - old for w, old in zip(workers, before, strict=True))
    os.kill(pids[0], signal.SIGSTOP)
    for _ in range(100):
        check_product(coded @ x, A, x)
    print(100 * used / IDLE_SECONDS, time.time())


def main() -> None:
    if sys.argv[1:] == ["job"]:
        under_mpiexec(9, 60)
        from mpi4py import MPI

        pids = MPI.COMM_WORLD.allgather(os.getpid())[1:]
        codedla.run(lambda pool: job(pool, pids))
        return
    done = subprocess.run([sys.executable, __file__, "job"], capture_output=True, check=True)
    idle, last_answer = map(float, done.stdout.split())
    header("8 workers", "measured")
    row("the busiest idle worker, % of a core", at_most(idle, 5))
    row(
        "seconds from the last answer to exit 0, with one frozen",
        at_most(time.time() - last_answer, 10),
    )


if __name__ == "__main__":
    main()
