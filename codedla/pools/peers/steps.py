"""Keeping history bounded: by waiting for a late rank, or by having it skip steps of a loop.

A rank whose answers fill the history is *cut* in the minutes of some round. At the start of the
next step the others *park* it: they keep no more for it than the step that they are in, and a copy
of the state at its start. The late rank reads up to that same point, asks to rejoin, and jumps.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla.pools.peers.courier import Delivery
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Kind, Minutes, Offer, Rejoin
from codedla.pools.peers.vigil import Vigil
from codedla.pools.root.patience import WARN_SECONDS, Patience
from codedla.pools.wire.payloads import pack, unpack

_NAP_SECONDS, _POLL_SECONDS = 1e-3, 0.02
_DONOR_SECONDS = 1.0  # of silence, after which another rank is asked for the state


class _Snapshot(NamedTuple):
    era: int
    round: int
    step: int
    counted: int
    muted: int
    last: Minutes
    values: list[Any]


class Steps:
    """A jump stays in one *era*: a run of steps with no set-up, named by its first round."""

    def __init__(self, member: Member) -> None:
        self._member = member
        spare = (member.size - 1) // 2
        self.last = Minutes(Kind.VALUE, (), 0, 0, spare)
        self.counted = 0  # rounds that were no part of a set-up
        self._loop: object | None = None
        self._era = -1
        self._cut: set[int] = set()
        self._offers: dict[int, _Snapshot] = {}  # by the rank that may come for it
        self._welcomed: dict[int, int] = {}  # the round at which each last asked to rejoin
        self._replies: dict[int, int] = {}
        self._taken: _Snapshot | None = None
        member.handlers.update({Rejoin: self._on_rejoin, Offer: self._on_offer})

    def interrupt(self) -> None:
        """End the era, since something is happening that no rank may skip. It needs no lock."""
        self._loop = None

    def heed(self, minutes: Minutes) -> None:
        self.last = minutes
        if minutes.cut and self._loop is not None:
            self._cut.update(minutes.cut)

    def make_room(self) -> tuple[int, ...]:
        """Wait for those whose history is full and who cannot skip. Return those who can."""
        member = self._member

        def has_room() -> bool:
            member.call_roll(ranks := self._holding_up())
            return not ranks

        if not (member.history.behind or self._offers):
            return ()
        if self._loop is None:
            self._unpark_all()
        if self._holding_up():
            patience = self._patience("a rank whose history of answers is full")
            if not member.speaks(self.last.spare):
                patience.hush()
            self._wait(patience, has_room, self._holding_up)
        return member.history.overflowing(member.gone())

    def loop(
        self, start: int, stop: int, state: list[Any], guard: Callable[[], Any]
    ) -> Iterator[int]:
        """``guard()`` is a context for what may block."""
        token, step = object(), start
        try:
            while step < stop:
                with guard():
                    step = self._begin(token, step, state)
                yield step
                step += 1
        finally:
            if self._loop is token:
                self.interrupt()

    def _holding_up(self) -> list[int]:
        member = self._member
        member.trim()
        gone = member.gone()
        for rank, offer in list(self._offers.items()):
            if rank in gone or member.history.passed(rank) >= offer.round:
                del self._offers[rank]
        return [rank for rank in member.history.overflowing(gone) if not self._may_cut(rank)]

    def _may_cut(self, rank: int) -> bool:
        offer = self._offers.get(rank)
        return self._loop is not None and (offer is None or offer.era == self._era)

    def _unpark_all(self) -> None:
        for rank in list(self._member.history.parked):
            self._member.history.unpark(rank)

    def _begin(self, token: object, step: int, state: list[Any]) -> int:
        """Return the step to take."""
        member = self._member
        with member.lock:
            if self._loop is not token:
                self._unpark_all()
                self._loop, self._era, self._cut = token, member.courier.passed, set()
            cut, self._cut = self._cut, set()
            taken = self._rejoin() if member.rank in cut else None
        if taken is not None:
            _load(state, taken.values)
            return taken.step
        if cut - {member.rank} or member.history.parked:
            place = self._era, member.courier.passed, step, self.counted, member.muted
            snapshot = _Snapshot(*place, self.last, _copies(state))
            with member.lock:
                self._park(cut - {member.rank}, snapshot)
        return step

    def _park(self, cut: set[int], snapshot: _Snapshot) -> None:
        history = self._member.history
        history.anchor = snapshot.round
        for rank in cut:
            if self._may_cut(rank) and self._welcomed.get(rank, -1) < snapshot.round:
                history.park(rank, snapshot.round)
        self._offers.update(dict.fromkeys(history.parked, snapshot))

    def _rejoin(self) -> _Snapshot | None:
        """Jump to where the furthest rank is, unless the answers from here on are still kept."""
        member, number = self._member, self._member.courier.passed
        self._replies, self._taken = {}, None
        for rank in member.others:
            member.courier.tell(rank, Rejoin(self._era, number, False))

        def unheard() -> list[int]:
            return [rank for rank in member.others if rank not in self._replies]

        def enough() -> bool:
            offered = max(self._replies.values(), default=-1) >= number
            return offered and len(unheard()) <= max(self.last.spare, len(member.dead))

        self._wait(self._patience("rejoining"), enough, unheard)
        if max(self._replies.values()) == number:
            return None
        taken = self._fetch(number)
        member.plenaries.excuse(self.last.widths)
        self.last, self.counted = taken.last, taken.counted
        self._offers.clear()
        member.mute(taken.muted)  # errors in the skipped steps have been raised and handled
        member.history.jump(taken.round, taken.last)
        member.advance(taken.round)
        return taken

    def _fetch(self, number: int) -> _Snapshot:
        member, tried = self._member, list[int]()
        called = check_at = -math.inf

        def arrived() -> bool:
            nonlocal called, check_at
            if self._taken is None and time.monotonic() >= check_at:
                if not tried or member.silent_since(called, tried[-1:]):
                    donors = [rank for rank, offered in self._replies.items() if offered > number]
                    tried.append(max(donors, key=lambda r: (-tried.count(r), self._replies[r])))
                    member.courier.tell(tried[-1], Rejoin(self._era, number, True))
                called = member.call_roll(tried[-1:])
                check_at = called + _DONOR_SECONDS
            return self._taken is not None

        self._wait(self._patience("rejoining"), arrived, lambda: tried[-1:])
        taken, self._taken = self._taken, None
        assert taken is not None
        return taken

    def _patience(self, what: str) -> Patience:
        return Patience(what, self._member.settings.timeout, WARN_SECONDS)

    def _wait(
        self, patience: Patience, done: Callable[[], bool], awaited: Callable[[], list[int]]
    ) -> None:
        member = self._member
        vigil = Vigil(member, patience, awaited)
        while not done():
            vigil.check(time.monotonic())
            time.sleep(_NAP_SECONDS)  # or pings and their replies would take the late rank's time
            member.pump(_POLL_SECONDS)

    def _on_rejoin(self, delivery: Delivery) -> None:
        member, (rank, asked) = self._member, delivery[:2]
        self._welcomed[rank] = max(asked.round, self._welcomed.get(rank, -1))
        offer, payload = self._offers.get(rank), None
        if offer is not None and offer.era == asked.era and offer.round > asked.round:
            member.history.unpark(rank)
            number = offer.round
            payload = pack(offer, functions=True) if asked.wants_state else None
        elif member.courier.passed <= asked.round or member.history.find(asked.round, rank):
            number = asked.round
            if member.history.anchor <= asked.round:
                member.history.unpark(rank)
        else:
            number = -1
        member.courier.tell(rank, Offer(asked.round, number), payload)

    def _on_offer(self, delivery: Delivery) -> None:
        if delivery.message.asked == self._member.courier.passed:
            self._replies[delivery.sender] = delivery.message.round
            if delivery.payload:
                self._taken = unpack(delivery.payload)


def check_state(state: Any) -> list[Any]:
    if not isinstance(state, list | tuple):
        raise TypeError(f"state must be a list, such as [weights], not {type(state).__name__}")
    for entry in state:
        if isinstance(entry, np.ndarray):
            if not entry.flags.writeable:
                raise ValueError(
                    "an array in state is read-only, so it cannot be brought up to date"
                )
        elif not (hasattr(entry, "state_dict") and hasattr(entry, "load_state_dict")):
            raise TypeError(
                "state must hold NumPy arrays, or objects with state_dict and load_state_dict, not "
                f"{type(entry).__name__}. Keep a number in an array, and change that in place"
            )
    return list(state)


def _copies(state: list[Any]) -> list[Any]:
    return copy.deepcopy([e if isinstance(e, np.ndarray) else e.state_dict() for e in state])


def _load(state: list[Any], values: list[Any]) -> None:
    for entry, value in zip(state, values, strict=True):
        if isinstance(entry, np.ndarray):
            entry[...] = value
        else:
            entry.load_state_dict(value)
