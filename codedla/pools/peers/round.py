"""One rank's part in a round: it works, follows the chair or takes it, and waits for the answer."""

import math
import time
from typing import Any

from codedla import _lateness
from codedla.pools.peers import allreduce, attendance, calls
from codedla.pools.peers.agreement import NONE, Over
from codedla.pools.peers.calls import Call, Terms
from codedla.pools.peers.chair import Attempt, Setting, death_error
from codedla.pools.peers.courier import Delivery
from codedla.pools.peers.labour import CutShort, Labour
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Letter, Pieces, Resend, Stage, Status, Wanted
from codedla.pools.peers.plenary import Tables
from codedla.pools.peers.succession import Succession
from codedla.pools.peers.vigil import Vigil
from codedla.pools.root.patience import Patience
from codedla.pools.wire.payloads import pack, size, unpack


class Habits:
    """What earlier rounds of the same kind have shown."""

    def __init__(self) -> None:
        self.usual = _lateness.Usual()
        self.nbytes = 0  # of the last answer
        self.tables: Tables = {}


class Round:
    def __init__(
        self, member: Member, call: Call, terms: Terms, habits: Habits, blamed: list[int]
    ) -> None:
        self._member, self._call, self._terms = member, call, terms
        self.number, self._start = terms.number, time.monotonic()
        self._setting = Setting(
            member, call, terms, habits.usual, self._start, blamed, self._instruct
        )
        self._succession = Succession(member, terms, self._start, habits.nbytes)
        self.labour = Labour(member, call, terms.number, self._report, self._wait)
        self._tables = habits.tables
        self._plenary = member.plenaries.convene(terms.widths)
        self._ballot = NONE  # for as long as it hopes to need no chair
        self._attempt: Attempt | None = None
        self._whole = not call.adds  # the chair wants values, and not just forms
        self._wanted: list[int] | None = None
        self._suspects = set(terms.late)
        self._watching = False  # its own share is done, or is of no use
        self._vigil: Vigil | None = None

    def run(self) -> None:
        """Return once the answer is in the member's history."""
        member = self._member
        try:
            member.exchanges.pieces = self.labour.pieces
            if self._plenary is None or not attendance.is_possible(self._setting):
                self._follow_chair()
            member.enter(self)
            if not self._succession.overtaken():
                self.labour.do_own()
            if self._needs_no_chair():
                return
            self._follow_chair()
            self._watching = True
            while True:
                if (wanted := self._wanted) is not None:
                    self._wanted = None
                    self.labour.do_extra(wanted)
                else:
                    self._wait(math.inf)
        except CutShort:
            pass
        finally:
            if self._plenary is not None:
                self._plenary.withdraw()
            member.round = None
            member.exchanges.pieces = {}
            del self._attempt, self._setting, self._vigil  # so that pieces are freed at once
            self.labour.close()

    def hear(self, delivery: Delivery) -> None:
        sender, message, payload, _ = delivery
        kind = type(message)
        if kind is Letter:
            self.labour.letters.append(payload)
        elif kind is Over:
            self._succession.hear_over(sender)
        elif kind is Status:
            self._succession.hear_status(sender, message, time.monotonic())
        else:
            self._follow_chair()
            if message.ballot != self._ballot:
                return
            if kind is not Pieces:
                self._obey(message)
            elif self._attempt is not None:
                self._take(sender, message, unpack(payload) if payload else None)

    def awaited(self) -> list[int] | None:
        return None if self._attempt is None else self._attempt.awaited()

    def tick(self) -> float:
        member, now, wake = self._member, time.monotonic(), math.inf
        if member.history.is_ready(self.number):
            return now
        if self._ballot == NONE and not self._is_with_a_chair():
            return wake
        self._follow_chair()
        if self._succession.overtaken():
            wake = self._succession.fetch(now)
            if not self._succession.is_futile():
                return wake
        if self._attempt is not None:
            return min(wake, self._chair(self._attempt, now))
        if not self._watching:
            return wake
        if (alarm := self._succession.watch_chair(now)) is None:
            self._take_over([self._ballot % member.size])
            return now
        return min(wake, alarm)

    def _is_with_a_chair(self) -> bool:
        """Say whether other ranks are known to have given up the plenary."""
        return self._succession.overtaken() or self._member.agreement.promised(self.number) != NONE

    def _needs_no_chair(self) -> bool:
        if self._plenary is None or self._ballot != NONE or not self.labour.has_done_own():
            return False
        return attendance.attend(self._plenary, self._setting, self.labour, self._tables)

    def _wait(self, timeout: float) -> None:
        """Read messages for up to so long. Raise `CutShort` if the work has lost its point."""
        member = self._member
        if timeout:
            wake = self.tick()
            self._leave_if_over()
            if self._wanted is not None and self.labour.is_idle():
                return
            now = time.monotonic()
            timeout = max(0.0, min(timeout, wake - now, self._check(now) - now))
        member.pump(timeout)
        self.tick()
        self._leave_if_over()

    def _leave_if_over(self) -> None:
        if self._member.history.is_ready(self.number):
            raise CutShort

    def _check(self, now: float) -> float:
        """Raise if the answer will never come, or has taken too long."""
        member = self._member
        if (member.byes or member.dead) and not self._succession.overtaken():
            for rank, bye in member.byes.items():
                if bye.round <= self.number:
                    raise calls.departure(member.names([rank]), bye.error, self._call.signature)
            if len(member.dead) > self._terms.spare:
                raise death_error(member)
        if self._vigil is None:
            timeout, usual = member.settings.timeout, self._setting.usual.seconds
            if now < self._start + min(timeout, 1.0):  # which spares most rounds the rest
                return self._start + min(timeout, 1.0)
            if self._call.counted:
                patience = Patience.for_round(timeout, usual, self._start)
            else:
                patience = Patience.for_set_up("set-up", timeout)
            if not member.speaks(self._terms.spare):
                patience.hush()
            self._vigil = Vigil(
                member, patience, lambda: self.awaited() or self._succession.awaited
            )
        return self._vigil.check(now)

    def _follow_chair(self) -> None:
        """Turn to the owner of the highest ballot, if that has changed."""
        member, terms = self._member, self._terms
        ballot = max(member.agreement.promised(self.number), terms.chair, self._ballot)
        if ballot == self._ballot:
            return
        if self._plenary is not None:
            self._plenary.withdraw()
        self._ballot = ballot
        self._succession.follow(ballot)
        self._attempt = self._wanted = None
        self._whole = not self._call.adds
        if ballot == member.rank:
            member.agreement.open(self.number, terms.spare)
        if ballot % member.size == member.rank:
            self._attempt = Attempt(self._setting, ballot, self._suspects, self._whole)
            if self._plenary is not None and self._plenary.answer is not None:
                self._attempt.insist_on(self._plenary.answer)
        self.labour.start_over()

    def _take_over(self, silent: list[int]) -> None:
        member = self._member
        self._suspects = self._suspects.union(silent)
        living = (rank for rank in member.others if rank not in member.dead)
        witnesses = sorted(living, key=self._suspects.__contains__)[: 2 * self._terms.spare]
        member.agreement.take_over(self.number, self._terms.spare, witnesses)
        # In case the round is closed, so that nothing changes.
        self._succession.follow(self._ballot)
        self._follow_chair()

    def _chair(self, attempt: Attempt, now: float) -> float:
        wake = attempt.tick(now)
        if attempt.plan is None:
            return min(wake, self._succession.watch_followers(now))
        found = self._succession.watch_exchange(attempt.plan, now)
        if isinstance(found, list):
            self._take_over(found)
            return now
        return found

    def _take(self, rank: int, message: Pieces, values: list[Any] | None) -> None:
        attempt = self._attempt
        assert attempt is not None
        attempt.take(rank, message, values or [None] * len(message.pieces))
        if attempt.mixed:
            self._attempt = Attempt(self._setting, self._ballot, self._suspects, whole=True)
            for other in (*self._member.others, self._member.rank):
                self._instruct(other, Resend(self.number, self._ballot))

    def _instruct(self, rank: int, order: Wanted | Resend) -> None:
        if rank == self._member.rank:
            self._obey(order)
        else:
            self._member.courier.send(rank, order)

    def _obey(self, order: Wanted | Resend) -> None:
        if isinstance(order, Wanted):
            self._wanted = order.pieces
        else:
            self._whole, self._wanted = True, None
            self.labour.start_over()

    def _report(self, stage: Stage, pieces: list[int]) -> None:
        """Send the chair these pieces, or just their forms."""
        if self._ballot == NONE:
            return
        labour, terms = self.labour, self._terms
        values = [labour.pieces[piece] for piece in pieces]
        forms = None if self._whole else allreduce.forms_of(values)
        message = Pieces(
            *(self.number, self._ballot, self._call.signature, int(stage), pieces, forms),
            *(self._whole, labour.work, labour.seconds, terms.overflowing),
            attendance.width(self._setting, labour) if stage == Stage.HELD and not forms else 0,
        )
        nbytes = forms[0].nbytes if forms else 0
        if self._attempt is not None:
            self._take(self._member.rank, message, None if forms else values)
        else:
            payload = pack(values) if values and not forms else []
            nbytes += size(payload)
            self._member.courier.send(self._ballot % self._member.size, message, payload)
        self._succession.nbytes = max(self._succession.nbytes, nbytes)
