"""One stateless call: it builds a block from the stored updates, and computes some of its pieces.

It only reads the storage, so a platform may repeat it.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from codedla.pools.surroundings import Borrowed, Changes
from codedla.pools.wire import payloads
from codedla.pools.wire.payloads import Payload
from codedla.pools.work import Step
from codedla.pools.worker.loop import failure


class Call(NamedTuple):
    serial: int
    bucket: str
    updates: list[str]  # the keys of objects, in order; none if the request is itself a block
    request: str
    wanted: list[int] | None  # the redundant pieces; or else it does its own
    path: list[str]  # where modules are, if it runs on the root's machine
    set_up: Changes | None  # likewise: how the root's surroundings were when the block was stored
    repeated: bool = False


class Failed(Exception):
    """Carries a Failure in the call's status, so that it is seen without a download."""


def joined(payload: Payload) -> bytes:
    sizes = np.array([len(payload), *(part.nbytes for part in payload)], "<i8")
    return b"".join([sizes.tobytes(), *payload])


def split(body: bytes) -> Payload:
    sizes = np.frombuffer(body, "<i8", int.from_bytes(body[:8], "little"), 8).tolist()
    payload = payloads.allocate(sizes)
    start = 8 * (1 + len(sizes))
    for part in payload:
        part[:] = memoryview(body)[start : start + len(part)]
        start += len(part)
    return payload


def _build(updates: list[bytes], set_up: Changes | None) -> Any:
    surroundings = Borrowed()
    try:
        if set_up is not None:
            surroundings.take(set_up)
        block = None
        while updates:
            block = payloads.unpack(split(updates.pop(0)))(block)
        return block
    finally:
        surroundings.give_back()


def run(call: Call, storage: Any) -> Any:
    """Return the pieces and their values' payload, or raise `Failed`. Lithops passes ``storage``.

    An error of the storage is left to Lithops, and so becomes an erasure.
    """
    sys.path += [folder for folder in call.path if folder not in sys.path]
    bodies = [storage.get_object(call.bucket, key) for key in (call.request, *call.updates)]
    try:
        with np.errstate(all="ignore"):
            request = payloads.unpack(split(bodies.pop(0)))
            block = _build(bodies, call.set_up)
            block = request if block is None else block
            work = block.own(request) if call.wanted is None else block.extra(request, call.wanted)
            done = {step.piece: step.value for step in work if isinstance(step, Step)}
            return list(done), joined(payloads.pack(list(done.values())))
    except BaseException as error:
        report = failure(call.serial, error)
    raise Failed(report)  # out here it has no context, which might not pickle
