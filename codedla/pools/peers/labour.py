"""A rank's work in a round. The block runs in the caller's thread, without the member's lock."""

import math
import time
from collections.abc import Callable
from typing import Any

from codedla.pools.peers import calls
from codedla.pools.peers.calls import Call
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Letter, Stage
from codedla.pools.wire.payloads import Payload, pack, unpack
from codedla.pools.work import Collect, Post, Step, Work
from codedla.pools.worker.pacing import Pacer, cost_of

_LOOK_SECONDS = 2e-4  # between looks at the messages
_BATCH_SECONDS = 1e-3  # pieces that come faster than this travel together
_END = object()


class CutShort(Exception):
    """The round has its answer."""


class Labour:
    """It calls ``report(stage, pieces)``, and ``wait(seconds)``, which may raise `CutShort`."""

    def __init__(
        self,
        member: Member,
        call: Call,
        number: int,
        report: Callable[[Stage, list[int]], None],
        wait: Callable[[float], None],
    ) -> None:
        self._member, self._call, self._number = member, call, number
        self._report, self._wait = report, wait
        self.pieces: dict[int, Any] = {}
        self.letters: list[Payload] = []
        self.work = self.seconds = 0.0  # of its own share
        self.made = self.overruns = 0
        self._unsent: list[int] = []
        self._stage = Stage.OWN
        self._chairs = 0  # how often the chair has changed
        self._busy = False

    def is_idle(self) -> bool:
        return not self._busy

    def has_done_own(self) -> bool:
        return self._stage != Stage.OWN

    def close(self) -> None:
        self.made = len(self.pieces)
        del self.pieces, self._report, self._wait

    def start_over(self) -> None:
        """Tell a new chair all that has been done, and drop what the old one wanted."""
        self._chairs += 1
        self._unsent = []
        if self.pieces or self._stage != Stage.OWN:
            self._report(self._stage, list(self.pieces))

    def do_own(self) -> None:
        block = self._call.block
        if block is None or self._perform(lambda: block.own(self._call.request)):
            self._stage = Stage.HELD
            self._flush(Stage.HELD)

    def do_extra(self, wanted: list[int]) -> None:
        block, request = self._call.block, self._call.request
        lacking = [piece for piece in wanted if piece not in self.pieces]
        if block is None or not lacking or self._perform(lambda: block.extra(request, lacking)):
            self._flush(Stage.DONE)

    def look(self, timeout: float = 0.0) -> None:
        """For the pacer."""
        self._wait(timeout)
        while timeout == math.inf:
            self._wait(timeout)

    def _perform(self, begin: Callable[[], Work]) -> bool:
        """Return whether it ran to its end."""
        self._busy = True
        try:
            return self._run(_lazily(begin), own=self._stage == Stage.OWN)
        finally:
            self._busy = False

    def _run(self, work: Work, own: bool) -> bool:
        pacer, chairs = Pacer(self._call.pace, self), self._chairs
        start = looked = flushed = time.monotonic()
        while (step := self._next(work)) is not _END:
            if isinstance(step, Exception):
                return False
            if isinstance(step, Post | Collect):
                self._mail(step)
                continue
            self.overruns += pacer.spend_on(step)
            now = time.monotonic()
            if own:
                self.work += cost_of(step)
                self.seconds = now - start
            if isinstance(step, Step):
                self.pieces[step.piece] = step.value
                self._unsent.append(step.piece)
                if step.last:
                    continue
            if self._unsent and now > flushed + _BATCH_SECONDS:
                self._flush(self._stage)
                flushed = now
            if now > looked + _LOOK_SECONDS:
                self._wait(0.0)
                looked = now
            if not own and chairs != self._chairs:
                break
        if own or chairs == self._chairs:
            return True
        self._flush(self._stage)  # the new chair will say what else it wants
        return False

    def _next(self, work: Work) -> Any:
        member = self._member
        member.lock.release()
        try:
            try:
                return next(work, _END)
            finally:
                member.lock.acquire()
        except Exception as error:
            fault = calls.raised_by(member.rank, member.places[member.rank].host, error)
            member.report_fault(self._number, calls.seal(fault))
            return error

    def _flush(self, stage: Stage) -> None:
        pieces, self._unsent = self._unsent, []
        self._report(stage, pieces)

    def _mail(self, step: Post | Collect) -> None:
        if isinstance(step, Post):
            self._member.courier.tell(step.address, Letter(self._number), pack(step.value))
            return
        end = time.monotonic() + step.seconds
        while len(self.letters) < step.letters and (left := end - time.monotonic()) > 0:
            self._wait(left)
        step.into.extend(map(unpack, self.letters))
        self.letters.clear()


def _lazily(begin: Callable[[], Work]) -> Work:
    yield from begin()
