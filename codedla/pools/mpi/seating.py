"""A team's place in an MPI job: its communicator, its thread, and its end."""

import logging
import math
from collections.abc import Callable

from mpi4py import MPI

from codedla._errors import CodedlaError
from codedla.pools import hosts
from codedla.pools.mpi import job
from codedla.pools.mpi.exit import ending
from codedla.pools.mpi.exit.status import watch_status
from codedla.pools.mpi.link import MpiLink, single_copy
from codedla.pools.peers import calls
from codedla.pools.peers.leaving import Leaving, Verdict
from codedla.pools.peers.member import Member, Seat
from codedla.pools.peers.runtime import TeamRuntime
from codedla.pools.peers.service import Service
from codedla.pools.root.patience import LEAST_START_TIMEOUT
from codedla.pools.settings import Settings

log = logging.getLogger("codedla")


class Seating:
    """``check(rank, size)`` returns the settings and the history's bytes. Rank 0's count."""

    def __init__(
        self, comm: MPI.Intracomm | None, check: Callable[[int, int], tuple[Settings, float]]
    ) -> None:
        self._owner = comm is None
        comm = job.checked(MPI.COMM_WORLD if comm is None else comm)
        ending.begin(self._owner)
        self._link, seat = _join(comm, check, self._owner)
        traced = seat.settings.trace is not None  # which takes a chair's minutes
        self._collectives = self._link.collectives(allowed=not traced)
        self._member = member = Member(self._link, self._collectives, seat)
        self._leaving = Leaving(member)
        self.runtime = TeamRuntime(member, self._leaving)
        self._released = False
        self._service = Service(member, self._leaving, self._link.moving, self._release)
        ending.seat(self)

    def abandon(self, error: BaseException | None) -> None:
        with self._member.lock:
            self._leaving.quit(error)
        self.runtime.caller.close()

    def close(self, error: BaseException | None) -> None:
        member, grace = self._member, self._member.settings.grace
        self.abandon(error)
        with member.lock:
            if not self._released and self._leaving.wait(grace):
                self._drain()
            faults, member.faults = member.faults, []
            missing = self._leaving.missing()
        if self._released:
            self._service.stop()
        elif self._owner:
            watch_status()
        if missing and member.rank == min(set(range(member.size)) - {*missing, *member.dead}):
            log.warning("%s did not close the team within %g s", member.names(missing), grace)
        if faults and error is None:
            raise calls.unseal(faults[0].error)

    def linger(self, status: int | None, failed: bool) -> Verdict | None:
        """Serve for as long as the process may. With no ``status``, the script will go on."""
        self._service.stop()
        if self._released:
            return None
        grace = self._member.settings.grace
        with self._member.lock:
            if failed:
                over = self._leaving.wait(grace)
                return Verdict(True, status or 1) if self._owner and not over else None
            if self._owner and status is not None:
                late = self.runtime.caller.steps.last.late
                if (verdict := self._leaving.outlast(status, late)) is not None:
                    return verdict
            self._leaving.wait_for_byes()
            if self._leaving.wait(grace):
                self._drain()
        return None

    def _drain(self) -> None:
        for _ in range(math.ceil(self._member.settings.grace * 1000) + 1):
            if self._release():
                return
            self._link.receive(1e-3)

    def _is_busy(self) -> bool:
        return self._link.busy() or self._collectives.busy()

    def _release(self) -> bool:
        """Free the communicator, if it is empty. Its successor could get its messages."""
        if not self._released and self._leaving.is_over() and not self._is_busy():
            self._released = True
            self._member.history.clear()
            if self._link.dead:
                ending.pin(self._link)
            else:
                self._link.comm.Free()
            ending.unseat(self)
        return self._released


def _join(
    comm: MPI.Intracomm, check: Callable[[int, int], tuple[Settings, float]], owner: bool
) -> tuple[MpiLink, Seat]:
    choice: tuple[Settings, float] | Exception
    try:
        _check_threads()
        choice = check(comm.rank, comm.size)
        timeout = max(choice[0].timeout, LEAST_START_TIMEOUT)
    except (ValueError, TypeError, OSError, CodedlaError) as error:  # all must hear of it
        choice, timeout = error, math.inf
    own = job.duplicate(comm, timeout, owner, "codedla.Team")
    said = choice if comm.rank == 0 or isinstance(choice, Exception) else None
    places, choices = zip(*own.allgather((hosts.here(), said)), strict=True)
    for each in (choice, *choices):
        if isinstance(each, Exception):
            own.Free()
            raise each
    link, here = MpiLink(own), places[comm.rank]
    if not single_copy():
        link.credited = {rank for rank, place in enumerate(places) if place.machine == here.machine}
    if hosts.core_shares(places)[comm.rank] >= 1:
        link.own_core()
    return link, Seat(comm.rank, list(places), *choices[0])


def _check_threads() -> None:
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise CodedlaError(
            "a team answers late ranks from a thread while your own code runs, so it needs "
            "MPI_THREAD_MULTIPLE, and MPI was started with less. That level is mpi4py's default, "
            "but not codedla.run's: import mpi4py.MPI first, and leave mpi4py.rc.thread_level alone"
        )
