"""A process that watches a rank while it starts MPI, which waits for all the others in silence.

mpi4py holds the interpreter's lock meanwhile, so no thread can do this. The file is also the
lookout's script, and imports only the standard library so that it starts at once.
"""

import contextlib
import itertools
import os
import select
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

_LOOK_SECONDS = 0.5
_LOOKS = 3  # that must agree, since a launcher that is still forking also lacks ranks


@contextlib.contextmanager
def posted(warn_seconds: float) -> Iterator[None]:
    """Watch this process until the block ends."""
    command = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(warn_seconds)]
    with contextlib.ExitStack() as stack:
        if not hasattr(sys, "frozen"):  # a bundled program would start itself again
            with contextlib.suppress(OSError):  # a job can do without a lookout
                stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        yield


def _watch(pid: int, warn_seconds: float) -> None:
    """Return when the standard input closes."""
    missing: deque[int] = deque([0], _LOOKS)
    for look in itertools.count(1):
        if select.select([sys.stdin], [], [], _LOOK_SECONDS)[0]:
            return
        missing.append(_missing_neighbours(pid))
        if min(missing) == max(missing) > 0:
            _say("another rank ended before it called codedla.run, so the job cannot start")
            os.kill(pid, signal.SIGKILL)  # for which the launcher does end the job
            return
        if (waited := look * _LOOK_SECONDS) >= warn_seconds:
            _say(
                f"start-up has waited {waited:.0f} s for the root (rank 0) or another rank to "
                "call codedla.run. If one has failed, cancel the job; srun does so by itself "
                "when given --kill-on-bad-exit"
            )
            warn_seconds = 2 * waited


def _missing_neighbours(pid: int) -> int:
    """MPICH's launcher overlooks a rank that exits before it starts MPI. So count its children."""
    try:
        parent = _status(pid)["PPid"]
        proxy = _status(parent)
        if proxy["Name"] != "hydra_pmi_proxy" or proxy["State"] not in ("R", "S"):
            return 0
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        living = sum(_status(child)["State"] != "Z" for child in children)
        return int(os.environ["MPI_LOCALNRANKS"]) - living if str(pid) in children else 0
    except (OSError, KeyError, ValueError):
        return 0


def _status(pid: int | str) -> dict[str, str]:
    lines = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return {words[0].rstrip(":"): words[1] for words in lines if len(words) > 1}


def _say(text: str) -> None:
    os.write(2, f"{text}\n".encode())


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGUSR1):  # launchers send these to the rank's group
        signal.signal(number, signal.SIG_IGN)
    _watch(int(sys.argv[1]), float(sys.argv[2]))
