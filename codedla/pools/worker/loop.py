"""A worker's life: it takes one order after another."""

import contextlib
import traceback
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from codedla.pools import hosts
from codedla.pools.surroundings import Borrowed, Changes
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
    Notice,
    Release,
    Repeat,
    Reply,
    Stage,
    Stop,
    Store,
    Surround,
    Task,
    Welcome,
)
from codedla.pools.wire.payloads import Payload, unpack
from codedla.pools.work import Block
from codedla.pools.worker.errands import Errands
from codedla.pools.worker.inbox import CutShort, Inbox
from codedla.pools.worker.mailbox import Mailbox
from codedla.pools.worker.planned import EMPTY, Misfit, PlannedShare
from codedla.pools.worker.stream import Stream


def failure(serial: int, error: BaseException) -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip()
    return Failure(serial, summary, "".join(traceback.format_exception(error)))


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._mailbox = Mailbox(link)
        self._errands = Errands(link, self._surround)
        self._inbox = Inbox(link, self._mailbox, self._errands)
        self._surroundings = Borrowed()
        self._blocks: dict[int, Block] = {}
        self._channels: dict[int, dict[int, PlannedShare]] = {}  # by key and number

    def serve(self) -> Release:
        """Obey the root until it releases us."""
        self._link.send(ROOT, Hello(hosts.here()))
        with contextlib.ExitStack() as limits:
            limits.enter_context(np.errstate(all="ignore"))  # workers print nothing
            limits.callback(self._surroundings.give_back)
            while True:
                message, payload = self._inbox.take()
                match message:  # More and End are for work that has ended
                    case Repeat():
                        self._repeat(payload[0])
                    case Store() | Task():
                        self._obey(message, payload)
                    case Channel():
                        self._open(message)
                    case Surround():
                        self._surround(message.changes)
                    case Welcome():
                        limits.enter_context(self._settle_in(message))
                    case Stop():
                        self._errands.close()
                        break
                del payload
        self._blocks.clear()
        self._channels.clear()
        self._link.send(ROOT, Bye())
        while not isinstance(message := self._inbox.take()[0], Release):
            pass
        return message

    def unread(self) -> list[Any]:
        return [message for message, _ in self._inbox.unread]

    def _settle_in(self, welcome: Welcome) -> contextlib.AbstractContextManager[None]:
        self._mailbox.worker = welcome.worker
        if welcome.own_core and isinstance(self._link, PlanningLink):
            self._link.own_core()
        return hosts.limited_threads(welcome.threads)

    def _surround(self, changes: Changes) -> None:
        if not self._surroundings.take(changes):
            text = (
                f"cannot enter the root's working folder, {changes.folder or 'which was deleted'}. "
                "So relative paths fail there; use absolute ones, or a folder that all ranks see"
            )
            self._link.send(ROOT, Notice(text))

    def _open(self, channel: Channel) -> None:
        share = PlannedShare(channel, self._inbox)
        self._channels.setdefault(channel.key, {})[channel.number] = share

    def _obey(self, order: Store | Task, payload: Payload) -> None:
        self._mailbox.begin(order.serial)
        for key in order.drops:
            self._blocks.pop(key, None)
            self._channels.pop(key, None)
        action = self._start if isinstance(order, Task) else self._store
        self._attempt(order.serial, action, order, payload)

    def _start(self, task: Task, payload: Payload) -> None:
        self._work(task, unpack(payload) if payload else None)

    def _repeat(self, order: memoryview | None) -> None:
        """Answer planned rounds, until the root says something else."""
        link, unread = cast(PlanningLink, self._link), self._inbox.unread
        while order is not None:
            _, number, key, serial = ORDER.unpack_from(order)
            planned = self._channels[key][number]
            try:
                share = planned.compute(self._blocks[key], order, serial)
            except BaseException as error:
                link.answer(EMPTY, listen=False)
                if isinstance(error, Misfit):
                    self._attempt(serial, self._work, planned.task(), planned.request())
                elif not isinstance(error, CutShort):
                    self._fail(serial, error)
                return
            order = link.answer(share, listen=not unread)
        if isinstance(self._inbox.peek(), More):
            stream = self._stream(planned.task())
            self._attempt(serial, self._help, stream, self._blocks[key], planned.request())

    def _attempt(self, serial: int, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except BaseException as error:
            self._fail(serial, error)

    def _fail(self, serial: int, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        self._link.send(ROOT, failure(serial, error))

    def _store(self, order: Store, payload: Payload) -> None:
        if order.key is not None:
            self._blocks[order.key] = unpack(payload)(self._blocks.get(order.key))
            for share in self._channels.get(order.key, {}).values():
                share.writers = None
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
