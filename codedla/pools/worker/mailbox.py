"""A worker's letters to and from other workers."""

from typing import Any

from codedla.pools.wire.link import Link
from codedla.pools.wire.messages import ROOT, Mail, Receipt
from codedla.pools.wire.payloads import Payload, pack, size, unpack
from codedla.pools.work import Post


class Mailbox:
    """Keeps letters by the serial of their task.

    The first guarded letter of a task asks for a receipt. Until that comes, later tasks' letters to
    the same worker wait here, where a new task replaces them. So they cannot pile up in the link.
    """

    def __init__(self, link: Link) -> None:
        self.worker = -1  # whose it is
        self._bytes_sent = 0
        self._link = link
        self._arrived: dict[int, list[Payload]] = {}
        self._asked: dict[int, int] = {}  # by worker: the serial of the last receipt asked for
        self._owing: set[int] = set()
        self._waiting: dict[int, list[tuple[int, Payload]]] = {}

    def begin(self, serial: int) -> None:
        """Forget the letters of earlier orders."""
        self._waiting.clear()
        if self._arrived:
            self._arrived = {s: letters for s, letters in self._arrived.items() if s >= serial}

    def post(self, serial: int, post: Post) -> None:
        self._send(serial, post.address, pack(post.value), post.guarded)

    def receive(self, message: Mail | Receipt, payload: Payload) -> None:
        if isinstance(message, Receipt):
            self._owing.discard(message.sender)
            for serial, letter in self._waiting.pop(message.sender, ()):
                self._send(serial, message.sender, letter, True)
            return
        self._arrived.setdefault(message.serial, []).append(payload)
        if message.receipt_to is not None:
            self._link.send(
                self._rank(message.receipt_to), Receipt(message.receipt_to, self.worker)
            )

    def bytes_since_asked(self) -> int:
        sent, self._bytes_sent = self._bytes_sent, 0
        return sent

    def count(self, serial: int) -> int:
        return len(self._arrived.get(serial, ()))

    def take(self, serial: int) -> list[Any]:
        return list(map(unpack, self._arrived.pop(serial, ())))

    def _send(self, serial: int, to: int, payload: Payload, guarded: bool) -> None:
        first = guarded and self._asked.get(to) != serial
        if first and to in self._owing:
            self._waiting.setdefault(to, []).append((serial, payload))
            return
        if first:
            self._asked[to] = serial
            self._owing.add(to)
        self._bytes_sent += size(payload)
        self._link.send(self._rank(to), Mail(serial, to, self.worker if first else None), payload)

    def _rank(self, worker: int) -> int:
        return worker + 1 if self._link.route == "direct" else ROOT
