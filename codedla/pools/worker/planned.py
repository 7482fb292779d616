"""A worker's end of a planned round: its pieces go into one buffer, which is sent whole."""

import struct
import time
from collections.abc import Callable

import numpy as np

from codedla._checks import Array
from codedla.pools.wire import channels
from codedla.pools.wire.channels import ORDER, STAMP
from codedla.pools.wire.messages import Channel, Task
from codedla.pools.wire.payloads import allocate
from codedla.pools.work import Block, DirectBlock, Step, Work
from codedla.pools.worker.inbox import CutShort, Inbox
from codedla.pools.worker.pacing import Pacer, cost_of

EMPTY = memoryview(b"")
_LOOK_SECONDS = 4e-3  # a look for messages may give up the core


class Misfit(Exception):
    """The work does not go as planned."""


class PlannedShare:
    def __init__(self, channel: Channel, inbox: Inbox) -> None:
        self._channel, self._inbox = channel, inbox
        forms = list(channel.values.values())
        sizes = [channel.order_bytes, STAMP.size + channels.length(forms)]
        self._order, self._share = allocate(sizes)
        self._request = np.ndarray(*channel.request, self._order, ORDER.size)
        rooms = channels.views(forms, self._share[STAMP.size :])
        self._rooms = dict(zip(channel.values, rooms, strict=True))
        self.writers: list[Callable[[], object]] | None = None  # to be reset by an update
        self._look_at = 0.0
        self._work = 0.0  # in shares of 1/n of the job

    def compute(self, block: Block, order: memoryview, serial: int) -> memoryview:
        """Return the share that answers an order."""
        self._order[:] = order[: len(self._order)]
        overruns, start = 0, time.monotonic()
        if self.writers is None:
            overruns = self._step_through(block)
        elif len(self.writers) == 1:
            self.writers[0]()
        else:
            self._write(self.writers)
        pace = (time.monotonic() - start) / self._work if self._work else 0.0
        STAMP.pack_into(self._share, 0, serial, overruns, pace)
        return self._share

    def task(self) -> Task:
        """Return the Task that the last order stands for."""
        channel, (*_, serial) = self._channel, ORDER.unpack_from(self._order)
        at = channel.pace_at
        pace = None if at is None else struct.unpack_from("d", self._order, at)[0]
        return Task(serial, [], channel.key, pace, channel.gather)

    def request(self) -> Array:
        return self._request.copy()  # a user's function may keep it

    def _write(self, writers: list[Callable[[], object]]) -> None:
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for writer in writers:
            self._glance()
            writer()

    def _glance(self) -> None:
        if time.monotonic() > self._look_at:
            self._inbox.look()
            self._look_at = time.monotonic() + _LOOK_SECONDS

    def _step_through(self, block: Block) -> int:
        """Work as in an ordinary round, and return how many pieces overran their pace."""
        request, paced = self.request(), self._channel.pace_at is not None
        pacer = Pacer(self.task().pace if paced else None, self._inbox)
        self._look_at = time.monotonic() + _LOOK_SECONDS
        self._work = 0.0
        overran = self._fill(block.own(request), pacer)
        if self._channel.wanted:
            overran += self._fill(block.extra(request, self._channel.wanted), pacer)
        if len(overran) != len(self._rooms):
            raise Misfit
        if not paced and isinstance(block, DirectBlock):
            self.writers = block.writers(self._request, self._rooms)
        return sum(overran)

    def _fill(self, work: Work, pacer: Pacer) -> list[bool]:
        """Return, for each piece, whether it overran."""
        if self._inbox.unread:
            raise CutShort
        overran = []
        for step in work:
            late = pacer.spend_on(step)
            self._work += cost_of(step)
            if isinstance(step, Step):
                if not channels.write(step.value, self._rooms.get(step.piece, EMPTY)):
                    raise Misfit
                overran.append(late)
                if step.last:
                    break
            self._glance()
        return overran
