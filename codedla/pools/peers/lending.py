"""Values that the ranks lend each other during a set-up, and which any of them may fetch."""

import copy
import time
from typing import Any

from codedla.pools.peers.chair import death_error
from codedla.pools.peers.courier import Delivery
from codedla.pools.peers.member import Member
from codedla.pools.peers.messages import Borrow, Lent
from codedla.pools.peers.vigil import Vigil
from codedla.pools.root.patience import Patience
from codedla.pools.wire.payloads import pack, unpack

_POLL_SECONDS = 0.005


class Lending:
    """A loan's number is the round in which it began. Its methods take the lock themselves."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self.shelves: dict[int, list[Any]] = {}  # by loan
        self._arrived: dict[tuple[int, int, int], Delivery] = {}
        member.handlers.update({Borrow: self._on_borrow, Lent: self._on_lent})

    def fetch(self, loan: int, ticket: tuple[int, int]) -> Any:
        member, (owner, place) = self._member, ticket
        if owner == member.rank:
            return copy.deepcopy(self.shelves[loan][place])
        with member.lock:
            member.courier.tell(owner, Borrow(loan, place))
            patience = Patience.for_set_up("set-up", member.settings.timeout)
            vigil = Vigil(member, patience, lambda: [owner])
            while (reply := self._arrived.pop((owner, loan, place), None)) is None:
                if owner in member.dead:
                    raise death_error(member)
                vigil.check(time.monotonic())
                member.pump(_POLL_SECONDS)
                if member.round is not None:
                    member.round.tick()
        if reply.message.failure:
            raise TypeError(f"rank {owner} cannot share its data: {reply.message.failure}")
        return unpack(reply.payload)

    def _on_borrow(self, delivery: Delivery) -> None:
        loan, place = delivery.message
        payload, failure = None, "its set-up has failed"
        if (values := self.shelves.get(loan)) is not None:
            try:
                payload, failure = pack(values[place], functions=True), ""
            except Exception as error:
                failure = str(error)
        self._member.courier.tell(delivery.sender, Lent(loan, place, failure), payload)

    def _on_lent(self, delivery: Delivery) -> None:
        self._arrived[delivery.sender, delivery.message.loan, delivery.message.place] = delivery
