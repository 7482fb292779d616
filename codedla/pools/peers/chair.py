"""An attempt at a round, on its chair, which collects the pieces and proposes the answer."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from codedla import _lateness
from codedla._errors import CodedlaError, DecodeError, WorkerError
from codedla.pools.peers import calls, plenary
from codedla.pools.peers.allreduce import Division, Form
from codedla.pools.peers.calls import Call, Terms
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import (
    Answer,
    Kind,
    Minutes,
    Pieces,
    Resend,
    Stage,
    Wanted,
)
from codedla.pools.wire.payloads import Payload, pack
from codedla.pools.work import Adder


class Setting(NamedTuple):
    """What the attempts at a round share."""

    member: Member
    call: Call
    terms: Terms
    usual: _lateness.Usual
    start: float
    blamed: list[int]  # which ``finish`` may add to
    instruct: Callable[[int, Wanted | Resend], None]  # a rank, which may be this one


class Attempt:
    """``suspects`` are not waited for. With ``whole``, only pieces with their values count."""

    def __init__(self, setting: Setting, ballot: int, suspects: set[int], whole: bool) -> None:
        self._setting, self.ballot, self.suspects, self.whole = setting, ballot, suspects, whole
        self._member, self._call, self._terms = setting[:3]
        self._collector = self._call.new()
        self._watch = _lateness.Watch(setting.usual, self._member.crowded)
        self._working = set(range(self._member.size)) - self._call.excluded
        self._idle: list[int] = []  # done with their own shares, and not yet asked for more
        self._helping: set[int] = set()
        self._finishers: list[int] = []
        self._finished = 0
        self._given: dict[int, set[int]] = {}
        self._holders: dict[int, int] = {}  # by piece: who had it first
        self._used = bytearray(self._member.size)
        self._forms: set[Form | None] = set()
        self._reports: dict[int, Pieces] = {}  # each rank's last word on its own share
        self._release_at = math.inf
        self._released = self._helped = False
        self._error: bytes | None = None
        self._bound: Answer | None = None
        self._enough = False
        self._stale = True  # the collector has had pieces since it was last asked
        self.proposed = False
        self.plan: Division | None = None

    @property
    def mixed(self) -> bool:
        """Whether the pieces differ in form, so that the ranks cannot add them up."""
        return len(self._forms) > 1 and self._error is None

    def insist_on(self, answer: Answer) -> None:
        """Propose this, which a plenary may have chosen."""
        self._bound = answer
        self._enough = True

    def awaited(self) -> list[int]:
        return sorted((self._working | self._helping) - self._member.dead)

    def witnesses(self) -> list[int]:
        member, count = self._member, 2 * self._terms.spare
        found = [rank for rank in self._finishers[: count + 1] if rank != member.rank]
        if len(found) < count or member.dead:
            living = (rank for rank in member.others if rank not in member.dead)
            found = sorted(living, key=lambda rank: (rank in self._working, rank in self.suspects))
        return found[:count]

    def take(self, rank: int, message: Pieces, values: list[Any]) -> None:
        if self._enough:
            return
        if message.signature != self._call.signature:
            signatures = self._call.signature, message.signature
            self._fail(calls.mismatch((self._member.rank, rank), signatures))
            return
        if message.whole != self.whole or rank in self._call.excluded:
            return
        self._stale = True
        if message.pieces:
            self._forms.update(message.forms or [None])
            self._given.setdefault(rank, set()).update(message.pieces)
        for piece, value in zip(message.pieces, values, strict=True):
            self._holders.setdefault(piece, rank)
            if self._collector.add(rank, piece, value):
                self._used[rank] = min(255, self._used[rank] + 1)
        if rank in self._working:
            self._reports[rank] = message
            if message.stage >= Stage.HELD:
                self._hold(rank, message.seconds)
        elif message.stage == Stage.DONE and rank in self._helping:
            self._helping.remove(rank)
            self._finished += 1

    def tick(self, now: float) -> float:
        """Go as far as can be, and return when the clock alone might change that."""
        if not self._enough:
            try:
                self._collect(now)
            except Exception as error:
                self._fail(error)
        if not self._enough:
            return min(self._collector.due, math.inf if self._released else self._release_at)
        if not self.proposed and self._member.agreement.is_free(self._terms.number):
            self.proposed = True
            self._propose()
        return math.inf

    def _hold(self, rank: int, seconds: float) -> None:
        self._working.remove(rank)
        self._finishers.append(rank)
        self._idle.append(rank)
        if not self._collector.costly_extras and rank not in self._given:
            self._ask_for_more(self._idle.pop())  # in a classic scheme, parity is its share
        elif not self._released:
            start = self._setting.start
            latest = max(seconds, time.monotonic() - start)
            counts = len(self._finishers), len(self._working)
            self._release_at = start + self._watch.late_after(latest, *counts)

    def _collect(self, now: float) -> None:
        member, collector = self._member, self._collector
        if member.faults:
            self._error, self._enough = member.faults[0].error, True
            return
        while True:
            if self._stale or member.dead:
                self._stale = False
                if collector.enough(self._finished):
                    self._enough = True
                    return
            if not self._release(now):
                break
            self._stale = True
        exhausted = not self._idle and self._working | self._helping <= member.dead
        if now >= collector.due or (exhausted and collector.due < math.inf):
            self._enough = True
        elif exhausted:
            raise self._failure()

    def _release(self, now: float) -> bool:
        """Start the redundant work if it is due, and say whether any rank was asked."""
        if not self._idle:
            return False
        if not self._released:
            if now < self._release_at and self._working - self.suspects - self._member.dead:
                return False
            self._released = True
        idle, self._idle = self._idle, []
        for rank in idle:
            self._ask_for_more(rank)
        return True

    def _ask_for_more(self, rank: int) -> None:
        given = self._given.get(rank, ())
        if wanted := [piece for piece in self._collector.wanted(rank) if piece not in given]:
            self._helped = True
            self._helping.add(rank)
            self._setting.instruct(rank, Wanted(self._terms.number, self.ballot, wanted))
        else:
            self._finished += 1

    def _failure(self) -> CodedlaError:
        if self._member.dead:
            return death_error(self._member)
        return DecodeError("all ranks answered, but their pieces cannot be decoded accurately")

    def _fail(self, error: Exception) -> None:
        self._error, self._enough = calls.seal(error), True

    def _propose(self) -> None:
        member, number = self._member, self._terms.number
        if self._bound is not None:
            member.agreement.propose(number, self.witnesses(), self._bound)
            return
        form = next(iter(self._forms), None)
        if self._error is None and form is not None:
            self._plan(form)
            return
        payload: Payload = []
        if self._error is None:
            try:
                payload = pack(self._call.finish(self._collector))
            except Exception as error:
                self._fail(error)
        if self._error is None:
            answer = Answer(self._minutes(Kind.VALUE), payload)
        else:
            answer = Answer(self._minutes(Kind.ERROR), [memoryview(self._error)])
        member.agreement.propose(number, self.witnesses(), answer)

    def _plan(self, form: Form) -> None:
        member, number = self._member, self._terms.number
        groups = cast(Adder, self._collector).terms()
        holders = {piece: self._holders[piece] for group in groups for piece in group}
        adders = sorted(set(holders.values()).union(self._finishers) - member.dead)
        first = number % len(adders)  # if some are not needed, they take turns
        adders = sorted((adders[first:] + adders[:first])[: form.most_adders()])
        accept = member.agreement.announce(number, self.witnesses())
        self.plan = Division(accept, form, groups, holders, adders)
        member.exchanges.start(self.plan, self._minutes(Kind.SLICES))

    def _minutes(self, kind: Kind) -> Minutes:
        member, terms = self._member, self._terms
        behind = self._behind()
        late = self._working if self._released else self._working & self.suspects
        if behind:
            late = late.union(r for r, passed in behind.items() if passed < terms.number - 1)
        if not late and self._call.counted:
            self._setting.usual.note(time.monotonic() - self._setting.start)
        stays = member.rank not in late or not self._finishers
        cut = {rank for report in self._reports.values() for rank in report.overflowing}
        cut.update(terms.overflowing)
        troubled = self._working or self._helped or self._error or self._setting.blamed
        return Minutes(
            int(kind),
            self._call.signature,
            member.rank,
            member.rank if stays else self._finishers[0],
            terms.next_spare,
            tuple(late),
            behind,
            tuple(cut),
            bytes(self._used),
            tuple(self._setting.blamed),
            self._helped,
            self._paces() if member.settings.trace else None,
            () if troubled or behind or cut or self._call.excluded else self._widths(),
        )

    def _widths(self) -> tuple[int, ...]:
        widths = [report.width for report in self._reports.values()]
        return plenary.after_calm(self._terms.widths, max(widths) if all(widths) else 0)

    def _behind(self) -> dict[int, int]:
        member, number = self._member, self._terms.number
        return {
            rank: max(passed, member.history.passed(rank))
            for rank, passed in enumerate(member.courier.passed_by)
            if passed < number and rank not in member.dead
        }

    def _paces(self) -> tuple[list[tuple[float, float, bool]], float]:
        found = [(0.0, 0.0, False)] * self._member.size
        for rank, report in self._reports.items():
            found[rank] = report.work, report.seconds, report.stage >= Stage.HELD
        return found, time.monotonic() - self._setting.start


def death_error(member: Member) -> WorkerError:
    rank = min(member.dead)
    text = f"{member.names(member.dead)} died, which is more than the team can do without"
    return WorkerError(text, rank, rank, member.places[rank].host)
