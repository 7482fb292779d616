"""ending.py FOLDER FAULT END: 100 rounds with a faulty rank, then a way for the script to end."""

import atexit
import contextlib
import gzip
import os
import signal
import sys
import time
from pathlib import Path

from mpi4py import MPI
from stopping import stop
from support import normal, product_check, worker_pids

import codedla
from codedla.pools.mpi.exit import ending

folder, fault, end = Path(sys.argv[1]), *sys.argv[2:]
rank = MPI.COMM_WORLD.rank
atexit.register((folder / f"atexit-{rank}").touch)
if (fault, end) == ("none", "main-raises"):  # the others spin in a barrier for this long
    ending._FAILED_FINALIZE_SECONDS = 2


def main(pool):
    pids, A, x = worker_pids(pool), normal((50, 40_000)), normal(40_000)
    coded = codedla.CodedMatrix(pool, A, stragglers=2, adapt=False, pieces=1)
    check = product_check(A, x)
    if fault in ("frozen", "wakes"):
        stop(pids[1:2])
    for number in range(100):
        if fault == "root-killed" and number == 50:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault.startswith("kill-") and number % 20 == 10 and number // 20 < int(fault[5:]):
            os.kill(pids[number // 20], signal.SIGKILL)
        check(coded @ x)
    (folder / "last-answer").write_text(str(time.time()))
    if end == "main-raises":
        raise RuntimeError("main gave up")
    if end == "main-exits":
        sys.exit(3)
    return pids


pids = codedla.run(main, grace=0.5)
if rank == 0:
    if fault == "wakes":
        os.kill(pids[1], signal.SIGCONT)
        while not (folder / "after-2").exists():
            time.sleep(0.01)
    print("\n".join(map(str, range(20_000))))
    unclosed = gzip.open(folder / "unclosed.gz", "wt")  # noqa: SIM115
    unclosed.write("whole")
    with contextlib.suppress(SystemExit):
        sys.exit(5)
    if end == "raises":
        raise RuntimeError("the script gave up")
    if end.startswith("exit-"):
        raise SystemExit(int(end[5:]))
else:
    if rank == 3 and end == "slow-worker":
        time.sleep(2)
    if rank == 3 and end == "worker-raises":
        raise RuntimeError("a worker gave up")
    (folder / f"after-{rank}").touch()
if end == "finalize":
    MPI.Finalize()
if end == "worker-raises" or (end == "main-raises" and fault == "none"):
    MPI.COMM_WORLD.Barrier()
