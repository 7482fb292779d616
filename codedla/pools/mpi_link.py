"""A link over an MPI communicator, with nonblocking calls on raw buffers only.

A message is a small *head*, and a *body* if its payload does not fit in that. The head is a
pickle of the message and the body's sizes. It is sent at once; the body follows in chunks.

Without single-copy transfers, MPICH passes a large message through a few shared cells that
belong to the sender. A frozen receiver would keep them all, and so block sends to everyone.
There, each chunk is small, and waits for a *credit* that says the one before has arrived.

No request is ever cancelled, and each keeps its buffer alive until it completes.
"""

import os
import pickle
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from codedla.pools import launcher
from codedla.pools.protocol import Death, Delivery, Payload, size

_HEAD, _BODY = 1, 2
_INLINE_BYTES = 3 * 1024  # with the rest of the head, below every MPI's eager limit
_CHUNK_BYTES = 2**30  # Open MPI refuses counts of 2**31
_CREDITED_CHUNK_BYTES = 62 * 1024  # four of MPICH's cells
_CREDIT = b"+"

# MPI moves only inside its calls, and a little in each, so a waiting rank polls in bursts. It
# yields between them at first, and later sleeps for a small part of the time it has waited.
_BURST = 8
_YIELD_SECONDS = 2e-4
_SLEEP_SHARE, _LONGEST_SLEEP, _IDLE_SECONDS, _IDLE_SLEEP = 1 / 8, 1e-3, 0.5, 4e-3
_SLOW_BYTES_A_SECOND = 2e8  # a body may still be moving until it could have at this rate
_FAILURE_CHECK_SECONDS = 0.05

_FAILED = (MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING)


def single_copy() -> bool:
    """Say whether large messages on one machine leave the sender's shared cells alone."""
    if MPI.get_vendor()[0] == "Open MPI":  # it limits what is in flight to each peer
        return True
    if MPI.get_vendor()[0] != "MPICH" or MPI.get_vendor()[1] < (4, 3):
        return False
    if os.environ.get("MPIR_CVAR_CH4_CMA_ENABLE", "1").lower() in ("0", "no", "false", "off"):
        return False
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return not scope.exists() or scope.read_text().strip() == "0"


def describe() -> dict[str, str]:
    vendor, version = MPI.get_vendor()
    return {
        "MPI library": f"{vendor} {'.'.join(map(str, version))}",
        "large messages on a host": "whole" if single_copy() else "in acknowledged chunks",
    }


class _Incoming:
    """A message whose head has been read."""

    def __init__(
        self, message: Any, payload: Payload, chunks: deque[memoryview], credit: bool
    ) -> None:
        self.message, self.payload, self.chunks, self.credit = message, payload, chunks, credit
        self.request: MPI.Request | None = None


class _Peer:
    def __init__(self) -> None:
        self.heads: deque[tuple[MPI.Request, bytearray]] = deque()
        self.incoming: deque[_Incoming] = deque()
        self.sends: deque[MPI.Request] = deque()
        self.chunks: deque[tuple[memoryview, bool]] = deque()  # and whether a credit answers it
        self.awaits_credit = False


