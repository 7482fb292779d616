"""A worker's side of a job. Any round may be cut short, so the block keeps what it has done."""

import io
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.mapreduce import Packets
from codedla.drivers.mapreduce import calls
from codedla.pools.wire.payloads import Sealed, unseal
from codedla.pools.work import Collect, Post, Step, Work

BEAT_SECONDS = 0.1  # a worker that waits for letters reports so often
NO_PARTITION = -1


class Need(NamedTuple):
    """The chunks of one batch that one worker is to get."""

    receiver: int
    batch: int
    partitions: list[int]
    sizes: list[int]


class Group(NamedTuple):
    packets: Packets
    needs: list[Need]


class Mapped(NamedTuple):
    """What the root learns of a copy of a batch."""

    digest: int
    sizes: Array  # by partition


class Delivery(NamedTuple):
    """One worker's part in a shuffle."""

    epoch: int  # what it has from other epochs came from copies that are no longer in use
    sends: list[Need]  # those to itself too
    letters: int  # to expect
    coded: list[tuple[Group, dict[int, Array]]]  # with the packets, by sender


class JobBlock:
    """A request is one of its methods, and the arguments."""

    def __init__(
        self,
        worker: int,
        addresses: list[int],
        functions: Sealed,
        batches: dict[int, dict[int, Sealed]],
        partitions: int,
        part_cost: float,
    ) -> None:
        self.worker, self._addresses = worker, addresses
        self._sealed_functions = functions
        self._unmapped = batches  # their parts, by number
        self._partitions, self._part_cost = partitions, part_cost
        self._streams: dict[int, list[io.BytesIO]] = {}  # of a batch that is half mapped
        self._chunks: dict[int, list[bytes]] = {}  # by batch, then partition
        self._mapped: dict[int, Mapped] = {}
        self._epoch = 0
        self._gathered: dict[int, dict[int, Any]] = defaultdict(dict)  # by partition, then batch
        self._reducing: dict[int, tuple[Iterator[None], list[Sealed]]] = {}

    def __call__(self, before: object) -> "JobBlock":
        """As an update, it is its own block."""
        self._functions: calls.Functions = unseal(self._sealed_functions)
        return self

    def own(self, request: tuple[Any, ...]) -> Work:
        method, *arguments = request
        return method(self, *arguments)

    def extra(self, request: Any, wanted: list[int]) -> Work:
        return iter(())

    def map(self) -> Work:
        for batch, parts in list(self._unmapped.items()):
            if batch not in self._streams:
                self._streams[batch] = [io.BytesIO() for _ in range(self._partitions)]
            for number in list(parts):
                part = unseal(parts[number])
                calls.map_part(self._functions, number, part, self._streams[batch])
                del parts[number]
                yield self._part_cost
            self._chunks[batch] = [stream.getvalue() for stream in self._streams.pop(batch)]
            self._mapped[batch] = _describe(self._chunks[batch])
            del self._unmapped[batch]
        yield Step(0, self._mapped, 0.0, True)

    def encode(self, groups: list[Group]) -> Work:
        packets = []
        for group in groups:
            packets.append(group.packets.encode(self.worker, self._values(group)))
            yield None
        yield Step(0, packets, 0.0, True)

    def deliver(self, delivery: Delivery) -> Work:
        if delivery.epoch != self._epoch:
            self._epoch = delivery.epoch
            self._gathered.clear()
            self._reducing.clear()
        letters: dict[int, list[Any]] = defaultdict(list)
        for need in delivery.sends:
            chunks = self._chunks[need.batch]
            letters[need.receiver] += [(p, need.batch, chunks[p]) for p in need.partitions]
        self._file(letters.pop(self.worker, []))
        yield from self.post({to: _uncopied(letter) for to, letter in letters.items()})
        for group, packets in delivery.coded:
            self._decode(group, packets)
            yield Step(0, [], 0.0, False)
        yield from self.linger(delivery.letters, self._file)

    def post(self, letters: dict[int, Any]) -> Work:
        """Each worker starts with the next one, so that they do not all write to the same."""
        for to in sorted(letters, key=lambda to: (to - self.worker) % len(self._addresses)):
            yield Post(self._addresses[to], (self.worker, letters[to]))

    def linger(self, letters: int, take: Callable[[Any], object]) -> Work:
        """Report whose letters have come, until the round ends. Silence then means frozen."""
        senders = [self.worker]
        while True:
            yield Step(0, senders, 0.0, False)
            arrived: list[tuple[int, Any]] = []
            yield Collect(max(letters, 1), arrived, BEAT_SECONDS)
            for _, letter in arrived:
                take(letter)
            senders = [sender for sender, _ in arrived]
            letters -= len(arrived)

    def reduce(self, partitions: list[int]) -> Work:
        if not partitions:
            yield Step(NO_PARTITION, None, 0.0, True)
        for partition in partitions:
            if partition not in self._reducing:
                into: list[Sealed] = []
                chunks = self._gathered.pop(partition).values()
                steps = calls.reduce_partition(self._functions, chunks, into)
                self._reducing[partition] = steps, into
            steps, into = self._reducing[partition]
            for _ in steps:  # `yield from` would close it, if this were cut short
                yield None
            yield Step(partition, into[0], 0.0, partition == partitions[-1])
            yield Collect(0, [])  # which sends that, since the next call may be long

    def _file(self, letter: list[tuple[int, int, Any]]) -> None:
        for partition, batch, chunk in letter:
            self._gathered[partition][batch] = chunk

    def _values(self, group: Group) -> dict[int, Array]:
        """Return the bytes that the group's other members lack."""
        values = {}
        for need in group.needs:
            if need.receiver != self.worker:
                joined = b"".join(self._chunks[need.batch][p] for p in need.partitions)
                values[need.receiver] = np.frombuffer(joined, np.uint8)
        return values

    def _decode(self, group: Group, packets: dict[int, Array]) -> None:
        (need,) = (need for need in group.needs if need.receiver == self.worker)
        value = group.packets.decode(self.worker, packets, self._values(group))
        chunks = np.split(value, np.cumsum(need.sizes[:-1], dtype=int))
        for partition, chunk in zip(need.partitions, chunks, strict=True):
            self._gathered[partition][need.batch] = chunk.data


def _describe(chunks: list[bytes]) -> Mapped:
    sizes = np.array([len(chunk) for chunk in chunks])
    digest = zlib.crc32(sizes.tobytes())
    for chunk in chunks:
        digest = zlib.crc32(chunk, digest)
    return Mapped(digest, sizes)


def _uncopied(letter: list[tuple[int, int, bytes]]) -> list[tuple[int, int, Any]]:
    return [(partition, batch, pickle.PickleBuffer(chunk)) for partition, batch, chunk in letter]
