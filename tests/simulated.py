"""A pool of any size inside this process: real blocks, on a simulated clock.

Replies reach the root one at a time, in the order of their simulated times. That is the hardest
case for it, since it must look whether it has enough after each.
"""

import heapq
import itertools
import time
from collections import deque
from functools import partial
from unittest import mock

import numpy as np

from codedla.pools import settings
from codedla.pools.hosts import Place
from codedla.pools.pool import Pool
from codedla.pools.root.root import Root
from codedla.pools.wire import payloads
from codedla.pools.wire.messages import End, Hello, More, Reply, Stage, Store, Task
from codedla.pools.work import Step
from codedla.pools.worker.pacing import cost_of


class SimulatedLink:
    """``draw(n)`` gives each worker's time for a share. ``seconds`` is the CPU time spent here."""

    route = "root"
    asleep = False

    def __init__(self, workers, draw):
        self._workers, self._draw = workers, draw
        self._blocks, self._tasks, self._events, self._order = {}, {}, [], itertools.count()
        self._serial, self.now, self.seconds = None, 0.0, 0.0
        self._inbox = deque()
        self._arrived = [
            (w + 1, Hello(Place(f"host-{w}", f"host-{w}", frozenset([0]), 1, 1, 2**40)), [])
            for w in range(workers)
        ]

    def clock(self):
        """Rounds must run within this, so that the root's waits fall between the replies."""
        return mock.patch("time.monotonic", partial(getattr, self, "now"))

    def send(self, rank, message, payload=None, urgent=False):
        self._inbox.append((rank, message, payload))

    def receive(self, timeout):
        start = time.process_time()
        while self._inbox:
            self._obey(*self._inbox.popleft())
        until = self.now + timeout
        while timeout and not self._arrived and self._events and self._events[0][0] <= until:
            when, _, rank, reply, payload = heapq.heappop(self._events)
            if rank in self._tasks and reply.serial == self._serial:
                self.now = max(self.now, when)
                self._arrived.append((rank, reply, payload))
        if timeout and not self._arrived:
            self.now = np.nextafter(until, np.inf)
        arrived, self._arrived = self._arrived, []
        self.seconds += time.process_time() - start
        return arrived

    def _obey(self, rank, message, payload):
        if isinstance(message, Store):
            if message.key is not None:
                place = rank, message.key
                self._blocks[place] = payloads.unpack(payload)(self._blocks.get(place))
            self._arrived.append((rank, Reply(message.serial, Stage.DONE, [], 0, 0), []))
        elif isinstance(message, Task):
            if message.serial != self._serial:
                self._serial, self._events = message.serial, []
                self._paces = self._draw(self._workers)
            block, request = self._tasks[rank] = (
                self._blocks[rank, message.key],
                payloads.unpack(payload),
            )
            self._schedule(rank, block.own(request), Stage.OWN, Stage.HELD)
        elif isinstance(message, More):
            block, request = self._tasks[rank]
            self._schedule(rank, block.extra(request, message.wanted), Stage.EXTRA, Stage.DONE)
        elif isinstance(message, End):
            del self._tasks[rank]
            self._arrived.append((rank, Reply(message.serial, Stage.OWN, [], 0, 0), []))

    def _schedule(self, rank, work, during, after):
        when = self.now
        for step in work:
            if cost := cost_of(step):
                when += cost * self._paces[rank - 1]
            if isinstance(step, Step):
                reply = Reply(self._serial, after if step.last else during, [step.piece], 0, 0)
                event = when, next(self._order), rank, reply, payloads.pack([step.value])
                heapq.heappush(self._events, event)


def simulated_pool(workers, draw):
    """Return a pool and its link."""
    link = SimulatedLink(workers, draw)
    root = Root(link, settings.check(workers, workers, None, None, None, None))
    root.start(workers)
    return Pool(root), link
