"""A long wait on a team: it warns, and ends after the time-out, naming those who are silent."""

import math
import time
from collections.abc import Callable

from codedla.pools.peers.member import Member
from codedla.pools.root.patience import Patience

_ROLL_CALL_SECONDS = 0.25


class Vigil:
    """``awaited`` gives whom to name if all ranks are responsive.

    A roll call comes before each verdict. So a rank that was itself frozen for all that time gets
    the chance to hear what it has missed.
    """

    def __init__(
        self, member: Member, patience: Patience, awaited: Callable[[], list[int]]
    ) -> None:
        self._member, self._patience, self._awaited = member, patience, awaited
        self._due = patience.next_word()
        self._called = math.inf

    def check(self, now: float) -> float:
        """Return when to be called again."""
        member = self._member
        if now < self._due:
            return self._due
        if self._called == math.inf:
            self._called = member.call_roll(member.others)
            self._due = now + _ROLL_CALL_SECONDS + member.reply_seconds()
        else:
            silent = member.silent_since(self._called, set(member.others) - member.dead)
            self._called = math.inf
            left = self._patience.left(lambda: silent or self._awaited(), member.names)
            self._due = time.monotonic() + left
        return self._due
