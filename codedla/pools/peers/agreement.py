"""Agreeing on each round's answer, although any ``spare`` ranks may be frozen at any moment.

It is single-decree Paxos (Lamport, 1998) with the flexible quorums of Howard, Malkhi and Spiegelman
(2016). An answer is chosen once s + 1 ranks have accepted it, and a new chair must first hear from
n - s, so that it meets at least one of those. Nothing here knows of MPI, of clocks, or of what an
answer is. tests/models/agreement.pml is a model of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NONE = -1  # as a ballot. Ballot b belongs to rank b % n, and is its attempt number b // n.


class Prepare(NamedTuple):
    round: int
    ballot: int
    holding: int  # the ballot of the answer that the sender has accepted


class Promise(NamedTuple):
    """It comes with the accepted answer, if that is newer than the one the chair is holding."""

    round: int
    ballot: int
    accepted: int


class Accept(NamedTuple):
    """It comes with an answer."""

    round: int
    ballot: int
    quorum: int
    witnesses: tuple[int, ...]  # only these vote
    led: bool  # the chair has itself accepted it


class Vote(NamedTuple):
    round: int
    ballot: int


class Chosen(NamedTuple):
    round: int
    ballot: int


class Over(NamedTuple):
    """The round has its answer, and the sender may be asked for it."""

    round: int


MESSAGES = Prepare, Promise, Accept, Vote, Chosen, Over


@dataclass
class _Bid:
    """This rank's own ballot."""

    ballot: int
    spare: int
    lacking: int  # promises
    witnesses: tuple[int, ...] = ()
    inherited: tuple[int, Any] = (NONE, None)  # the newest answer that a promiser has accepted
    accept: Accept | None = None
    votes: set[int] = field(default_factory=set)


class _Slot:
    __slots__ = ("accepted", "bid", "chosen", "decided", "offered", "promised")

    def __init__(self) -> None:
        self.promised = self.chosen = NONE
        self.accepted: tuple[int, Any] = NONE, None
        self.offered: tuple[int, Any] = NONE, None  # the newest that came, even if it was refused
        self.bid: _Bid | None = None
        self.decided = False


