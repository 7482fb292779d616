"""When a rank that waits for an answer asks for it, and when it takes the chair itself.

These clocks decide only how long a round takes. A rank may take over at any time without harm.
"""

import math

from codedla.pools.peers.allreduce import Division
from codedla.pools.peers.calls import Terms
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Ask, Status

_SHARE = 0.25  # of its wait so far: how much longer a rank waits before it asks the chair again
_RIVAL_REPLIES = 50


class Succession:
    def __init__(self, member: Member, terms: Terms, start: float, nbytes: int) -> None:
        self._member, self._terms, self._start = member, terms, start
        self.nbytes = nbytes  # that this round's messages may have
        self._chair = self._attempt = 0
        self._alarm = math.inf
        self._pinged = False
        self._holders: set[int] = set()  # who have said that they hold the answer
        self._asked: set[int] = set()
        self._asks = 0
        self._ask_at = 0.0
        self._rivals_at = math.inf
        self._called = math.inf  # as the chair: when it pinged those in an exchange
        self.awaited: list[int] = []  # by the chair, when it last said

    def follow(self, ballot: int) -> None:
        self._attempt, self._chair = divmod(ballot, self._member.size)
        self._alarm = self._called = math.inf
        self._pinged = False

    def hear_over(self, rank: int) -> None:
        self._holders.add(rank)

    def hear_status(self, rank: int, status: Status, now: float) -> None:
        if rank in self._asked:
            self._ask_at = now
        if rank != self._chair or not self._pinged:
            return
        if status.awaited is None:  # it is alive, but has yet to make the call
            self._alarm = min(self._alarm, now + (self._position() - 1) * self._reply())
        else:
            self.awaited = status.awaited
            self._pinged = False
            self._alarm = math.inf

    def overtaken(self) -> bool:
        """Say whether some rank is known to have the answer."""
        return self._member.courier.frontier > self._terms.number or bool(self._holders)

    def fetch(self, now: float) -> float:
        """Ask one rank after another for the answer. Return when to be called again."""
        member, number = self._member, self._terms.number
        if not self._ask_at:
            coming = member.agreement.holds_offer(number) or member.exchanges.is_open(number)
            near = member.courier.frontier <= number + 1
            self._ask_at = now + self._reply() if coming and near else now
        if now >= self._ask_at:
            member.courier.send(self._next_holder(), Ask(number))
            self._ask_at = now + member.reply_seconds(self.nbytes, self._asks // 2)
            self._asks += 1
        return self._ask_at

    def is_futile(self) -> bool:
        """Say whether asking has failed, so that the round may have to be concluded again."""
        return self._asks > 2

    def watch_chair(self, now: float) -> float | None:
        """Return when to be called again, or None if it is time to take over."""
        if self._chair in self._member.dead and not self._pinged:
            self._pinged = True
            self._alarm = now + (self._position() - 1) * self._reply()
        if self._alarm == math.inf:
            self._alarm = now + max(self._reply() / 2, _SHARE * (now - self._start))
        if now < self._alarm:
            return self._alarm
        if self._pinged:
            return None
        self._pinged = True
        self._member.courier.ping(self._chair, self._terms.number)
        self._alarm = now + self._position() * self._reply()
        return self._alarm

    def watch_followers(self, now: float) -> float:
        """As the chair: ask now and then whether an unknown rival has answered them."""
        if self._rivals_at == math.inf:
            self._rivals_at = now + _RIVAL_REPLIES * self._reply()
        elif now >= self._rivals_at:
            self._member.call_roll(self._member.others)
            self._rivals_at = now + (now - self._start)
        return self._rivals_at

    def watch_exchange(self, plan: Division, now: float) -> float | list[int]:
        """As the chair: return when to be called again, or the ranks that have stalled it."""
        member = self._member
        needed = {*plan.holders.values(), *plan.adders}
        if dead := needed & member.dead:
            return list(dead)
        if self._alarm == math.inf:
            self._alarm = now + self._reply()
        if now < self._alarm:
            return self._alarm
        if self._called < math.inf and (silent := member.silent_since(self._called, needed)):
            return silent
        self._called = member.call_roll(needed)
        self._alarm = now + max(self._reply(), _SHARE * (now - self._start))
        return self._alarm

    def _reply(self) -> float:
        return self._member.reply_seconds(self.nbytes, self._attempt)

    def _position(self) -> int:
        """Return this rank's place in the line of succession, from 1. Late ranks come last."""
        member, last = self._member, 2 * self._terms.spare + 2
        if member.rank in self._terms.late:
            return last
        distance = (member.rank - self._chair) % member.size
        between = ((self._chair + step) % member.size for step in range(1, min(distance, 2 * last)))
        ahead = sum(rank not in self._terms.late and rank not in member.dead for rank in between)
        return min(1 + ahead, last)

    def _next_holder(self) -> int:
        """Prefer those who are known to hold it, and of them whoever spoke last."""
        member, number = self._member, self._terms.number
        courier, living = member.courier, set(member.others) - member.dead
        if living <= self._asked:
            self._asked.clear()

        def promise(rank: int) -> tuple[bool, float]:
            return rank in self._holders or courier.passed_by[rank] > number, courier.heard_at[rank]

        rank = max(living - self._asked, key=promise, default=member.others[0])
        self._asked.add(rank)
        return rank
