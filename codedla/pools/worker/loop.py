"""A worker's life: it takes one order after another."""

import contextlib
import traceback
from typing import Any, cast

import numpy as np

from codedla.pools import hosts
from codedla.pools.wire.channels import ORDER
from codedla.pools.wire.link import Link, PlanningLink
from codedla.pools.wire.messages import (
    ROOT,
    Bye,
    Channel,
    End,
    Failure,
    Hello,
    More,
    Release,
    Repeat,
    Reply,
    Stage,
    Stop,
    Store,
    Task,
    Welcome,
)
from codedla.pools.wire.payloads import Payload, unpack
from codedla.pools.work import Block
from codedla.pools.worker.inbox import Inbox
from codedla.pools.worker.mailbox import Mailbox
from codedla.pools.worker.planned import PlannedShare
from codedla.pools.worker.stream import Stream


def failure(serial: int, error: BaseException) -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip()
    return Failure(serial, summary, "".join(traceback.format_exception(error)))


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._mailbox = Mailbox(link)
        self._inbox = Inbox(link, self._mailbox)
        self._blocks: dict[int, Block] = {}
        self._channels: dict[int, dict[int, PlannedShare]] = {}  # by key and number

    def serve(self) -> bool:
        """Obey the root until it releases us. Return whether nothing is left in flight."""
        self._link.send(ROOT, Hello(hosts.here()))
        with contextlib.ExitStack() as limits:
            limits.enter_context(np.errstate(all="ignore"))  # workers print nothing
            while True:
                message, payload = self._inbox.take()
                match message:  # More and End are for work that has ended
                    case Repeat():
                        self._repeat(payload[0])
                    case Store() | Task():
                        self._obey(message, payload)
                    case Channel():
                        self._open(message)
                    case Welcome():
                        limits.enter_context(self._settle_in(message))
                    case Stop():
                        break
                del payload
        self._blocks.clear()
        self._channels.clear()
        self._link.send(ROOT, Bye())
        while not isinstance(message := self._inbox.take()[0], Release):
            pass
        return message.clean

    def unread(self) -> list[Any]:
        return [message for message, _ in self._inbox.unread]

    def _settle_in(self, welcome: Welcome) -> contextlib.AbstractContextManager[None]:
        self._mailbox.worker = welcome.worker
        if welcome.own_core and isinstance(self._link, PlanningLink):
            self._link.own_core()
        return hosts.limited_threads(welcome.threads)

    def _open(self, channel: Channel) -> None:
        share = PlannedShare(channel, cast(PlanningLink, self._link), self._inbox)
        self._channels.setdefault(channel.key, {})[channel.number] = share

    def _obey(self, order: Store | Task, payload: Payload) -> None:
        self._mailbox.begin(order.serial)
        for key in order.drops:
            self._blocks.pop(key, None)
            self._channels.pop(key, None)
        try:
            if isinstance(order, Task):
                self._work(order, unpack(payload) if payload else None)
            else:
                self._store(order, payload)
        except BaseException as error:
            self._fail(order.serial, error)

    def _repeat(self, order: memoryview) -> None:
        _, number, key, serial = ORDER.unpack_from(order)
        share, block = self._channels[key][number], self._blocks[key]
        request = np.ndarray(share.shape, share.dtype, order, ORDER.size)
        try:
            if not share.send(block, request, order, serial):
                self._work(share.task(order, serial), request)
            elif isinstance(self._inbox.peek(), More):
                self._help(self._stream(share.task(order, serial)), block, request)
        except BaseException as error:
            self._fail(serial, error)

    def _fail(self, serial: int, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        self._link.send(ROOT, failure(serial, error))

    def _store(self, order: Store, payload: Payload) -> None:
        if order.key is not None:
            self._blocks[order.key] = unpack(payload)(self._blocks.get(order.key))
        mailed = self._mailbox.bytes_since_asked()
        self._link.send(ROOT, Reply(order.serial, int(Stage.DONE), [], 0, 0.0, mailed))

    def _stream(self, task: Task) -> Stream:
        return Stream(task, self._link, self._inbox, self._mailbox)

    def _work(self, task: Task, request: Any) -> None:
        block: Any = request if task.key is None else self._blocks[task.key]
        stream = self._stream(task)
        held = stream.run(block.own(request), Stage.OWN, Stage.HELD)
        if held and isinstance(self._inbox.peek(), More):
            self._help(stream, block, request)
        if not stream.acknowledged and isinstance(self._inbox.peek(0), End):
            stream.reply(Stage.OWN)

    def _help(self, stream: Stream, block: Block, request: Any) -> None:
        more, _ = self._inbox.take()
        stream.run(block.extra(request, more.wanted), Stage.EXTRA, Stage.DONE)
