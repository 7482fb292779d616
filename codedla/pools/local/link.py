"""A link over stream sockets, for the local pool.

A frame is the length of its head, the head (a pickle of the message and the payload's sizes),
and then the payload's parts.
"""

import contextlib
import itertools
import pickle
import selectors
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from codedla.pools.wire.link import Delivery, Route
from codedla.pools.wire.messages import ROOT, Death, Repeat, Share, flatten, inflate
from codedla.pools.wire.payloads import Payload, allocate

_LENGTH = struct.Struct("<Q")
_MOST_BYTES = 2**30  # in one system call


class _Peer:
    def __init__(self, rank: int, stream: socket.socket, arrived: list[Delivery]) -> None:
        self.rank, self.stream = rank, stream
        self.outgoing: deque[memoryview] = deque()
        self._frames = self._read_frames(arrived)
        self._target = next(self._frames)

    def _read_frames(self, arrived: list[Delivery]) -> Generator[memoryview, None, None]:
        """Yield each buffer to be filled next."""
        while True:
            yield (length := memoryview(bytearray(_LENGTH.size)))
            yield (head := memoryview(bytearray(*_LENGTH.unpack(length))))
            message, sizes = pickle.loads(head)
            payload = allocate(sizes)
            yield from payload
            arrived.append((self.rank, inflate(message), payload))
            del payload

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while count := self.stream.recv_into(self._target[:_MOST_BYTES]):
                self._target = self._target[count:] or next(self._frames)
            raise ConnectionResetError

    def write(self) -> None:
        try:
            while self.outgoing:
                parts = [part[:_MOST_BYTES] for part in itertools.islice(self.outgoing, 16)]
                whole = [part.nbytes < _MOST_BYTES for part in parts] + [False]
                count = self.stream.sendmsg(parts[: whole.index(False) + 1])
                while count:
                    part = self.outgoing.popleft()
                    if count < part.nbytes:
                        self.outgoing.appendleft(part[count:])
                    count = max(0, count - part.nbytes)
        except BlockingIOError:
            pass
        except ConnectionError:  # reading reports it, after what the peer had sent
            self.outgoing.clear()


class SocketLink:
    """``obituary(rank)`` says why a peer's socket closed."""

    route: Route = "root"

    def __init__(self, streams: dict[int, socket.socket], obituary: Callable[[int], Death]) -> None:
        self.asleep = False
        self._obituary = obituary
        self.arrived: list[Delivery] = []
        self._peers = {rank: _Peer(rank, s, self.arrived) for rank, s in streams.items()}
        self._selector = selectors.DefaultSelector()
        for peer in self._peers.values():
            peer.stream.setblocking(False)
            self._selector.register(peer.stream, selectors.EVENT_READ, peer)

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        if peer := self._peers.get(rank):
            head = pickle.dumps((flatten(message), [part.nbytes for part in payload or []]))
            peer.outgoing.extend([memoryview(_LENGTH.pack(len(head)) + head), *(payload or [])])
            self._write(peer)

    def receive(self, timeout: float) -> list[Delivery]:
        self.poll(time.monotonic() + timeout, lambda: bool(self.arrived))
        arrived = list(self.arrived)
        self.arrived.clear()
        return arrived

    def poll(self, until: float, enough: Callable[[], bool]) -> None:
        """Move all transfers along, at least once."""
        while True:
            left = 0.0 if enough() else min(max(0.0, until - time.monotonic()), 3600)
            self.asleep = True
            events = self._selector.select(left)
            self.asleep = False
            for key, mask in events:
                if mask & selectors.EVENT_WRITE:
                    self._write(key.data)
                if mask & selectors.EVENT_READ:
                    self._read(key.data)
            if enough() or not left:
                return

    def own_core(self) -> None:
        """The kernel wakes it, so there is nothing to gain."""

    def exchange(
        self, ranks: list[int], order: memoryview, slots: list[memoryview]
    ) -> "_SocketExchange":
        return _SocketExchange(self, order, dict(zip(ranks, slots, strict=True)))

    def answer(self, share: memoryview, listen: bool) -> None:
        self.send(ROOT, Share(), [share] if share else [])

    def close(self) -> None:
        self._selector.close()
        for peer in self._peers.values():
            peer.stream.close()
        self._peers.clear()

    def _write(self, peer: _Peer) -> None:
        peer.write()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if peer.outgoing else 0)
        self._selector.modify(peer.stream, events, peer)

    def _read(self, peer: _Peer) -> None:
        try:
            peer.read()
        except ConnectionError:
            self._selector.unregister(peer.stream)
            peer.stream.close()
            del self._peers[peer.rank]
            self.arrived.append((peer.rank, self._obituary(peer.rank), []))


class _SocketExchange:
    """See `link.Exchange`. Shares arrive as other messages do, and are taken from among them."""

    def __init__(self, link: SocketLink, order: memoryview, slots: dict[int, memoryview]) -> None:
        self._link, self._order, self._slots = link, order, slots

    def ready(self) -> bool:
        return True

    def start(self) -> None:
        for rank in self._slots:
            self._link.send(rank, Repeat(), [self._order])

    def wait(self, until: float) -> bool:
        self._link.poll(until, lambda: self.arrived() == len(self._slots))
        if self.arrived() < len(self._slots):
            return False
        for rank, _, payload in filter(self._is_ours, self._link.arrived):
            if payload:
                self._slots[rank][:] = payload[0]
        return True

    def arrived(self) -> int:
        return sum(map(self._is_ours, self._link.arrived))

    def finish(self) -> None:
        self._link.arrived[:] = itertools.filterfalse(self._is_ours, self._link.arrived)

    def hand_over(self) -> None:
        """They are still among the link's arrivals."""

    def close(self) -> None:
        """It holds nothing but memory."""

    def _is_ours(self, delivery: Delivery) -> bool:
        return isinstance(delivery[1], Share) and delivery[0] in self._slots
