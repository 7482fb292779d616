"""A worker's work on one task, whose pieces it sends as they are finished."""

import time
from typing import Any

from codedla.pools.wire.link import Link
from codedla.pools.wire.messages import ROOT, Reply, Stage, Task
from codedla.pools.wire.payloads import pack
from codedla.pools.work import Collect, Post, Step, Work
from codedla.pools.worker.inbox import CutShort, Inbox
from codedla.pools.worker.mailbox import Mailbox
from codedla.pools.worker.pacing import Pacer, cost_of


class Stream:
    def __init__(self, task: Task, link: Link, inbox: Inbox, mailbox: Mailbox) -> None:
        self._task, self._link, self._inbox, self._mailbox = task, link, inbox, mailbox
        self.acknowledged = False
        self._ready: dict[int, Any] = {}
        self._overruns = 0
        self._own_work = 0.0
        self._sent = time.monotonic()

    def run(self, work: Work, during: Stage, after: Stage) -> bool:
        """Return False if a message cut in."""
        try:
            if self._inbox.unread:
                return False
            self._steps(work, during)
        except CutShort:
            self._ready.clear()
            return False
        self.reply(after)
        return True

    def _steps(self, work: Work, stage: Stage) -> None:
        pacer = Pacer(self._task.pace, self._inbox)
        for step in work:
            if isinstance(step, Post):
                self._mailbox.post(self._task.serial, step)
            elif isinstance(step, Collect):
                self._collect(step, stage, pacer)
            elif self._finish(step, stage, pacer):
                return
            else:
                self._keep_in_touch(stage)

    def _finish(self, step: Step | float | None, stage: Stage, pacer: Pacer) -> bool:
        """Account for some work, and say whether it was the last."""
        self._overruns += pacer.spend_on(step)
        if stage == Stage.OWN:
            self._own_work += cost_of(step)
        if not isinstance(step, Step):
            return False
        self._ready[step.piece] = step.value
        return step.last

    def _collect(self, wish: Collect, stage: Stage, pacer: Pacer) -> None:
        if self._ready or not self.acknowledged:
            self.reply(stage)
        self._inbox.collect(self._task.serial, wish)
        if wish.letters:
            pacer.restart()

    def _keep_in_touch(self, stage: Stage) -> None:
        self._inbox.glance()
        if self._ready and time.monotonic() - self._sent >= self._task.gather:
            self.reply(stage)

    def reply(self, stage: Stage) -> None:
        pieces, mailed = list(self._ready), self._mailbox.bytes_since_asked()
        reply = Reply(self._task.serial, int(stage), pieces, self._overruns, self._own_work, mailed)
        self._link.send(ROOT, reply, pack(list(self._ready.values())) if pieces else [])
        self.acknowledged = True
        self._ready.clear()
        self._overruns = 0
        self._sent = time.monotonic()
