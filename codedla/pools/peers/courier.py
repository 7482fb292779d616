"""Messages between the ranks of a team, of which few can ever pile up for a frozen one.

Each peer has a window of unacknowledged messages. Beyond it they wait here, where a later round's
replace them. Every message also says how many rounds its sender has passed.
"""

import time
from collections import defaultdict, deque
from typing import Any, NamedTuple

from codedla.pools.peers import messages
from codedla.pools.peers.messages import Minutes, Ping, Receipt
from codedla.pools.report import Tally
from codedla.pools.wire.link import Link
from codedla.pools.wire.messages import Death, Word
from codedla.pools.wire.payloads import Payload, size

_WINDOW, _RECEIPT_AFTER = 12, 6  # in weights
_HEAVY, _HEAVY_BYTES = 3, 4096
_NUMBERS = {kind: number for number, kind in enumerate(messages.ALL)}


class Delivery(NamedTuple):
    sender: int
    message: Any
    payload: Payload
    minutes: Minutes | None


class _Line:
    __slots__ = ("acknowledged", "held", "pinged", "received", "sent", "told")

    def __init__(self) -> None:
        self.sent = self.acknowledged = self.received = self.told = 0
        self.held: deque[tuple[Any, Payload | None, Minutes | None]] = deque()
        self.pinged = False


class Courier:
    def __init__(self, link: Link, ranks: int, tally: Tally) -> None:
        self._link, self._tally = link, tally
        self._lines: dict[int, _Line] = defaultdict(_Line)
        self.passed = 0  # the rounds whose answers this rank's caller has had
        self.passed_by = [0] * ranks  # at least
        self.frontier = 0  # the most of those
        self.heard_at = [0.0] * ranks
        self.last_heard = 0.0
        self.silenced = False

    def send(
        self,
        rank: int,
        message: Any,
        payload: Payload | None = None,
        minutes: Minutes | None = None,
    ) -> None:
        """Send a message of a round, which is no loss once a later round has begun."""
        line = self._lines[rank]
        if not line.held and line.sent - line.acknowledged < _WINDOW:
            self._put(rank, line, message, payload, minutes, counted=True)
            return
        if line.held and line.held[0][0].round < message.round:
            line.held = deque(each for each in line.held if each[0].round >= message.round)
        line.held.append((message, payload, minutes))

    def tell(
        self,
        rank: int,
        message: Any,
        payload: Payload | None = None,
        minutes: Minutes | None = None,
        urgent: bool = False,
    ) -> None:
        """Send at once. It is for replies, and for what is said only so many times."""
        self._put(rank, self._lines[rank], message, payload, minutes, urgent=urgent)

    def ping(self, rank: int, number: int) -> None:
        """Ask for a sign of life, unless the last such question is still open."""
        line = self._lines[rank]
        if not line.pinged:
            line.pinged = True
            self.tell(rank, Ping(number), urgent=True)

    def receive(self, timeout: float) -> list[Delivery]:
        found = []
        for rank, word, payload in self._link.receive(timeout):
            if type(word) is Death:
                self._lines.pop(rank, None)
                found.append(Delivery(rank, word, payload, None))
                continue
            self._note(rank, word)
            if payload:
                self._tally.bytes_received += size(payload)
            message = tuple.__new__(messages.ALL[word.kind], word.fields)
            minutes = word.minutes and tuple.__new__(Minutes, word.minutes)
            found.append(Delivery(rank, message, payload, minutes or None))
        return found

    def _note(self, rank: int, word: Word) -> None:
        self.last_heard = self.heard_at[rank] = time.monotonic()
        if word.passed > self.passed_by[rank]:
            self.passed_by[rank] = word.passed
            self.frontier = max(self.frontier, word.passed)
        line = self._lines[rank]
        line.pinged = False
        line.received += word.weight
        line.acknowledged = max(line.acknowledged, word.received)
        while line.held and line.sent - line.acknowledged < _WINDOW:
            self._put(rank, line, *line.held.popleft(), counted=True)
        if line.received - line.told >= _RECEIPT_AFTER:
            self.tell(rank, Receipt(), urgent=True)

    def _put(
        self,
        rank: int,
        line: _Line,
        message: Any,
        payload: Payload | None,
        minutes: Minutes | None,
        counted: bool = False,
        urgent: bool = False,
    ) -> None:
        if self.silenced:
            return
        nbytes = size(payload) if payload else 0
        self._tally.bytes_sent += nbytes
        weight = 0
        if counted:
            weight = _HEAVY if nbytes > _HEAVY_BYTES else 1
        line.sent += weight
        line.told = line.received
        flat = _NUMBERS[type(message)], tuple(message), tuple(minutes or ())
        self._link.send(rank, Word(self.passed, line.received, weight, *flat), payload, urgent)
