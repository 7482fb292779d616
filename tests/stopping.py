"""Freezing a process with SIGSTOP, wherever it happens to be."""

import os
import re
import signal
import time
from pathlib import Path

import psutil

_MPI_LIBRARY = re.compile(r"/(libmpi|libopen-pal|libuc[pst]|mca_)[^/]*$")


def stop(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        process, end = psutil.Process(pid), time.monotonic() + 30
        while process.status() != psutil.STATUS_STOPPED:
            assert time.monotonic() < end, f"process {pid} did not stop"
            time.sleep(0.0001)


def place_in_mpi(pid):
    """Return a stopped process's next instruction as library+offset, if that is MPI's own."""
    address = int(Path(f"/proc/{pid}/syscall").read_text().split()[-1], 16)
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, _, offset, *_ = line.split()
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end and _MPI_LIBRARY.search(line):
            return f"{line.rsplit('/')[-1]}+{address - start + int(offset, 16):#x}"
    return None
