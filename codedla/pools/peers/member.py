"""One rank of a team: it reads its messages, and answers those that need no caller."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from codedla.pools import hosts
from codedla.pools.hosts import Place
from codedla.pools.peers import agreement
from codedla.pools.peers.agreement import Accept, Agreement, Over, Promise
from codedla.pools.peers.allreduce import Exchanges
from codedla.pools.peers.courier import Courier, Delivery
from codedla.pools.peers.history import History
from codedla.pools.peers.messages import (
    Answer,
    Ask,
    Bye,
    Fault,
    Letter,
    Past,
    Pieces,
    Ping,
    Plan,
    Receipt,
    Resend,
    Slices,
    Status,
    Subtotal,
    Wanted,
)
from codedla.pools.peers.plenary import Plenaries
from codedla.pools.report import Tally, WorkerTally
from codedla.pools.settings import Settings
from codedla.pools.wire.link import Collectives, Link
from codedla.pools.wire.messages import Death
from codedla.pools.wire.payloads import size

_MOST_PAST, _MOST_PAST_BYTES = 64, 2**22  # in reply to one Ask
_OPEN_ROUNDS = 2  # behind the frontier, in which a late rank may still learn the answer by itself
_MOST_NAMES = 8
_REPLY_SECONDS = 0.01  # for a thread to wake, and to get Python's lock
_BYTES_A_SECOND = 5e8


class Listener(Protocol):
    """The round that the caller is in."""

    number: int

    def hear(self, delivery: Delivery) -> None: ...

    def tick(self) -> float:
        """Do what is due, and return when to be called again."""

    def awaited(self) -> list[int] | None:
        """Return whom this rank waits for, if it is in the chair."""


class Seat(NamedTuple):
    rank: int
    places: list[Place]  # by rank
    settings: Settings
    history: float  # bytes


class Member:
    """All its methods, and those of its parts, are called with the `lock` held."""

    def __init__(self, link: Link, collectives: Collectives, seat: Seat) -> None:
        self.rank, self.places, self.settings, limit = seat
        self.size = len(self.places)
        self.others = [(self.rank + step) % self.size for step in range(1, self.size)]
        self.lock = threading.Lock()
        self.tally = Tally(emulated=self.settings.emulate is not None)
        self.tally.workers = [WorkerTally(r, r, place.host) for r, place in enumerate(self.places)]
        self.tally.used = set(range(self.size))
        self.courier = Courier(link, self.size, self.tally)
        self.history = History(limit)
        self.agreement = Agreement(self.rank, self.size, self._say, self._decide)
        self.exchanges = Exchanges(self.rank, self.others, self.courier, self.agreement.receive)
        self.plenaries = Plenaries(collectives, self.rank, self.size, self.tally)
        self.round: Listener | None = None
        self.dead: set[int] = set()
        self.byes: dict[int, Bye] = {}
        self.faults: list[Fault] = []  # that no answer has raised yet
        self.muted = -1  # faults up to this round have been
        self._early: dict[int, list[Delivery]] = defaultdict(list)  # by round
        self._crowd = max(1.0, 1 / min(hosts.core_shares(self.places)))  # ranks to a core
        self.crowded = self._crowd > 1
        self.handlers: dict[type, Callable[[Delivery], None]] = {
            **dict.fromkeys(agreement.MESSAGES, self._agree),
            **dict.fromkeys((Pieces, Wanted, Resend, Letter), self._pass_on),
            **dict.fromkeys((Plan, Slices, Subtotal), self._exchange),
            **dict.fromkeys((Over, Status), self._pass_on_if_current),
            Ask: self._on_ask,
            Past: self._on_past,
            Ping: self._on_ping,
            Fault: lambda delivery: self._note_fault(delivery.message),
            Death: self._on_death,
            Receipt: lambda delivery: None,
        }

    def pump(self, timeout: float = 0.0) -> None:
        """Handle what has come, or else what comes first within the time-out."""
        for delivery in self.courier.receive(timeout):
            self.handlers[type(delivery.message)](delivery)
        if self.courier.frontier - _OPEN_ROUNDS > self.agreement.closed:
            self._forget(self.courier.frontier - _OPEN_ROUNDS)

    def enter(self, current: Listener) -> None:
        self.round = current
        for delivery in self._early.pop(current.number, ()):
            self.handlers[type(delivery.message)](delivery)

    def advance(self, passed: int) -> None:
        """Note that the caller has had the answers of so many rounds."""
        self.courier.passed = self.courier.passed_by[self.rank] = passed
        self._forget(passed)
        self.trim()

    def trim(self) -> None:
        self.history.trim(self.courier.passed_by, self.gone())

    def gone(self) -> set[int]:
        """Return the ranks that will ask for no more answers."""
        return self.dead.union(self.byes) if self.byes else self.dead

    def report_fault(self, number: int, error: bytes) -> None:
        """Have an error raised on all ranks: in this round, or in the first that can."""
        fault = Fault(number, error)
        self._note_fault(fault)
        for rank in self.others:
            self.courier.send(rank, fault)

    def mute(self, number: int) -> None:
        """Drop the faults up to this round, whose answer was an error."""
        self.muted = number
        self.faults = [fault for fault in self.faults if fault.round > number]

    def reply_seconds(self, nbytes: float = 0, attempt: int = 0) -> float:
        """Return how long a sound rank may take to reply, while it moves so many bytes."""
        seconds = _REPLY_SECONDS * max(1, self._crowd / 2) + self._crowd * nbytes / _BYTES_A_SECOND
        return math.ldexp(seconds, min(attempt, 8))

    def speaks(self, spare: int) -> bool:
        """Say whether to warn of a wait that all share. Some do, though one too many is frozen."""
        return self.rank < spare + 2

    def silent_since(self, when: float, ranks: Iterable[int]) -> list[int]:
        return [r for r in ranks if r != self.rank and self.courier.heard_at[r] < when]

    def call_roll(self, ranks: Iterable[int]) -> float:
        """Ping these ranks, and return the time for `silent_since`."""
        now = time.monotonic()
        for rank in ranks:
            if rank != self.rank:
                self.courier.ping(rank, self.courier.passed)
        return now

    def names(self, ranks: Iterable[int]) -> str:
        ranks = sorted(ranks)
        shown = [f"rank {rank} (on {self.places[rank].host})" for rank in ranks[:_MOST_NAMES]]
        if len(ranks) > _MOST_NAMES:
            shown.append(f"{len(ranks) - _MOST_NAMES} more")
        return ", ".join(shown) or "the other ranks"

    def _forget(self, before: int) -> None:
        self.agreement.close(before)
        self.exchanges.close(before)
        for number in [number for number in self._early if number < before]:
            del self._early[number]

    def _say(self, rank: int, message: Any, answer: Answer | None) -> None:
        is_reply = type(message) in (agreement.Vote, Promise, Over)
        send = self.courier.tell if is_reply else self.courier.send
        if answer is None:
            send(rank, message)
        else:
            send(rank, message, answer.payload, answer.minutes)

    def _decide(self, number: int, answer: Answer) -> None:
        self.history.add(number, answer)
        self.exchanges.finish(number)

    def _puts_off(self, number: int) -> bool:
        """To bound its memory, a rank that is far behind puts off its part in later rounds."""
        return number > self.courier.passed and not self.history.has_room()

    def _agree(self, delivery: Delivery) -> None:
        sender, message, payload, minutes = delivery
        if type(message) is Accept and self._puts_off(message.round):
            self._pass_on(delivery)
        else:
            self.agreement.receive(sender, message, minutes and Answer(minutes, payload))

    def _exchange(self, delivery: Delivery) -> None:
        number = delivery.message.round
        if number < self.agreement.closed or self.history.is_ready(number):
            return
        if self._puts_off(number):
            self._pass_on(delivery)
        else:
            self.exchanges.hear(delivery)

    def _pass_on(self, delivery: Delivery) -> None:
        number = delivery.message.round
        if self.round is not None and self.round.number == number:
            self.round.hear(delivery)
        elif number >= self.agreement.closed:
            self._early[number].append(delivery)

    def _pass_on_if_current(self, delivery: Delivery) -> None:
        if self.round is not None and self.round.number == delivery.message.round:
            self.round.hear(delivery)

    def _on_ask(self, delivery: Delivery) -> None:
        rank, first = delivery.sender, delivery.message.round
        if self.history.find(first, rank) is None:
            self._tell_status(rank, first)
        nbytes = 0
        for number in range(max(first, self.courier.passed_by[rank]), first + _MOST_PAST):
            if nbytes > _MOST_PAST_BYTES or (answer := self.history.find(number, rank)) is None:
                break
            self.courier.tell(rank, Past(number), answer.payload, answer.minutes)
            nbytes += size(answer.payload)

    def _on_past(self, delivery: Delivery) -> None:
        number = delivery.message.round
        assert delivery.minutes is not None
        answer = Answer(delivery.minutes, delivery.payload)
        if number >= self.agreement.closed:
            self.agreement.learn(number, answer)
        elif number >= self.courier.passed and not self.history.is_ready(number):
            self._decide(number, answer)

    def _on_ping(self, delivery: Delivery) -> None:
        rank, number = delivery.sender, delivery.message.round
        if self.history.find(number, rank) is None:
            self._tell_status(rank, number)
        else:
            self.courier.tell(rank, Over(number), urgent=True)

    def _tell_status(self, rank: int, number: int) -> None:
        current = self.round
        awaited = current.awaited() if current and current.number == number else None
        self.courier.tell(rank, Status(number, awaited), urgent=True)

    def _note_fault(self, fault: Fault) -> None:
        if fault.round > self.muted:
            self.faults.append(fault)

    def _on_death(self, delivery: Delivery) -> None:
        self.dead.add(delivery.sender)
        self.tally.workers[delivery.sender].dead = True
