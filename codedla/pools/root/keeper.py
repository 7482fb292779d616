"""Watching one driver's workers between rounds, for losses, returns and steady speeds."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla import _balance
from codedla.pools.root.root import Root
from codedla.pools.root.rounds import Roster, Rounds
from codedla.pools.runtime import Change, Tolerance

log = logging.getLogger("codedla")

_LOOK_SECONDS, _WEIGHING_SECONDS = 0.05, 0.25
# A silence is long once it has outlasted all of these: seconds, looks, rounds and set-ups.
_LEAST_SECONDS, _LOOKS, _ROUNDS, _SET_UPS = 0.5, 3, 10, 2


@dataclass
class _Spell:
    """A time in which a worker has been silent, or has not."""

    silent: bool
    start: float
    looks: int = 0


class RootKeeper:
    """See `runtime.Keeper`. A move costs a set-up, so it waits until that much has been lost."""

    def __init__(self, root: Root, rounds: Rounds) -> None:
        self._root, self._rounds = root, rounds
        self._next_look = self._next_weighing = 0.0
        self._losses = -1
        self._faulty: set[int] = set()
        self._sent: dict[int, int] = {}  # each worker's last order, at the last look
        self._spells: dict[int, _Spell] = {}
        self._refused: list[int] | None = None
        self._caution = 1  # it doubles with each move that was not forced

    def watch(self, crews: list[Any], demand: Tolerance, set_up_seconds: float) -> None:
        rosters: list[Roster] = [crew.roster for crew in crews]
        self._rosters, self._demand, self._set_up_seconds = rosters, demand, set_up_seconds
        self._workers = rosters[0].workers
        self._shares = np.ones(len(self._workers))
        self._paces: deque[list[float]] = deque(maxlen=_balance.MOST_ROUNDS)
        self._since = time.monotonic()
        for roster in rosters:
            roster.paces = self._paces

    def restless(self) -> bool:
        due = time.monotonic() >= self._next_look or self._losses != self._root.members.losses
        return due and self._rounds.counted

    def advise(self) -> Change | None:
        members = self._root.members
        self._next_look, self._losses = time.monotonic() + _LOOK_SECONDS, members.losses
        self._faulty.update(*(roster.faulty for roster in self._rosters))
        serving = set(self._workers).difference(*(roster.excluded for roster in self._rosters))
        whole = len(serving) == len(members.in_use) and not members.dead
        if whole and not self._root.orders.owing:
            self._spells.clear()
            return self._balance()
        with self._root.call():
            workers = self._sound(serving)
        if workers == self._workers and len(serving) == len(workers):
            return self._balance()
        silent = {worker for worker, spell in self._spells.items() if spell.silent}
        answering = serving.intersection(workers) - silent
        numbers = [w for w, worker in enumerate(self._workers) if worker not in answering]
        if workers == self._refused or not self._demand.tolerates(numbers):
            return None
        return Change(workers, None)

    def _sound(self, serving: set[int]) -> list[int]:
        """Return those that serve and have not fallen silent, and those that are back."""
        members, now = self._root.members, time.monotonic()
        long = max(
            _LEAST_SECONDS, _ROUNDS * self._rounds.last_seconds(), _SET_UPS * self._set_up_seconds
        )
        sound = []
        for worker in members.in_use:
            if worker in members.dead or worker in self._faulty:
                continue
            spell = self._spell(worker, now)
            lasted = now - spell.start if spell.looks >= _LOOKS else 0
            if worker not in serving:
                self._call(worker)
                if not spell.silent and lasted >= self._caution * long:
                    sound.append(worker)
            elif spell.silent and lasted >= long:
                members.lost.add(worker)
            else:
                sound.append(worker)
        return sound

    def _spell(self, worker: int, now: float) -> _Spell:
        orders = self._root.orders
        silent = worker in orders.owing and orders.sent[worker] == self._sent.get(worker)
        self._sent[worker] = orders.sent.get(worker, -1)
        if worker not in self._spells or self._spells[worker].silent != silent:
            self._spells[worker] = _Spell(silent, now)
        self._spells[worker].looks += 1
        return self._spells[worker]

    def _call(self, worker: int) -> None:
        """Give a worker that is out of the rounds something to answer."""
        root = self._root
        if worker not in root.orders.owing:
            root.order_store(worker, root.orders.new_serial(), None, [])
            self._sent[worker] = root.orders.sent[worker]

    def _balance(self) -> Change | None:
        if len(self._paces) < _balance.LEAST_ROUNDS or time.monotonic() < self._next_weighing:
            return None
        self._next_weighing = time.monotonic() + _WEIGHING_SECONDS
        paces = np.array(self._paces)
        if (balance := _balance.better(paces, self._shares)) is None:
            self._since = time.monotonic() - len(paces) * self._rounds.last_seconds()
            return None
        waste = balance.saving / (paces * self._shares).max(axis=1).mean()
        if waste * (time.monotonic() - self._since) < self._caution * self._set_up_seconds:
            return None
        return Change(self._workers, tuple(balance.shares.tolist()))

    def moved(self, change: Change) -> None:
        tally = self._root.tally
        if change.shares is not None:
            tally.rebalances += 1
            self._shares = np.array(change.shares)
            for roster in self._rosters:
                roster.shares = change.shares
        else:
            tally.repairs += 1
            self._refused = None
            absent = sorted(set(self._root.members.in_use).difference(change.workers))
            for roster in self._rosters:
                roster.left_out = absent
            without = f"without {self._root.members.names(absent)}" if absent else "on all workers"
            log.info("the pieces were rebuilt %s", without)
        if change.shares is not None or change.workers == self._root.members.in_use:
            self._caution *= 2

    def refuse(self, change: Change) -> None:
        if change.shares is None:
            self._refused = change.workers
        else:
            self._caution *= 4
            self._paces.clear()
