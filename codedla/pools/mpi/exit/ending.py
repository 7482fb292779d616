"""Ending a job in which some worker never said Bye.

MPI_Finalize waits for every rank. So if codedla owns the job (no ``comm`` was given), each worker
says Leaving when its script ends, and sleeps. Once only silent workers are left, the root answers
Finish and aborts the job with its own exit status, as its very last act. If they have all woken
meanwhile, everyone finalizes as usual. The ranks of a team do the like among themselves.
"""

import atexit
import ctypes
import functools
import math
import os
import signal
import sys
import time
from dataclasses import dataclass, field
from typing import Protocol

from mpi4py import MPI

from codedla.pools.mpi import launcher
from codedla.pools.mpi.exit import _last
from codedla.pools.mpi.exit.status import final_status, uncaught_exception, watch_status
from codedla.pools.mpi.link import MpiLink
from codedla.pools.wire.messages import ROOT, Bye, Death, Finish, Leaving

_LAST_LOOK_SECONDS = 0.1
_DRAIN_MS = 500  # for the other ranks to close their files, and the launcher to pass on output
_FAILED_FINALIZE_SECONDS = 10
_PR_SET_PDEATHSIG = 1
_PMIX_INT = 6


@dataclass
class Unfinished:
    """A run whose link may still have messages in flight."""

    link: MpiLink
    owner: bool
    silent: set[int] = field(default_factory=set)  # ranks; known on the root only
    left: set[int] = field(default_factory=set)
    finish: Finish | None = None

    def listen(self, timeout: float) -> None:
        for rank, message, _ in self.link.receive(timeout):
            self.note(rank, message)

    def note(self, rank: int, message: object) -> None:
        if isinstance(message, Bye | Death):
            self.silent.discard(rank)
        if isinstance(message, Leaving | Death):
            self.left.add(rank)
        if rank == ROOT and isinstance(message, Finish | Death):
            self.finish = message if isinstance(message, Finish) else Finish(abort=False)


class Seated(Protocol):
    """A team that has yet to give its communicator back."""

    def abandon(self, error: BaseException | None) -> None: ...

    def linger(self, status: int | None, failed: bool) -> tuple[bool, int] | None:
        """Return None, or whether it is this rank that aborts the job, and with what status."""


@dataclass
class _Process:
    pid: int = field(default_factory=os.getpid)
    owner: bool = False
    stuck: bool = False  # in a collective that will never end
    unfinished: list[Unfinished] = field(default_factory=list)
    teams: list[Seated] = field(default_factory=list)


@functools.cache
def _job() -> _Process:
    atexit.register(_at_exit)
    # MPI_Finalize deletes this attribute first, which tells us if the user calls it.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_at_finalize), True)
    return _Process()


