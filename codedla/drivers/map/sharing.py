"""Calls from several threads, in shared rounds.

A call takes a ticket. The oldest ticket's thread takes the pool's turn, and serves all that are
waiting. The others sleep until they are served or are the oldest. Only the turn is needed for
safety, so a thread that is interrupted anywhere can delay the others, but cannot block them.
"""

import contextlib
import queue
import threading
import time
import warnings
from collections.abc import Callable
from typing import TypeAlias

from codedla.drivers.map.batch import Batch, Form, joined
from codedla.drivers.map.collector import Result

Rounds: TypeAlias = Callable[[list[Batch]], list[Result]]

_LONGEST_SLEEP = 1.0  # seconds, after which a thread asks for the turn itself
_GATHERING = 0.05  # of the last round's time: the wait for its callers to come back


class _Ticket:
    def __init__(self, xs: Batch) -> None:
        self.xs = xs
        self.outcome: Result | Exception | None = None
        self._bell = queue.SimpleQueue[None]()  # Ctrl-C can leave an Event locked

    def sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._bell.get(timeout=seconds)

    def wake(self) -> None:
        self._bell.put(None)


class Sharing:
    def __init__(self, turn: "threading.RLock") -> None:
        self._turn = turn
        self._waiting: dict[_Ticket, None] = {}  # oldest first
        self._callers = 1  # in the last round, or waiting at its end
        self._gather_until = 0.0

    def call(self, xs: Batch, rounds: Rounds) -> Result:
        ticket = _Ticket(xs)
        try:
            self._waiting[ticket] = None
            if self._wake_oldest() is not ticket:
                ticket.sleep(_LONGEST_SLEEP)
            if ticket.outcome is None:
                with self._turn:
                    if ticket.outcome is None:
                        self._gather(ticket)
                        self._lead(rounds)
        finally:
            self._waiting.pop(ticket, None)
            self._wake_oldest()
        if isinstance(ticket.outcome, Exception):
            raise ticket.outcome
        assert ticket.outcome is not None
        return ticket.outcome

    def _wake_oldest(self) -> _Ticket | None:
        oldest = next(iter(list(self._waiting)), None)  # of a copy, as other threads change it
        if oldest is not None:
            oldest.wake()
        return oldest

    def _gather(self, ticket: _Ticket) -> None:
        """Without this wait, threads that call in a loop split into two groups that alternate."""
        while len(self._waiting) < self._callers:
            if (left := self._gather_until - time.monotonic()) <= 0:
                return
            ticket.sleep(left)

    def _lead(self, rounds: Rounds) -> None:
        start = time.monotonic()
        tickets = list(self._waiting)
        if len(tickets) == 1:
            (tickets[0].outcome,) = rounds([tickets[0].xs])
        else:
            _serve(tickets, rounds)
        now = time.monotonic()
        self._gather_until = now + _GATHERING * (now - start)
        self._callers = len({*tickets, *list(self._waiting)})
        for ticket in tickets:
            self._waiting.pop(ticket, None)
        for ticket in tickets:
            ticket.wake()


def _serve(tickets: list[_Ticket], rounds: Rounds) -> None:
    """If the shared round fails, each call is tried alone, so that only its own caller suffers."""
    try:
        return _together(tickets, rounds)
    except Exception as error:
        shared = error
    for ticket in tickets:
        try:
            (ticket.outcome,) = rounds([ticket.xs])
        except Exception as error:
            ticket.outcome = error
    if not any(isinstance(ticket.outcome, Exception) for ticket in tickets):
        message = f"a round that {len(tickets)} calls shared failed, though each alone did not"
        warnings.warn(f"{message}: {shared}", RuntimeWarning, stacklevel=6)


def _together(tickets: list[_Ticket], rounds: Rounds) -> None:
    alike: dict[Form, list[_Ticket]] = {}
    for ticket in tickets:
        alike.setdefault(ticket.xs.form(), []).append(ticket)
    results = rounds([joined([ticket.xs for ticket in group]) for group in alike.values()])
    for group, result in zip(alike.values(), results, strict=True):
        first = 0
        for ticket in group:
            ticket.outcome = result.rows(slice(first, first + len(ticket.xs)))
            first += len(ticket.xs)
