"""A link over an MPI communicator, with nonblocking calls on raw buffers only.

A message is a small *head*, and a *body* if its payload does not fit in that. The head is a
pickle of the message and the body's sizes. It is sent at once; the body follows in chunks.

Without single-copy transfers, MPICH passes a large message through a few shared cells that
belong to the sender. A frozen receiver would keep them all, and so block sends to everyone.
There, each chunk is small, and waits for a *credit* that says the one before has arrived.

A planned round's order is a head by itself, and each share is one message with a tag of its own.

No request is ever cancelled, and each keeps its buffer alive until it completes.
"""

import math
import os
import pickle
import sys
import time
from collections import defaultdict, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpi4py import MPI

from codedla.pools.mpi import launcher
from codedla.pools.mpi.backoff import OWN_CORE_SECONDS, Backoff
from codedla.pools.mpi.collectives import MpiCollectives
from codedla.pools.mpi.exchange import BODY, HEAD, SHARE, MpiExchange
from codedla.pools.wire.channels import MOST_ORDER_BYTES, ORDER_MARK
from codedla.pools.wire.link import Delivery, Route
from codedla.pools.wire.messages import ROOT, Death, Repeat, Share, flatten, inflate
from codedla.pools.wire.payloads import Payload, allocate, size

_INLINE_BYTES = 48 * 1024
_CHUNK_BYTES = 2**30  # Open MPI refuses counts of 2**31
_CREDITED_CHUNK_BYTES = 62 * 1024  # a few of MPICH's cells
_CREDIT = b"+"
_MARK = ORDER_MARK[0]

_BURST = 8  # MPI moves only a little in each call
_SWEEP = 64  # of the peers that sent nothing new, so many are looked at in one go
# A rank stays awake for as long as a body would take at these rates. One that the receiver
# copies by itself needs little help.
_BYTES_A_SECOND, _SINGLE_COPY_BYTES_A_SECOND = 2e8, 2e10
_FAILURE_CHECK_SECONDS = 0.05

# A library without fault tolerance gives these names the number of ERR_UNKNOWN.
_FAILED = {MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING} - {MPI.ERR_UNKNOWN}


def single_copy() -> bool:
    """Say whether large messages on one machine are known to leave the sender's cells alone."""
    vendor, version = MPI.get_vendor()
    if vendor == "Open MPI":  # it limits what is in flight to each peer
        return True
    # MPICH has cross-memory attach (CMA) on by default from version 5, in its ch4 device on Linux.
    build = MPI.Get_library_version()
    if vendor != "MPICH" or version < (5,) or sys.platform != "linux" or "ch4" not in build:
        return False
    settings = {f"{name}={value}" for name, value in os.environ.items() if "_CMA_" in name}
    if settings - {"MPIR_CVAR_CH4_CMA_ENABLE=1"} or "-cma" in build or "shmmods" in build:
        return False
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return not scope.exists() or scope.read_text().strip() == "0"


def describe() -> dict[str, str]:
    vendor, version = MPI.get_vendor()
    return {
        "MPI library": f"{vendor} {'.'.join(map(str, version))}",
        "large messages on a host": "whole" if single_copy() else "in acknowledged chunks",
    }


@dataclass
class _Incoming:
    """A message whose head has been read."""

    message: Any
    payload: Payload
    chunks: deque[memoryview]
    credit: bool
    request: MPI.Request | None = None


class _Peer:
    def __init__(self) -> None:
        self.heads: deque[tuple[MPI.Request, bytearray | memoryview]] = deque()
        self.incoming: deque[_Incoming] = deque()
        self.sends: deque[MPI.Request] = deque()
        self.chunks: deque[tuple[memoryview, bool]] = deque()  # and whether a credit answers it
        self.awaits_credit = False
        self.retired: list[MPI.Prequest] = []  # to be freed once nothing is in progress

    def busy(self) -> bool:
        return bool(self.heads or self.incoming or self.sends or self.awaits_credit)


