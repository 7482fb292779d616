"""A worker is held just after an atomic exchange in MPI, which is half of an append to a queue.

It prints whether that stalled the root. The answers must be right either way. For x86-64 Linux.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from stopping import place_in_mpi

PEEK_TEXT, PEEK_USER, STEP, DETACH, SEIZE, INTERRUPT = 1, 3, 9, 17, 0x4206, 0x4207
RIP = 128  # its place among the registers
SEARCH_SECONDS, STALL_SECONDS = 40, 1

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def step_past_exchange(pid, end):
    while time.monotonic() < end:
        code = ptrace(PEEK_TEXT, pid, ptrace(PEEK_USER, pid, RIP, 0), 0)
        ptrace(STEP, pid, 0, 0)
        os.waitpid(pid, 0)
        exchange = code & 0xFFF8 == 0x8748 and code >> 22 & 3 != 3  # xchg of 8 bytes in memory
        if exchange and place_in_mpi(pid):
            return True
    return False


def hold(progress, pid):
    if ptrace(SEIZE, pid, 0, 0):
        return "not allowed"
    try:
        ptrace(INTERRUPT, pid, 0, 0)
        os.waitpid(pid, 0)
        for each in (0, pid):  # steps are far quicker on one core
            os.sched_setaffinity(each, [min(os.sched_getaffinity(pid))])
        give_up = time.monotonic() + SEARCH_SECONDS
        while step_past_exchange(pid, give_up):
            goal, end = progress[0] + 3, time.monotonic() + STALL_SECONDS
            while progress[0] < goal:
                time.sleep(0.001)
                if time.monotonic() > end:
                    return "stalled"
        return "went on"
    finally:
        ptrace(DETACH, pid, 0, 0)


def main(pool):
    from support import worker_pids

    pid, coded = worker_pids(pool)[0], codedla.CodedMatrix(pool, np.eye(8), code="repetition")
    with tempfile.NamedTemporaryFile() as file:
        progress = np.memmap(file.name, np.int64, "w+", shape=1)
        with subprocess.Popen([sys.executable, __file__, file.name, str(pid)]) as holder:
            while holder.poll() is None:
                x = np.full(8, float(progress[0]))
                assert (coded @ x == x).all()
                progress[0] += 1
    assert holder.returncode == 0


if sys.argv[1:]:
    print(hold(np.memmap(sys.argv[1], np.int64, "r"), int(sys.argv[2])))
else:
    import codedla

    codedla.run(main)