def begin(owner: bool) -> None:
    job = _job()
    job.owner |= owner
    for run in job.unfinished:
        run.listen(0)
    if owner and launcher.fault_tolerant() and sys.platform == "linux":
        # Under ULFM, a launcher that gives up leaves its ranks running.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def pin(value: object) -> None:
    """Keep ``value`` past the interpreter's end, since MPI may yet touch its buffers."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def keep(run: Unfinished) -> None:
    pin(run)
    _job().unfinished.append(run)
    if run.owner and run.link.comm.rank == ROOT:
        watch_status()


def seat(team: Seated) -> None:
    _job().teams.append(team)


def unseat(team: Seated) -> None:
    _job().teams.remove(team)


def never_started(owner: bool) -> None:
    if owner:
        _job().stuck = True
        watch_status()


def _at_finalize(*_: object) -> None:
    """The script finalizes by itself and goes on, so there is no status to abort with yet."""
    if sys.is_finalizing():
        return
    _leave_teams(None, failed=False)
    for run in _job().unfinished:
        _say_last_words(run, abort=False)


def _leave_teams(status: int | None, failed: bool) -> tuple[bool, int] | None:
    teams, verdict = list(_job().teams), None
    for team in teams:
        pin(team)
        team.abandon(sys.last_value if failed else None)
    for team in teams:
        verdict = verdict or team.linger(status, failed)
    return verdict


def _say_last_words(run: Unfinished, abort: bool) -> None:
    if run.owner and run.link.comm.rank == ROOT:
        for rank in range(1, run.link.comm.size):
            run.link.send(rank, Finish(abort), urgent=True)
    elif run.owner:
        run.link.send(ROOT, Leaving(), urgent=True)
    end = time.monotonic() + _LAST_LOOK_SECONDS
    while time.monotonic() < end:
        run.listen(_LAST_LOOK_SECONDS / 10)


def _at_exit() -> None:
    job = _job()
    status = final_status()
    if os.getpid() != job.pid or MPI.Is_finalized():
        return
    failed = uncaught_exception()
    if (verdict := _leave_teams(status, failed)) is not None:
        aborts, status = verdict
        if aborts:
            _abort_last(status)
        else:
            _sleep_last()
        return
    if job.stuck or (failed and job.owner and job.unfinished):
        _abort_last(status or 1)
        return
    if failed and job.owner:  # the other ranks may be waiting for this one
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_FAILED_FINALIZE_SECONDS)
    runs = job.unfinished
    job.unfinished = []
    if MPI.COMM_WORLD.rank == ROOT:
        _end_as_root(runs, status)
    else:
        _end_as_worker(runs)


def _end_as_root(runs: list[Unfinished], status: int) -> None:
    owned = [run for run in runs if run.owner]
    abort = False
    if owned:
        # A rank that was silent in an earlier run has woken, or the later one had not started.
        last = owned[-1]
        end = time.monotonic() + _LAST_LOOK_SECONDS
        others = last.link.comm.size - 1
        while time.monotonic() < end or (
            not status and last.silent and len(last.left | last.silent) < others
        ):
            last.listen(_LAST_LOOK_SECONDS / 10)
        abort = bool(last.silent)
        if abort:
            _abort_last(status)
    for run in runs:
        _say_last_words(run, abort)


def _end_as_worker(runs: list[Unfinished]) -> None:
    for run in runs:
        _say_last_words(run, abort=False)
    for run in runs:
        while run.owner and run.finish is None:
            run.listen(math.inf)
    if any(run.finish and run.finish.abort for run in runs):
        _sleep_last()


def _sleep_last() -> None:
    """Open MPI's launcher can crash if it aborts ranks that are inside MPI_Finalize."""
    _last.call_last(_address(ctypes.CDLL(None).sleep), [60], 0)


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _abort_last(status: int) -> None:
    library = ctypes.CDLL(MPI.__file__)  # resolves to the MPI library that mpi4py loaded
    if not launcher.fault_tolerant():
        _last.call_last(_address(library.MPI_Abort), [MPI.COMM_WORLD.handle, status], _DRAIN_MS)
    elif not status:
        # Under ULFM an abort ends nothing, but the launcher will pass a signal to every rank,
        # and a killed rank is no failure.
        kill = _job_signal(library, signal.SIGKILL)
        _last.call_last(_address(library.PMIx_Job_control), kill, _DRAIN_MS)
    else:  # so this rank must outlive the signal, and exit with its status
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGCONT):
            library.PMIx_Job_control(*map(ctypes.c_size_t, _job_signal(library, number)))
        _last.call_last(_address(ctypes.CDLL(None)._exit), [status], _DRAIN_MS)


def _job_signal(library: ctypes.CDLL, number: int) -> list[int]:
    """Return the arguments with which PMIx_Job_control sends a signal to the whole job."""
    library.PMIx_Info_create.restype = ctypes.c_void_p
    directive = library.PMIx_Info_create(ctypes.c_size_t(1))
    value = ctypes.byref(ctypes.c_int(number))
    library.PMIx_Info_load(ctypes.c_void_p(directive), b"pmix.jctrl.sig", value, _PMIX_INT)
    # A pmix_proc_t is a name of 256 bytes and a rank, here the wildcard. Results follow it.
    name = os.environ["PMIX_NAMESPACE"].encode().ljust(256, b"\0")
    memory = ctypes.create_string_buffer(name + (2**32 - 2).to_bytes(4, sys.byteorder), 280)
    pin(memory)
    job = ctypes.addressof(memory)
    return [job, 1, directive, 1, job + 264, job + 272]
