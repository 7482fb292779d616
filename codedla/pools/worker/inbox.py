"""The root's messages to a worker, in order."""

import math
import time
from collections import deque
from typing import Any

from codedla._errors import CodedlaError
from codedla.pools.wire.link import Link
from codedla.pools.wire.messages import ROOT, Death, Mail, Parcel, Receipt
from codedla.pools.wire.payloads import Payload
from codedla.pools.work import Collect
from codedla.pools.worker.errands import Errands
from codedla.pools.worker.mailbox import Mailbox

# After a step the caches are cold, and even a look for messages is slow.
_GLANCE_SECONDS = 2.5e-4


class RootDied(CodedlaError):
    pass


class CutShort(Exception):
    """Any message from the root ends the work in hand."""


class Inbox:
    def __init__(self, link: Link, mailbox: Mailbox, errands: Errands) -> None:
        self._link, self._mailbox, self._errands = link, mailbox, errands
        self.unread: deque[tuple[Any, Payload]] = deque()
        self._looked = 0.0

    def peek(self, timeout: float = math.inf) -> Any:
        """Return the next message without taking it, or None after ``timeout`` seconds."""
        while not self.unread:
            self._receive(timeout)
            if timeout < math.inf:
                break
        return self.unread[0][0] if self.unread else None

    def take(self) -> tuple[Any, Payload]:
        while not self.unread:
            self._receive(math.inf)
        if type(self.unread[0][0]) is Death:
            raise RootDied("the root died, so the job has failed")
        return self.unread.popleft()

    def look(self, timeout: float = 0) -> None:
        if self.peek(timeout) is not None:
            raise CutShort

    def glance(self) -> None:
        """Look, unless that was done a moment ago."""
        if time.monotonic() - self._looked >= _GLANCE_SECONDS:
            self.look()

    def collect(self, serial: int, wish: Collect) -> None:
        end = time.monotonic() + wish.seconds
        while self._mailbox.count(serial) < wish.letters and (left := end - time.monotonic()) > 0:
            if self.unread:
                raise CutShort
            self._receive(left)
        wish.into.extend(self._mailbox.take(serial))

    def _receive(self, timeout: float) -> None:
        source = self._errands if self._errands.busy else self._link
        for sender, message, payload in source.receive(timeout):
            if type(message) is Mail or type(message) is Receipt:
                self._mailbox.receive(message, payload)
            elif type(message) is Parcel:
                self._errands.accept(message, payload)
            elif sender == ROOT:
                self.unread.append((message, payload))
        self._looked = time.monotonic()
