"""A worker's life: it takes one order after another."""

import contextlib
import time
import traceback
from typing import Any

import numpy as np

from codedla.pools import hosts
from codedla.pools.wire.link import Link
from codedla.pools.wire.messages import (
    ROOT,
    Bye,
    End,
    Failure,
    Hello,
    More,
    Release,
    Reply,
    Stage,
    Stop,
    Store,
    Task,
    Welcome,
)
from codedla.pools.wire.payloads import Payload, size, unpack
from codedla.pools.work import Block
from codedla.pools.worker.inbox import Inbox
from codedla.pools.worker.mailbox import Mailbox
from codedla.pools.worker.stream import Stream

# After this much work on a shared core, its neighbours have as much to do. Leave it to them.
_LONG_SECONDS, _LONG_BYTES = 1e-3, 2**19


def failure(serial: int, error: BaseException) -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip()
    return Failure(serial, summary, "".join(traceback.format_exception(error)))


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._mailbox = Mailbox(link)
        self._inbox = Inbox(link, self._mailbox)
        self._blocks: dict[int, Block] = {}
        self._crowded = False

    def serve(self) -> bool:
        """Obey the root until it releases us. Return whether nothing is left in flight."""
        self._link.send(ROOT, Hello(hosts.here()))
        with contextlib.ExitStack() as limits:
            limits.enter_context(np.errstate(all="ignore"))  # workers print nothing
            while not isinstance(self._inbox.peek(), Stop):
                message, payload = self._inbox.take()
                if isinstance(message, Welcome):
                    self._crowded = message.crowded
                    self._mailbox.worker = message.worker
                    limits.enter_context(hosts.limited_threads(message.threads))
                elif isinstance(message, Store | Task):  # More and End are for work that has ended
                    self._obey(message, payload)
                del payload
        self._blocks.clear()
        self._link.send(ROOT, Bye())
        while not isinstance(message := self._inbox.take()[0], Release):
            pass
        return message.clean

    def unread(self) -> list[Any]:
        return [message for message, _ in self._inbox.unread]

    def _obey(self, order: Store | Task, payload: Payload) -> None:
        self._mailbox.begin(order.serial)
        for key in order.drops:
            self._blocks.pop(key, None)
        try:
            if isinstance(order, Task):
                self._work(order, payload)
            else:
                self._store(order, payload)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._link.send(ROOT, failure(order.serial, error))

    def _store(self, order: Store, payload: Payload) -> None:
        self._link.patient = self._crowded and size(payload) > _LONG_BYTES
        if order.key is not None:
            self._blocks[order.key] = unpack(payload)(self._blocks.get(order.key))
        mailed = self._mailbox.bytes_since_asked()
        self._link.send(ROOT, Reply(order.serial, int(Stage.DONE), [], 0, 0.0, mailed))

    def _work(self, task: Task, payload: Payload) -> None:
        request = unpack(payload) if payload else None
        block: Any = request if task.key is None else self._blocks[task.key]
        stream, start = Stream(task, self._link, self._inbox, self._mailbox), time.thread_time()
        held = stream.run(block.own(request), Stage.OWN, Stage.HELD)
        self._link.patient = self._crowded and time.thread_time() - start > _LONG_SECONDS
        if held and isinstance(more := self._inbox.peek(), More):
            self._inbox.take()
            stream.run(block.extra(request, more.wanted), Stage.EXTRA, Stage.DONE)
        if not stream.acknowledged and isinstance(self._inbox.peek(0), End):
            stream.reply(Stage.OWN)