class MpiLink:
    route: Route = "direct"

    def __init__(self, comm: MPI.Comm) -> None:
        self.asleep = False
        self.comm = comm
        self.credited: Container[int] = ()  # the ranks whose bodies wait for credits
        self.dead: set[int] = set()
        self._peers: dict[int, _Peer] = {}  # only those with something in progress
        self._known: dict[int, _Peer] = defaultdict(_Peer)  # the dead's keep their buffers
        self._fresh: set[int] = set()  # peers with a new head
        self._unswept: list[int] = []
        self._arrived: list[Delivery] = []
        alone = single_copy() and MPI.get_vendor()[0] == "MPICH"
        self._rate = _SINGLE_COPY_BYTES_A_SECOND if alone else _BYTES_A_SECOND
        self._status = MPI.Status()
        self._backoff = Backoff()
        (self._standby,) = allocate([MOST_ORDER_BYTES])  # no pickled head is nearly so long
        self._failure_check = 0.0 if launcher.fault_tolerant() else math.inf

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        if rank in self.dead:
            return
        payload = payload or []
        inline = [bytes(payload[0])] if payload and payload[0].nbytes <= _INLINE_BYTES else []
        body = payload[len(inline) :]
        credit = rank in self.credited
        head = pickle.dumps(
            (flatten(message), urgent, inline, [part.nbytes for part in body], credit)
        )
        peer = self._peer(rank)
        self._backoff.spoke = time.monotonic()
        if body:
            peer.chunks.extend((chunk, credit) for chunk in _chunks(body, credit))
            self._expect(size(body))
        try:
            peer.sends.append(self.comm.Isend(head, rank, HEAD))
            self._push(rank, peer)
        except MPI.Exception as error:
            self.note_death(rank, error)
        self._tidy(rank, peer)

    def own_core(self) -> None:
        self._backoff.awake_seconds = OWN_CORE_SECONDS

    def exchange(
        self, ranks: list[int], order: memoryview, slots: list[memoryview]
    ) -> MpiExchange | None:
        if len(order) > _CREDITED_CHUNK_BYTES and any(rank in self.credited for rank in ranks):
            return None
        return MpiExchange(self, self._backoff, ranks, order, slots)

    def collectives(self, allowed: bool) -> MpiCollectives:
        """None may be used under ULFM, where a death would break one."""
        most = _CREDITED_CHUNK_BYTES if self.credited else math.inf
        usable = allowed and not launcher.fault_tolerant()
        return MpiCollectives(self.comm, self._backoff, most if usable else 0)

    def answer(self, share: memoryview, listen: bool) -> memoryview | None:
        try:
            send = self.comm.Isend(share, ROOT, SHARE)
            if listen and not (self._peers or self._arrived):
                # Nothing is quicker than a receive that is already posted. Stop will match it at
                # the latest, so it needs no cancelling.
                head = self.comm.Irecv(self._standby, ROOT, HEAD)
                if self._backoff.watch(head.Test) and self._standby[0] == _MARK and send.Test():
                    return self._standby
                self._peer(ROOT).heads.append((head, self._standby))
            self._peer(ROOT).sends.append(send)
            self._expect(len(share))
        except MPI.Exception as error:
            self.note_death(ROOT, error)
        return None

    def adopt(self, rank: int, send: MPI.Request, receive: MPI.Request, slot: memoryview) -> None:
        """Take over an exchange's requests. The share is delivered before the rank's next head."""
        if rank not in self.dead:
            peer = self._peer(rank)
            peer.sends.append(send)
            peer.incoming.append(_Incoming(Share(), [slot], deque([slot]), False, receive))

    def retire(self, rank: int, requests: list[MPI.Prequest]) -> None:
        peer = self._known[rank]
        peer.retired += requests
        self._tidy(rank, peer)

    def receive(self, timeout: float) -> list[Delivery]:
        end = time.monotonic() + timeout
        while True:
            self._probe(_BURST if timeout else 2)
            if self._peers or self._unswept:
                self._advance()
            if self._arrived:
                arrived, self._arrived = self._arrived, []
                self._backoff.spoke = time.monotonic()
                return arrived
            if self._unswept:
                continue
            now = time.monotonic()
            if now >= self._failure_check:
                self._check_failures()
            elif now >= end:
                return []
            else:
                self.asleep = True
                self._backoff.pause(now, end)
                self.asleep = False

    def busy(self) -> bool:
        """Say whether any transfer is unfinished."""
        return bool(self._peers)

    def moving(self) -> bool:
        """Say whether a long message may be on its way, and need this rank's help."""
        return time.monotonic() < self._backoff.moving

    def _peer(self, rank: int) -> _Peer:
        return self._peers.setdefault(rank, self._known[rank])

    def _expect(self, nbytes: int) -> None:
        self._backoff.moving = max(self._backoff.moving, time.monotonic() + nbytes / self._rate)

    def _probe(self, tries: int) -> None:
        probe, status = self.comm.Improbe, self._status
        try:
            while tries:
                if (found := probe(MPI.ANY_SOURCE, HEAD, status)) is None:
                    tries -= 1
                else:
                    head, tries = bytearray(status.Get_count()), 1
                    self._peer(status.source).heads.append((found.Irecv(head), head))
                    self._fresh.add(status.source)
        except MPI.Exception as error:
            if error.Get_error_class() not in _FAILED:
                raise
            self._check_failures()

    def _advance(self) -> None:
        unswept = self._unswept or list(self._peers)
        ranks, self._fresh = self._fresh.union(unswept[-_SWEEP:]), set()
        del unswept[-_SWEEP:]
        self._unswept = unswept
        for rank in ranks:
            if (peer := self._peers.get(rank)) is None:
                continue
            try:
                if peer.heads:
                    self._read_heads(rank, peer)
                if peer.incoming:
                    self._read_bodies(rank, peer)
                self._push(rank, peer)
            except MPI.Exception as error:
                self.note_death(rank, error)
            self._tidy(rank, peer)
        if not self._peers:
            self._backoff.moving = 0.0

    def _tidy(self, rank: int, peer: _Peer) -> None:
        if not peer.busy() and rank not in self.dead:
            self._peers.pop(rank, None)
            while peer.retired:
                peer.retired.pop().Free()

    def _read_heads(self, rank: int, peer: _Peer) -> None:
        while peer.heads and peer.heads[0][0].Test():
            head = peer.heads.popleft()[1]
            if head[0] == _CREDIT[0]:
                peer.awaits_credit = False
                self._expect(_CREDITED_CHUNK_BYTES)
                continue
            if head[0] == _MARK:
                order = _Incoming(Repeat(), [memoryview(head)], deque(), False)
                peer.incoming.append(order)  # a parcel's body may be unread
                continue
            flat, urgent, inline, sizes, credit = pickle.loads(head)
            message = inflate(flat)
            body = allocate(sizes) if sizes else []
            payload = [memoryview(part) for part in inline] + body
            if rank in self.dead:
                continue
            if urgent or not (body or peer.incoming):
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
                    first.request = self.comm.Irecv(first.chunks[0], rank, BODY)
                    self._expect(first.chunks[0].nbytes)
                if not first.request.Test():
                    return
                first.request = None
                first.chunks.popleft()
                if first.credit:
                    peer.sends.append(self.comm.Isend(_CREDIT, rank, HEAD))
            peer.incoming.popleft()
            self._arrived.append((rank, first.message, first.payload))

    def _push(self, rank: int, peer: _Peer) -> None:
        while peer.chunks and not peer.awaits_credit:
            chunk, peer.awaits_credit = peer.chunks.popleft()
            peer.sends.append(self.comm.Isend(chunk, rank, BODY))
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
            self.note_death(rank)

    def note_death(self, rank: int, error: MPI.Exception | None = None) -> None:
        if error is not None and error.Get_error_class() not in _FAILED:
            raise error
        self._peers.pop(rank, None)
        if rank not in self.dead:
            self.dead.add(rank)
            self._arrived.append((rank, Death("MPI reports that its process failed"), []))


def _chunks(body: Payload, credit: bool) -> Iterator[memoryview]:
    step = _CREDITED_CHUNK_BYTES if credit else _CHUNK_BYTES
    for part in body:
        for start in range(0, part.nbytes, step):
            yield part[start : start + step]
