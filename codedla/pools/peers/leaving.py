"""Leaving a team. A rank serves the others until all have said Bye, and only then says Last."""

import logging
import math
import time
from typing import NamedTuple

from codedla._errors import CodedlaError
from codedla.pools.peers import calls
from codedla.pools.peers.courier import Delivery
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Abort, Bye, Exiting, Last

log = logging.getLogger("codedla")

_POLL_SECONDS = 0.01
# A rank that kept up to the end may only be in a long call that holds Python's lock.
_MORE_GRACE = 15


class Verdict(NamedTuple):
    """How a process should end a job in which some rank stays silent."""

    aborts: bool  # or else it waits for the rank that does
    status: int


class Leaving:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._ended: str | None = None  # why
        self._lasts: set[int] = set()
        self._exiting: dict[int, int] = {}  # with their statuses
        self._aborted = False
        member.handlers.update(dict.fromkeys((Bye, Last, Exiting, Abort), self._hear))

    def check_open(self) -> None:
        if self._ended is not None:
            raise ValueError(f"the team {self._ended}")

    def quit(self, error: BaseException | None) -> None:
        """Take part in no more rounds. The others' next one raises ``error``."""
        if self._ended is not None:
            return
        member, sealed = self._member, b""
        self._ended = "is closed"
        if error is not None:
            self._ended = f"cannot go on after {type(error).__name__}: {error}"
            if not isinstance(error, CodedlaError):
                host = member.places[member.rank].host
                error = calls.raised_by(member.rank, host, error, "left the team with")
            sealed = calls.seal(error)
        for rank in member.others:
            member.courier.tell(rank, Bye(member.courier.passed, sealed, member.plenaries.latest))

    def missing(self) -> list[int]:
        gone = self._member.gone()
        return [rank for rank in self._member.others if rank not in gone]

    def is_over(self) -> bool:
        """Say whether no more messages can come."""
        member = self._member
        if self._ended is None or self.missing():
            return False
        if not member.courier.silenced:
            for bye in member.byes.values():
                member.plenaries.keep_up(bye.plenaries)
            for rank in member.others:
                member.courier.tell(rank, Last())
            member.courier.silenced = True
        return len(self._lasts | member.dead) == len(member.others)

    def wait(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not self.is_over():
            if (left := end - time.monotonic()) <= 0:
                return False
            self._member.pump(min(left, _POLL_SECONDS))
        return True

    def wait_for_byes(self) -> None:
        while self.missing():
            self._member.pump(_POLL_SECONDS)

    def outlast(self, status: int, late: tuple[int, ...]) -> Verdict | None:
        """Serve until all have said Bye, or all but the silent have reached their exits."""
        member, start = self._member, time.monotonic()
        self._exiting[member.rank] = status
        for rank in member.others:
            member.courier.tell(rank, Exiting(status), urgent=True)
        called = -math.inf
        while self.missing() and not self._aborted:
            member.pump(_POLL_SECONDS)
            if (now := time.monotonic()) < called + member.settings.grace / 8:
                continue
            staying = set(member.others) - self._exiting.keys() - member.dead
            called = member.call_roll(staying)
            silent = all(self._is_silent(rank, start, now, rank in late) for rank in staying)
            if staying and silent and member.rank == min(self._exiting):
                log.warning(
                    "%s stayed silent, so the job ends with MPI_Abort", member.names(staying)
                )
                for rank in self._exiting.keys() - {member.rank}:
                    member.courier.tell(rank, Abort(), urgent=True)
                self.wait(10 * _POLL_SECONDS)
                return Verdict(True, max(self._exiting.values()))
        return Verdict(False, status) if self._aborted else None

    def _is_silent(self, rank: int, start: float, now: float, late: bool) -> bool:
        member = self._member
        grace = max(member.settings.grace, 10 * member.reply_seconds())
        quiet = now - max(start, member.courier.heard_at[rank])
        return rank not in self._lasts and quiet > grace * (1 if late else _MORE_GRACE)

    def _hear(self, delivery: Delivery) -> None:
        rank, message = delivery[:2]
        if isinstance(message, Bye):
            self._member.byes[rank] = message
        elif isinstance(message, Last):
            self._lasts.add(rank)
        elif isinstance(message, Exiting):
            self._exiting[rank] = message.status
        else:
            self._aborted = True
