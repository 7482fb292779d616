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
from codedla.pools.payloads import Payload, pack, size, unpack
from codedla.pools.protocol import (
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

# After this much work on a shared core, its neighbours have as much to do. Leave it to them.
_LONG_SECONDS, _LONG_BYTES = 1e-3, 2**19


class RootDied(CodedlaError):
    pass


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._inbox: deque[tuple[Any, Payload]] = deque()
        self._blocks: dict[int, Block] = {}
        self._acknowledged = -1
        self._crowded = False
        self._own_work, self._mailed = 0.0, 0
        self._mail: dict[int, list[Payload]] = {}  # by serial

    def serve(self) -> bool:
        """Obey the root until it releases us. Return whether nothing is left in flight."""
        self._link.send(ROOT, Hello(hosts.here()))
        with contextlib.ExitStack() as limits:
            limits.enter_context(np.errstate(all="ignore"))  # workers print nothing
            while not isinstance(message := self._peek(math.inf), Stop):
                if isinstance(message, Welcome):
                    self._crowded = message.crowded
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
            if isinstance(message, Mail):
                self._mail.setdefault(message.serial, []).append(payload)
            elif sender == ROOT:
                self._inbox.append((message, payload))

    def _take(self) -> tuple[Any, Payload]:
        if isinstance(self._peek(math.inf), Death):
            raise RootDied("the root died, so the job has failed")
        return self._inbox.popleft()

    def _obey(self, message: Any, payload: Payload) -> None:
        if not isinstance(message, Store | Task):
            return  # More or End, for work that has ended
        if self._mail:
            self._mail = {s: letters for s, letters in self._mail.items() if s >= message.serial}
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
            summary = traceback.format_exception_only(error)[-1].strip()
            self._link.send(ROOT, Failure(message.serial, summary, traceback.format_exc()))

    def _work(self, task: Task, payload: Payload) -> None:
        block, request = self._blocks[task.key], unpack(payload)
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
                self._post(task.serial, step)
                continue
            if isinstance(step, Collect):
                self._reply(task.serial, during, ready)
                if not self._collect(task.serial, step):
                    return False
                ready = {}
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

    def _post(self, serial: int, post: Post) -> None:
        payload = pack(post.value)
        self._mailed += size(payload)
        self._link.send(
            post.worker + 1 if self._link.direct else ROOT, Mail(serial, post.worker), payload
        )

    def _collect(self, serial: int, wish: Collect) -> bool:
        while len(self._mail.get(serial, ())) < wish.letters:
            if self._inbox:
                return False
            self._receive(math.inf)
        wish.into.extend(map(unpack, self._mail.pop(serial, ())))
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
        reply = Reply(serial, int(stage), list(ready or ()), overruns, self._own_work, self._mailed)
        self._link.send(ROOT, reply, payload)
        self._acknowledged, self._mailed = serial, 0
