"""The user's thread on a team: it goes from round to round, and opens their answers."""

import time
from collections import Counter
from typing import Any

from codedla.pools.peers import allreduce, calls
from codedla.pools.peers.calls import Call, Terms
from codedla.pools.peers.leaving import Leaving
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Answer, Kind, Minutes
from codedla.pools.peers.round import Habits, Round
from codedla.pools.peers.steps import Steps
from codedla.pools.report import Report
from codedla.pools.root.recorder import Recorder
from codedla.pools.wire import payloads

_MOST_PATTERNS = 64  # of used pieces, before they are added to the tally


class Caller:
    def __init__(self, member: Member, leaving: Leaving) -> None:
        self._member, self._leaving = member, leaving
        self.steps = Steps(member)
        self._tolerance: int | None = None  # the most that any driver has asked for
        self.blamed: list[int] = []
        self._used = Counter[bytes]()
        trace = member.settings.trace if member.rank == 0 else None
        self._recorder = None if trace is None else Recorder(trace, member.tally.workers)

    def tolerate(self, lost: int) -> None:
        self._tolerance = max(lost, self._tolerance or 0)

    def ask(self, call: Call, habits: Habits, again: bool) -> Any:
        member, start = self._member, time.monotonic()
        with member.lock:
            if member.round is not None:
                raise ValueError("a function that a team runs cannot itself use that team")
            self._leaving.check_open()
            try:
                answer = self._agree(call, habits, again)
            except BaseException as error:  # this rank can no longer tell where the others are
                self._leaving.quit(error)
                raise
            if call.counted and not again:
                self._count(answer.minutes, time.monotonic() - start)
            self._check(call, answer)
        if answer.minutes.kind == Kind.SLICES:
            return allreduce.joined(answer.payload)
        pickled, *buffers = answer.payload  # which late ranks may yet ask for
        habits.nbytes = payloads.size(answer.payload)
        return payloads.unpack([pickled, *(memoryview(bytearray(each)) for each in buffers)])

    def report(self) -> Report:
        with self._member.lock:
            self._add_used()
            return self._member.tally.report()

    def close(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            recorder.close()

    def _agree(self, call: Call, habits: Habits, again: bool) -> Answer:
        member, steps = self._member, self.steps
        number, last = member.courier.passed, steps.last
        overflowing = steps.make_room()
        if call.counted and not again:
            steps.counted += 1
        if member.history.is_ready(number):
            member.plenaries.excuse(last.widths)
        else:
            paces = member.settings.emulate
            if paces is not None and call.counted:
                row = paces[(steps.counted - 1) % len(paces)]
                call = call._replace(pace=float(row[member.rank]))
            spare = last.spare if self._tolerance is None else self._tolerance
            terms = Terms(
                number, last.chair, last.spare, last.late, last.widths, spare, overflowing
            )
            current = Round(member, call, terms, habits, self.blamed)
            current.run()
            self.blamed.clear()
            if call.counted:
                member.tally.pieces += current.labour.made
                member.tally.overruns += current.labour.overruns
        answer = member.history.take(number)
        member.advance(number + 1)
        steps.heed(answer.minutes)
        return answer

    def _check(self, call: Call, answer: Answer) -> None:
        member, minutes = self._member, answer.minutes
        number = member.courier.passed - 1
        for rank in minutes.wrong:
            member.tally.workers[rank].wrong_rounds += 1
        if minutes.kind == Kind.ERROR:
            member.mute(number)
            raise calls.unseal(answer.payload[0])
        if minutes.signature != call.signature:  # the others did without this rank
            ranks = member.rank, minutes.author
            error = calls.mismatch(ranks, (call.signature, minutes.signature))
            member.report_fault(number + 1, calls.seal(error))
            raise error

    def _count(self, minutes: Minutes, seconds: float) -> None:
        tally = self._member.tally
        tally.add_round(seconds)
        tally.redundant_rounds += minutes.helped
        for rank in minutes.late:
            tally.workers[rank].late_rounds += 1
        self._used[minutes.used] += 1
        if len(self._used) > _MOST_PATTERNS:
            self._add_used()
        if self._recorder is not None and minutes.paces is not None:
            self._recorder.add(*minutes.paces)

    def _add_used(self) -> None:
        for used, rounds in self._used.items():
            for worker, pieces in zip(self._member.tally.workers, used, strict=True):
                worker.used_pieces += pieces * rounds
        self._used.clear()