class MpiLink:
    def __init__(self, comm: MPI.Comm) -> None:
        self.asleep = False
        self.comm = comm
        self.credited: set[int] = set()  # the ranks whose bodies wait for credits
        self.dead: set[int] = set()
        self._peers: dict[int, _Peer] = {}  # only those with something in progress
        self._lost: list[_Peer] = []  # the dead's requests may never complete
        self._arrived: list[Delivery] = []
        self._status = MPI.Status()
        self._active = time.monotonic()  # when something last moved, or should have stopped
        self._failure_check = 0.0 if launcher.fault_tolerant() else float("inf")

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        if rank in self.dead:
            return
        payload = payload or []
        inline = [bytes(payload[0])] if payload and payload[0].nbytes <= _INLINE_BYTES else []
        body = payload[len(inline) :]
        credit = rank in self.credited
        head = pickle.dumps((message, urgent, inline, [part.nbytes for part in body], credit))
        peer = self._peer(rank)
        peer.chunks.extend((chunk, credit) for chunk in _chunks(body, credit))
        self._expect(size(body))
        try:
            peer.sends.append(self.comm.Isend(head, rank, _HEAD))
            self._push(rank, peer)
        except MPI.Exception as error:
            self._bury(rank, error)

    def receive(self, timeout: float) -> list[Delivery]:
        end = time.monotonic() + timeout
        while True:
            for _ in range(_BURST if timeout else 2):
                self._poll()
                if self._arrived:
                    arrived, self._arrived = self._arrived, []
                    return arrived
            now = time.monotonic()
            if now >= self._failure_check:
                self._check_failures()
            elif now >= end:
                return []
            else:
                self._pause(now - self._active, end - now)

    def busy(self) -> bool:
        """Say whether any transfer is unfinished."""
        return bool(self._peers)

    def _pause(self, quiet: float, most: float) -> None:
        self.asleep = True
        if quiet < _YIELD_SECONDS:
            os.sched_yield()
        else:
            longest = _LONGEST_SLEEP if quiet < _IDLE_SECONDS else _IDLE_SLEEP
            time.sleep(min(quiet * _SLEEP_SHARE, longest, most))
        self.asleep = False

    def _peer(self, rank: int) -> _Peer:
        return self._peers.get(rank) or self._peers.setdefault(rank, _Peer())

    def _expect(self, nbytes: int) -> None:
        self._active = max(self._active, time.monotonic() + nbytes / _SLOW_BYTES_A_SECOND)

    def _poll(self) -> None:
        try:
            while (found := self.comm.Improbe(MPI.ANY_SOURCE, _HEAD, self._status)) is not None:
                head = bytearray(self._status.Get_count())
                self._peer(self._status.source).heads.append((found.Irecv(head), head))
        except MPI.Exception as error:
            if error.Get_error_class() not in _FAILED:
                raise
            self._check_failures()
        if not self._peers:
            return
        for rank, peer in list(self._peers.items()):
            try:
                self._read_heads(rank, peer)
                self._read_bodies(rank, peer)
                self._push(rank, peer)
            except MPI.Exception as error:
                self._bury(rank, error)
            if not (peer.heads or peer.incoming or peer.sends or peer.awaits_credit):
                self._peers.pop(rank, None)
        if not self._peers:
            self._active = time.monotonic()

    def _read_heads(self, rank: int, peer: _Peer) -> None:
        while peer.heads and peer.heads[0][0].Test():
            head = peer.heads.popleft()[1]
            self._expect(0)
            if head == _CREDIT:
                peer.awaits_credit = False
                self._expect(_CREDITED_CHUNK_BYTES)
                continue
            message, urgent, inline, sizes, credit = pickle.loads(head)
            body = [np.empty(nbytes, np.uint8).data for nbytes in sizes]
            payload = [memoryview(part) for part in inline] + body
            if rank in self.dead:
                continue
            if urgent:
                self._arrived.append((rank, message, payload))
            else:
                peer.incoming.append(
                    _Incoming(message, payload, deque(_chunks(body, credit)), credit)
                )

    def _read_bodies(self, rank: int, peer: _Peer) -> None:
        while peer.incoming:
            first = peer.incoming[0]
            while first.chunks:
                if first.request is None:
                    first.request = self.comm.Irecv(first.chunks[0], rank, _BODY)
                    self._expect(first.chunks[0].nbytes)
                if not first.request.Test():
                    return
                first.request = None
                first.chunks.popleft()
                if first.credit:
                    peer.sends.append(self.comm.Isend(_CREDIT, rank, _HEAD))
            peer.incoming.popleft()
            self._arrived.append((rank, first.message, first.payload))

    def _push(self, rank: int, peer: _Peer) -> None:
        while peer.chunks and not peer.awaits_credit:
            chunk, peer.awaits_credit = peer.chunks.popleft()
            peer.sends.append(self.comm.Isend(chunk, rank, _BODY))
        while peer.sends and peer.sends[0].Test():
            peer.sends.popleft()

    def _check_failures(self) -> None:
        self._failure_check = time.monotonic() + _FAILURE_CHECK_SECONDS
        self.comm.Ack_failed()
        failed, everyone = self.comm.Get_failed(), self.comm.Get_group()
        ranks = failed.Translate_ranks(None, everyone) if failed.size else []
        failed.free()
        everyone.free()
        for rank in ranks:
            self._bury(rank)

    def _bury(self, rank: int, error: MPI.Exception | None = None) -> None:
        if error is not None and error.Get_error_class() not in _FAILED:
            raise error
        if rank in self._peers:
            self._lost.append(self._peers.pop(rank))
        if rank not in self.dead:
            self.dead.add(rank)
            self._arrived.append((rank, Death("MPI reports that its process failed"), []))


def _chunks(body: Payload, credit: bool) -> Iterator[memoryview]:
    step = _CREDITED_CHUNK_BYTES if credit else _CHUNK_BYTES
    for part in body:
        for start in range(0, part.nbytes, step):
            yield part[start : start + step]
