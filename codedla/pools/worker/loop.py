"""The worker's end of the protocol."""

import contextlib
import math
import time
import traceback
from collections import deque
from typing import Any

import numpy as np

from codedla._errors import CodedlaError
from codedla.pools import hosts
from codedla.pools.wire.messages import (
    ROOT,
    Block,
    Bye,
    Collect,
    Death,
    End,
    Failure,
    Hello,
    Link,
    Mail,
    More,
    Post,
    Receipt,
    Release,
    Reply,
    Stage,
    Step,
    Stop,
    Store,
    Task,
    Welcome,
    Work,
)
from codedla.pools.wire.payloads import Payload, pack, size, unpack
from codedla.pools.worker.mailbox import Mailbox

# After this much work on a shared core, its neighbours have as much to do. Leave it to them.
_LONG_SECONDS, _LONG_BYTES = 1e-3, 2**19


class RootDied(CodedlaError):
    pass


def failure(serial: int, error: BaseException) -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip()
    return Failure(serial, summary, "".join(traceback.format_exception(error)))


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._inbox: deque[tuple[Any, Payload]] = deque()
        self._blocks: dict[int, Block] = {}
        self._acknowledged = -1
        self._crowded = False
        self._own_work = 0.0
        self._mailbox = Mailbox(link)

    def serve(self) -> bool:
        """Obey the root until it releases us. Return whether nothing is left in flight."""
        self._link.send(ROOT, Hello(hosts.here()))
        with contextlib.ExitStack() as limits:
            limits.enter_context(np.errstate(all="ignore"))  # workers print nothing
            while not isinstance(message := self._peek(math.inf), Stop):
                if isinstance(message, Welcome):
                    self._crowded, self._mailbox.worker = message.crowded, message.worker
                    limits.enter_context(hosts.limited_threads(message.threads))
                self._obey(*self._take())
        self._blocks.clear()
        self._link.send(ROOT, Bye())
        while not isinstance(message := self._take()[0], Release):
            pass
        return message.clean

    def unread(self) -> list[Any]:
        return [message for message, _ in self._inbox]

    def _peek(self, timeout: float) -> Any:
        """Return the next message without taking it, or None after ``timeout`` seconds."""
        while not self._inbox:
            self._receive(timeout)
            if timeout < math.inf:
                break
        return self._inbox[0][0] if self._inbox else None

    def _receive(self, timeout: float) -> None:
        for sender, message, payload in self._link.receive(timeout):
            if isinstance(message, Mail | Receipt):
                self._mailbox.receive(message, payload)
            elif sender == ROOT:
                self._inbox.append((message, payload))

    def _take(self) -> tuple[Any, Payload]:
        if isinstance(self._peek(math.inf), Death):
            raise RootDied("the root died, so the job has failed")
        return self._inbox.popleft()

    def _obey(self, message: Any, payload: Payload) -> None:
        if not isinstance(message, Store | Task):
            return  # More or End, for work that has ended
        self._mailbox.begin(message.serial)
        for key in message.drops:
            self._blocks.pop(key, None)
        try:
            if isinstance(message, Task):
                self._work(message, payload)
            else:
                self._link.patient = self._crowded and size(payload) > _LONG_BYTES
                if message.key is not None:
                    self._blocks[message.key] = unpack(payload)(self._blocks.get(message.key))
                self._reply(message.serial, Stage.DONE)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._link.send(ROOT, failure(message.serial, error))

    def _work(self, task: Task, payload: Payload) -> None:
        request = unpack(payload) if payload else None
        block: Any = request if task.key is None else self._blocks[task.key]
        start, self._own_work = time.thread_time(), 0.0
        held = self._stream(task, block.own(request), Stage.OWN, Stage.HELD)
        self._link.patient = self._crowded and time.thread_time() - start > _LONG_SECONDS
        if held and isinstance(more := self._peek(math.inf), More):
            self._take()
            self._stream(task, block.extra(request, more.wanted), Stage.EXTRA, Stage.DONE)
        if self._acknowledged != task.serial and isinstance(self._peek(0), End):
            self._reply(task.serial, Stage.OWN)

    def _stream(self, task: Task, steps: Work, during: Stage, after: Stage) -> bool:
        """Work through ``steps`` and send their pieces. Return False if a message cut in."""
        due = sent = looked = time.monotonic()
        ready: dict[int, Any] = {}
        overruns, late = 0, False
        if self._inbox or (task.pace == math.inf and self._peek(math.inf) is not None):
            return False
        for step in steps:
            if isinstance(step, Post):
                self._mailbox.post(task.serial, step)
                continue
            if isinstance(step, Collect):
                if ready or self._acknowledged != task.serial:
                    self._reply(task.serial, during, ready)
                if not self._collect(task.serial, step):
                    return False
                ready, due = {}, time.monotonic() if step.letters else due
                continue
            cost = step.cost if isinstance(step, Step) else step
            if cost and task.pace is not None:
                due += cost * task.pace
                late = time.monotonic() > due
                if not self._wait(due):
                    return False
            if cost and during == Stage.OWN:
                self._own_work += cost
            if isinstance(step, Step):
                ready[step.piece] = step.value
                overruns, late = overruns + late, False
                if step.last:
                    break
            # After a step the caches are cold, and even a look for messages is slow.
            if (now := time.monotonic()) - looked >= task.gather / 4:
                if self._peek(0) is not None:
                    return False
                looked = now
            if ready and now - sent >= task.gather:
                self._reply(task.serial, during, ready, overruns)
                ready, overruns, sent = {}, 0, now
        self._reply(task.serial, after, ready, overruns)
        return True

    def _collect(self, serial: int, wish: Collect) -> bool:
        end = time.monotonic() + wish.seconds
        while self._mailbox.count(serial) < wish.letters and (left := end - time.monotonic()) > 0:
            if self._inbox:
                return False
            self._receive(left)
        wish.into.extend(self._mailbox.take(serial))
        return True

    def _wait(self, due: float) -> bool:
        while (left := due - time.monotonic()) > 0:
            if self._peek(left) is not None:
                return False
        return True

    def _reply(
        self, serial: int, stage: Stage, ready: dict[int, Any] | None = None, overruns: int = 0
    ) -> None:
        payload = pack(list(ready.values())) if ready else []
        mailed, self._mailbox.sent = self._mailbox.sent, 0
        reply = Reply(serial, int(stage), list(ready or ()), overruns, self._own_work, mailed)
        self._link.send(ROOT, reply, payload)
        self._acknowledged = serial
