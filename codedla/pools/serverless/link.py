"""A link whose workers are calls through Lithops. It plays their part of the protocol itself.

A worker is only a name for a log of updates in the storage. Each Task or More becomes a call.
Calls cannot be cancelled, so at End the worker is free at once, and its call runs on unheeded.
"""

import contextlib
import secrets
import sys
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from codedla._errors import CodedlaError
from codedla.pools.hosts import Place
from codedla.pools.serverless.call import Call, Failed, joined, run, split
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.link import Delivery, Route
from codedla.pools.wire.messages import (
    Bye,
    End,
    Erased,
    Hello,
    More,
    Reply,
    Stage,
    Stop,
    Store,
    Task,
)
from codedla.pools.wire.payloads import Payload

_POLL_SECONDS = 0.02
_UPLOADS = 16
_JOBS = "lithops.jobs"
_RUNTIMES = "lithops.runtimes"


class ServerlessLink:
    route: Route = None

    def __init__(self, executor: Any) -> None:
        self.asleep = False
        self._executor = executor
        self._storage = executor.storage
        self._bucket = self._storage.bucket
        self._prefix = f"codedla/{secrets.token_hex(8)}"
        self._local = executor.backend == "localhost"
        self._runtimes = set(self._storage.list_keys(self._bucket, _RUNTIMES))
        self._threads = ThreadPoolExecutor(_UPLOADS)
        self._uploads: list[Future[None]] = []
        self._logs: dict[int, dict[int, list[str]]] = defaultdict(dict)  # by rank, then block
        self._requests: dict[int, tuple[Payload, str]] = {}  # of this round, by the payload's id
        self.surroundings = Surroundings.now  # gives those of the orders now being sent
        self._set_ups: dict[int | None, Surroundings] = {}  # by block, on the root's machine
        self._serial = -1  # of this round
        self._current: dict[int, Call] = {}  # by rank, until its End
        self._unsent: list[tuple[int, Call]] = []
        self._pending: list[tuple[int, Call, Any]] = []  # with the future
        self._garbage: list[str] = []
        self._arrived: list[Delivery] = []

    def launch(self, workers: range) -> None:
        for worker in workers:
            name = f"call-{worker}"
            place = Place(name, name, frozenset([0]), 1, 1, sys.maxsize)
            self._arrived.append((worker + 1, Hello(place), []))

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        if isinstance(message, Store | Task):
            self._current.pop(rank, None)
            for key in message.drops:
                self._garbage += self._logs[rank].pop(key, [])
                self._set_ups.pop(key, None)
        if isinstance(message, Store):
            if message.key is not None:
                name = self._put(f"{message.serial}-{rank}", payload or [])
                self._logs[rank].setdefault(message.key, []).append(name)
                if self._local:
                    self._set_ups[message.key] = self.surroundings()
            self._acknowledge(rank, message.serial, Stage.DONE)
        elif isinstance(message, Task):
            updates = [] if message.key is None else self._logs[rank][message.key]
            request = self._request(message.serial, rank, payload or [])
            path = sys.path if self._local else []
            then = self._set_ups.get(message.key)
            set_up = None if then is None else then.since(Surroundings.now())
            call = Call(message.serial, self._bucket, updates, request, None, path, set_up)
            self._call(rank, call)
        elif isinstance(message, More):
            self._call(rank, self._current[rank]._replace(wanted=message.wanted, repeated=False))
        elif isinstance(message, End):
            self._current.pop(rank, None)
            self._acknowledge(rank, message.serial, Stage.OWN)
        elif isinstance(message, Stop):
            self._arrived.append((rank, Bye(), []))

    def receive(self, timeout: float) -> list[Delivery]:
        end = time.monotonic() + timeout
        try:
            self._flush()
            self._collect()
            while not self._arrived and (left := end - time.monotonic()) > 0:
                self.asleep = True
                time.sleep(min(_POLL_SECONDS, left))
                self.asleep = False
                self._flush()
                self._collect()
        except Exception as error:
            raise CodedlaError(f"Lithops or its storage failed: {error}") from error
        arrived = self._arrived
        self._arrived = []
        return arrived

    def close(self) -> None:
        """End the calls where the backend can, and delete all objects, Lithops' too."""
        self._threads.shutdown(cancel_futures=True)
        with contextlib.ExitStack() as always:
            always.callback(self._delete_all)
            self._executor.__exit__(None, None, None)

    def _delete_all(self) -> None:
        owner = f"{_JOBS}/{self._executor.executor_id}"
        for prefix in (f"{self._prefix}/", f"{owner}/", f"{owner}-"):
            self._delete(self._storage.list_keys(self._bucket, prefix))
        if self._local:  # elsewhere that records a deployed runtime, which outlives the pool
            self._delete([*set(self._storage.list_keys(self._bucket, _RUNTIMES)) - self._runtimes])

    def _delete(self, keys: list[str]) -> None:
        if keys:
            self._storage.delete_objects(self._bucket, keys)

    def _put(self, name: str, payload: Payload) -> str:
        key = f"{self._prefix}/{name}"
        body = joined(payload)
        self._uploads.append(
            self._threads.submit(self._storage.put_object, self._bucket, key, body)
        )
        return key

    def _request(self, serial: int, rank: int, payload: Payload) -> str:
        """Store a request once, however many workers get it."""
        if serial != self._serial:
            self._garbage += [key for _, key in self._requests.values()]
            self._serial = serial
            self._requests = {}
        if id(payload) not in self._requests:
            self._requests[id(payload)] = payload, self._put(f"{serial}-{rank}", payload)
        return self._requests[id(payload)][1]

    def _call(self, rank: int, call: Call) -> None:
        self._current[rank] = call
        self._unsent.append((rank, call))

    def _acknowledge(self, rank: int, serial: int, stage: Stage) -> None:
        self._arrived.append((rank, Reply(serial, stage, [], 0, 0.0), []))

    def _flush(self) -> None:
        while self._uploads:
            self._uploads.pop().result()
        calls = [(rank, call) for rank, call in self._unsent if self._current.get(rank) is call]
        self._unsent = []
        if calls:
            arguments = [{"call": call} for _, call in calls]
            futures = self._executor.map(run, arguments, chunksize=1, include_modules=None)
            self._pending += [(*each, future) for each, future in zip(calls, futures, strict=True)]
            self._executor.futures.clear()  # or it would keep every result
        garbage = self._garbage
        self._garbage = []
        self._delete(garbage)

    def _collect(self) -> None:
        pending = self._pending
        self._pending = []
        finished = []
        for rank, call, future in pending:
            if future.ready or future.success or future.done:
                self._finish(rank, call, future)
                finished.append(future)
            elif self._vanished(future):
                self._repeat(rank, call)
                finished.append(future)
            else:
                self._pending.append((rank, call, future))
        if finished:  # or the monitor would keep their results, and list their jobs in each poll
            self._executor.job_monitor.remove(finished)

    def _vanished(self, future: Any) -> bool:
        """Say whether a local call has ended without a status, which Lithops would never notice.

        That happens when another program starts Lithops, and replaces the copy that calls import.
        """
        if not self._local or self._executor.config["localhost"].get("version") == 1:
            return False
        if not self._executor.compute_handler.env.jobs[future.job_key].done:
            return False
        status = self._executor.internal_storage.get_call_status
        return status(future.executor_id, future.job_id, future.call_id) is None

    def _repeat(self, rank: int, call: Call) -> None:
        if self._current.get(rank) is not call:
            return
        if call.repeated:
            self._arrived.append((rank, Erased(call.serial, "its process ended silently"), []))
        else:
            self._call(rank, call._replace(repeated=True))

    def _finish(self, rank: int, call: Call, future: Any) -> None:
        future.status(False, self._executor.internal_storage)
        raised = getattr(future, "_exception", None)
        error = raised[1] if isinstance(raised, tuple) else None
        if isinstance(error, Failed):
            self._arrived.append((rank, error.args[0], []))
            return
        if self._current.get(rank) is not call:  # its result is not worth the download
            return
        result = future.result(False, self._executor.internal_storage)
        if future.error or result is None:  # its `success` is true even then
            text = "no result" if error is None else f"{type(error).__name__}: {error}"
            self._arrived.append((rank, Erased(call.serial, text), []))
        else:
            stage = Stage.HELD if call.wanted is None else Stage.DONE
            reply = Reply(call.serial, stage, result[0], 0, 1.0)
            self._arrived.append((rank, reply, split(result[1])))