class Agreement:
    """One rank's part. It calls ``send(rank, message, answer)`` and ``decide(round, answer)``."""

    def __init__(
        self,
        rank: int,
        size: int,
        send: Callable[[int, Any, Any], None],
        decide: Callable[[int, Any], None],
    ) -> None:
        self._rank, self._size, self._send, self._decide = rank, size, send, decide
        self._others = [(rank + step) % size for step in range(1, size)]
        self._slots: dict[int, _Slot] = {}
        self.closed = 0  # it takes no more part in rounds before this

    def close(self, before: int) -> None:
        """Forget these rounds, which must have their answers somewhere."""
        if before > self.closed:
            self.closed = before
            self._slots = {k: slot for k, slot in self._slots.items() if k >= before}

    def promised(self, number: int) -> int:
        return self._slots[number].promised if number in self._slots else NONE

    def holds_offer(self, number: int) -> bool:
        return number in self._slots and self._slots[number].offered[0] != NONE

    def open(self, number: int, spare: int) -> None:
        """Start attempt 0. Only the chair that the last answer named may, and only once."""
        if (slot := self._slot(number)) is not None and slot.promised <= self._rank:
            slot.promised = self._rank
            slot.bid = _Bid(self._rank, spare, lacking=0)

    def take_over(self, number: int, spare: int, witnesses: Sequence[int]) -> None:
        """Start a later attempt. If an earlier one may have been chosen, this one repeats it."""
        if (slot := self._slot(number)) is None:
            return
        ballot = (max(slot.promised, 0) // self._size + 1) * self._size + self._rank
        slot.promised = ballot
        slot.bid = _Bid(ballot, spare, self._size - spare, tuple(witnesses))
        for rank in self._others:
            self._send(rank, Prepare(number, ballot, slot.accepted[0]), None)
        self._on_promise(slot, Promise(number, ballot, slot.accepted[0]), slot.accepted[1])

    def is_free(self, number: int) -> bool:
        """Say whether this rank may now propose an answer of its own."""
        slot = self._slots.get(number)
        if slot is None or slot.decided or (bid := slot.bid) is None:
            return False
        return bid.ballot == slot.promised and bid.lacking <= 0 and bid.accept is None

    def propose(self, number: int, witnesses: Sequence[int], answer: Any) -> None:
        """Send everyone the answer. It takes 2s witnesses to be sure of a quorum."""
        accept = self._fix(number, tuple(witnesses), led=True)
        slot = self._slots[number]
        slot.accepted = slot.offered = accept.ballot, answer
        for rank in self._others:
            self._send(rank, accept, answer)
        self._on_vote(slot, self._rank, Vote(number, accept.ballot))

    def announce(self, number: int, witnesses: Sequence[int]) -> Accept:
        """Propose an answer that the ranks will make together, and which must be the same for all.

        Each passes it to `receive` with what is returned here, as if the chair had sent it.
        """
        return self._fix(number, (self._rank, *witnesses), led=False)

    def learn(self, number: int, answer: Any) -> None:
        """Take the answer from a rank that has decided."""
        if number >= self.closed and (slot := self._slot(number)) is not None:
            self._settle(number, slot, answer)

    def receive(self, sender: int, message: Any, answer: Any) -> None:
        kind, slot = type(message), self._slot(message.round)
        if slot is None:
            if kind in (Prepare, Accept) and sender != self._rank:
                self._send(sender, Over(message.round), None)
        elif kind is Accept:
            self._on_accept(slot, sender, message, answer)
        elif kind is Vote:
            self._on_vote(slot, sender, message)
        elif kind is Chosen:
            slot.chosen = message.ballot
            self._settle_if_chosen(message.round, slot)
        elif kind is Prepare:
            self._on_prepare(slot, sender, message)
        elif kind is Promise:
            self._on_promise(slot, message, answer)

    def _slot(self, number: int) -> _Slot | None:
        """Return None if the round is over."""
        if number < self.closed:
            return None
        if (slot := self._slots.get(number)) is None:
            slot = self._slots[number] = _Slot()
        return None if slot.decided else slot

    def _fix(self, number: int, witnesses: tuple[int, ...], led: bool) -> Accept:
        assert self.is_free(number)
        bid = self._slots[number].bid
        assert bid is not None
        bid.accept = Accept(number, bid.ballot, bid.spare + 1, witnesses, led)
        return bid.accept

    def _on_prepare(self, slot: _Slot, chair: int, prepare: Prepare) -> None:
        if prepare.ballot > slot.promised:
            slot.promised = prepare.ballot
            accepted, answer = slot.accepted
            promise = Promise(prepare.round, prepare.ballot, accepted)
            self._send(chair, promise, answer if accepted > prepare.holding else None)

    def _on_promise(self, slot: _Slot, promise: Promise, answer: Any) -> None:
        bid = slot.bid
        if bid is None or bid.ballot != promise.ballot or bid.lacking <= 0:
            return
        bid.lacking -= 1
        if promise.accepted > bid.inherited[0]:
            bid.inherited = promise.accepted, answer
        if bid.inherited[0] != NONE and self.is_free(promise.round):
            self.propose(promise.round, bid.witnesses, bid.inherited[1])

    def _on_accept(self, slot: _Slot, chair: int, accept: Accept, answer: Any) -> None:
        if accept.ballot > slot.offered[0]:
            slot.offered = accept.ballot, answer
        if accept.ballot >= slot.promised:
            slot.promised = accept.ballot
            slot.accepted = accept.ballot, answer
            vote = Vote(accept.round, accept.ballot)
            if chair == self._rank:
                self._on_vote(slot, chair, vote)
            elif self._rank in accept.witnesses:
                self._send(chair, vote, None)
            if _is_evident(accept):
                slot.chosen = accept.ballot
        self._settle_if_chosen(accept.round, slot)

    def _on_vote(self, slot: _Slot, voter: int, vote: Vote) -> None:
        bid = slot.bid
        if bid is None or bid.accept is None or bid.ballot != vote.ballot:
            return
        bid.votes.add(voter)
        if len(bid.votes) == bid.accept.quorum:
            slot.chosen = vote.ballot
            if not _is_evident(bid.accept):
                for rank in self._others:
                    self._send(rank, Chosen(*vote), None)
            self._settle_if_chosen(vote.round, slot)

    def _settle_if_chosen(self, number: int, slot: _Slot) -> None:
        """Every ballot from the chosen one on has the same answer."""
        if not slot.decided and NONE < slot.chosen <= slot.offered[0]:
            self._settle(number, slot, slot.offered[1])

    def _settle(self, number: int, slot: _Slot, answer: Any) -> None:
        slot.decided = True
        slot.accepted = slot.offered = NONE, None
        slot.bid = None
        self._decide(number, answer)


def _is_evident(accept: Accept) -> bool:
    """Say whether a rank that accepts it can see for itself that a quorum has."""
    return accept.quorum <= 1 + accept.led
