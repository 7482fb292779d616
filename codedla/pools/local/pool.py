"""A pool of subprocesses on this machine. It needs no MPI."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import weakref

from numpy.typing import ArrayLike

from codedla import _checks
from codedla.pools import hosts, settings
from codedla.pools.local.link import SocketLink
from codedla.pools.mpi import launcher
from codedla.pools.pool import OwningPool
from codedla.pools.root.root import Root
from codedla.pools.wire.messages import ROOT, Death, Release
from codedla.pools.worker.inbox import RootDied
from codedla.pools.worker.loop import Worker

# Ctrl-C reaches the whole process group, and is the root's to handle.
_WORKER = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "sys.path[:] = sys.argv[2:]; "
    "from codedla.pools.local.pool import serve; serve(int(sys.argv[1]))"
)


class LocalPool(OwningPool):
    """Worker processes on this machine. Use it as a context manager.

    The workers do not run your script again, so it needs no ``__main__`` guard.

    Parameters
    ----------
    workers : int
        How many to start, at most 1024.
    timeout, emulate, grace, trace
        As for `run`.

    Examples
    --------
    >>> with LocalPool(2) as pool:
    ...     pool.workers
    2
    """

    def __init__(
        self,
        workers: int,
        *,
        timeout: float | None = None,
        emulate: ArrayLike | None = None,
        grace: float | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        workers = _checks.integer("workers", workers, 1, settings.MOST_LOCAL_WORKERS)
        checked = settings.check(workers, workers, timeout, emulate, grace, trace)
        processes: list[subprocess.Popen[bytes]] = []
        with contextlib.ExitStack() as undo:
            undo.callback(_reap, processes, 0)
            streams = {
                rank: undo.enter_context(_start(processes, workers))
                for rank in range(1, workers + 1)
            }
            link = SocketLink(streams, lambda rank: _obituary(processes[rank - 1]))
            undo.callback(link.close)
            super().__init__(Root(link, checked))
            self._root.start(workers)
            undo.pop_all()
        self._finalizer = weakref.finalize(self, _shut, os.getpid(), self._root, link, processes)


def default_workers() -> int:
    return max(4, len(hosts.here().cores))


def _start(processes: "list[subprocess.Popen[bytes]]", workers: int) -> socket.socket:
    environment = {**os.environ, launcher.LOCAL_WORKER: str(len(processes))}
    if not hosts.threads_set_by_user():  # before NumPy starts a thread for each core
        environment["OMP_NUM_THREADS"] = str(max(1, len(hosts.here().cores) // workers))
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _WORKER, str(theirs.fileno()), *map(str, sys.path)]
        try:
            processes.append(
                subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment
                )
            )
        except OSError:
            ours.close()
            raise
    return ours


def _obituary(process: "subprocess.Popen[bytes]") -> Death:
    try:
        status = process.wait(1)
    except subprocess.TimeoutExpired:
        return Death("it closed its connection")
    cause = (
        f"exit status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
    )
    return Death(cause, crashed=-status not in (signal.SIGKILL, signal.SIGTERM))


def _shut(
    owner: int, root: Root, link: SocketLink, processes: "list[subprocess.Popen[bytes]]"
) -> None:
    if os.getpid() != owner:  # a forked child must leave its parent's workers alone
        return
    if root.torn:  # anything that was sent now could be read as the rest of a message
        root.members.dead.update(range(len(processes)))
    try:
        root.stop()
        for worker in root.members.gone:
            root.send(worker, Release(clean=True))
    finally:
        link.close()
        _reap([p for worker, p in enumerate(processes) if worker not in root.members.gone], 0)
        _reap(processes, max(1.0, root.settings.grace))


def _reap(processes: "list[subprocess.Popen[bytes]]", patience: float) -> None:
    end = time.monotonic() + patience
    for process in processes:
        try:
            process.wait(min(3600, max(0.0, end - time.monotonic())))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    """The whole life of a worker process."""
    os.set_inheritable(descriptor, False)
    with socket.socket(fileno=descriptor) as stream, contextlib.suppress(RootDied):
        Worker(SocketLink({ROOT: stream}, lambda rank: Death("it closed its connection"))).serve()
