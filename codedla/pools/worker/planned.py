"""A worker's end of a planned round: its pieces go into one buffer, which is sent whole."""

import struct
from typing import Any

from codedla.pools.wire import channels
from codedla.pools.wire.channels import STAMP
from codedla.pools.wire.link import PlanningLink
from codedla.pools.wire.messages import Channel, Task
from codedla.pools.wire.payloads import allocate
from codedla.pools.work import Block, Step, Work
from codedla.pools.worker.inbox import CutShort, Inbox
from codedla.pools.worker.pacing import Pacer

_EMPTY = memoryview(b"")


class _Misfit(Exception):
    """The work does not go as planned."""


class PlannedShare:
    def __init__(self, channel: Channel, link: PlanningLink, inbox: Inbox) -> None:
        self._channel, self._link, self._inbox = channel, link, inbox
        self.shape, self.dtype = channel.request
        forms = list(channel.values.values())
        (self._memory,) = allocate([STAMP.size + channels.length(forms)])
        rooms = channels.views(forms, self._memory[STAMP.size :])
        self._rooms = dict(zip(channel.values, rooms, strict=True))
        self._written = self._overruns = 0

    def send(self, block: Block, request: Any, order: memoryview, serial: int) -> bool:
        """Answer an order, with an empty share if need be. Return False to have it done anew."""
        share = _EMPTY
        try:
            self._written = self._overruns = 0
            pacer = None if self._channel.pace_at is None else Pacer(self._pace(order), self._inbox)
            self._fill(block.own(request), pacer)
            if self._channel.wanted:
                self._fill(block.extra(request, self._channel.wanted), pacer)
            if self._written != len(self._rooms):
                return False
            STAMP.pack_into(self._memory, 0, serial, self._overruns)
            share = self._memory
        except _Misfit:
            return False
        except CutShort:
            pass
        finally:
            self._link.send_share(share)
        return True

    def task(self, order: memoryview, serial: int) -> Task:
        """Return the Task that an order stands for."""
        return Task(serial, [], self._channel.key, self._pace(order), self._channel.gather)

    def _pace(self, order: memoryview) -> float | None:
        at = self._channel.pace_at
        return None if at is None else struct.unpack_from("d", order, at)[0]

    def _fill(self, work: Work, pacer: Pacer | None) -> None:
        if self._inbox.unread:
            raise CutShort
        for step in work:
            if type(step) is Step:
                if not channels.write(step.value, self._rooms.get(step.piece, _EMPTY)):
                    raise _Misfit
                self._written += 1
            if pacer is not None:
                self._overruns += pacer.spend_on(step)
            if type(step) is Step and step.last:
                return
            self._inbox.glance()
