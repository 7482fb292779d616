"""The root's end of the protocol: who has acknowledged what, who failed, and who is dead."""

import contextlib
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import ArrayLike

from codedla._errors import CodedlaError, RoundTimeout, WorkerError
from codedla.pools import hosts
from codedla.pools.hosts import Place
from codedla.pools.report import Tally, WorkerTally
from codedla.pools.root.recorder import Recorder
from codedla.pools.settings import Settings, paces
from codedla.pools.wire.messages import (
    Bye,
    Death,
    Erased,
    Failure,
    Hello,
    Link,
    Mail,
    Receipt,
    Reply,
    Stop,
    Store,
    Update,
    Welcome,
)
from codedla.pools.wire.payloads import Payload, pack, size

log = logging.getLogger("codedla")

WARN_SECONDS = 10.0
# A time-out that suits a round may be less than a worker needs to import SciPy, or to start.
LEAST_SETUP_TIMEOUT = 5.0
LEAST_START_TIMEOUT = 60.0
_NAMED = 12


class RemoteTraceback(Exception):
    """Shows a worker's traceback as the cause of a WorkerError."""


class Patience:
    """Warns of a long wait at doubling intervals, and ends it after the time-out."""

    def __init__(self, what: str, timeout: float, warn_after: float) -> None:
        self._what, self._timeout, self._warn_after = what, timeout, warn_after
        self._start = time.monotonic()

    def left(self, awaited: Callable[[], list[int]], names: Callable[[list[int]], str]) -> float:
        """Return how long to wait before asking again."""
        waited = time.monotonic() - self._start
        if waited >= self._timeout:
            raise self.error(awaited(), names)
        if waited >= self._warn_after:
            log.warning("%s has waited %.0f s for %s", self._what, waited, names(awaited()))
            self._warn_after = 2 * waited
        return min(self._timeout, self._warn_after) - waited

    def error(self, workers: list[int], names: Callable[[list[int]], str]) -> RoundTimeout:
        text = f"{self._what} timed out after {self._timeout:g} s, waiting for {names(workers)}"
        return RoundTimeout(text, workers)


class Root:
    """Talks to the ``launched`` workers, of which the ``members`` are in use."""

    def __init__(self, link: Link, launched: int, settings: Settings) -> None:
        self.settings, self.route, self.launched = settings, link.route, 0
        self.members = list(range(settings.workers))
        self.crews: dict[int, list[int]] = {}  # by key: the members when that block was stored
        # Who has acknowledged an order since a round last looked. Popping a set would scan it.
        self.freed: dict[int, None] = {}
        self.tally = Tally(settings.emulate is not None)
        self.places: dict[int, Place] = {}
        self.threads: list[int] = []  # the root's, then each worker's
        self.crowded, self.cores = False, 0  # of the workers in use
        self.dead: set[int] = set()
        self.gone: set[int] = set()  # said Bye
        self.closed = False
        self.unfinished_exchanges = 0  # whose mail may never be read
        self.recorder: Recorder | None = None
        self._link = link
        self._serials = itertools.count()
        self._sent: list[int] = []
        self._acknowledged: list[int] = []
        self._drops: list[list[int]] = []
        self._abandoned: deque[int] = deque()
        self._errors: deque[tuple[int | None, WorkerError]] = deque()
        self._raised: set[int] = set()
        self._lock = threading.RLock()
        self._in_link = False
        self.expect(launched)

    def expect(self, launched: int) -> None:
        """Make room for so many workers in all. The new ones have yet to `start`."""
        for _ in range(self.launched, launched):
            self._sent.append(-1)
            self._acknowledged.append(-1)
            self._drops.append([])
        self.launched = max(self.launched, launched)

    def start(self) -> None:
        """Learn where the new workers are, and tell each its share of the cores."""
        everyone = range(self.launched)
        self.wait(
            "start-up",
            lambda: [w for w in everyone if w not in self.places and w not in self.dead],
            LEAST_START_TIMEOUT,
        )
        if not self.places:
            raise self.death_error()
        mine = hosts.here()
        places = [self.places.setdefault(w, mine._replace(host="unknown")) for w in everyone]
        shares = hosts.core_shares([mine, *places])
        self.threads = [max(1, int(share)) for share in shares]
        self.use(self.members)
        for w in everyone[len(self.tally.workers) :]:
            self.send(w, Welcome(w, self.threads[w + 1], self.crowded))
            self.tally.workers.append(WorkerTally(w, w + 1, places[w].host, dead=w in self.dead))
        if self.settings.trace is not None and self.recorder is None:
            self.recorder = Recorder(self.settings.trace, self.tally.workers)

    def use(self, members: list[int]) -> None:
        cores = hosts.core_shares([self.places[worker] for worker in members])
        self.members, self.crowded, self.cores = members, min(cores) < 1, round(sum(cores))
        self.tally.used.update(members)

    def emulate(self, seconds: ArrayLike) -> None:
        """Pace the workers from now on, for those who learn their number only from the pool."""
        if self.route is None:
            raise ValueError("serverless workers cannot be paced")
        checked = paces(seconds, len(self.members), self.launched)
        self.settings = self.settings._replace(emulate=checked)
        self.tally.emulated = True

    def new_serial(self) -> int:
        """Return a number for an order, or a key for a block."""
        return next(self._serials)

    @contextlib.contextmanager
    def call(self) -> Iterator[int]:
        """Begin a user's call with the errors that came late. Yield a serial for its orders."""
        with self._lock:
            if self.closed:
                raise ValueError("the pool is closed")
            while self.receive(0):
                pass
            self.raise_errors()
            self._collect_drops()
            serial = self.new_serial()
            try:
                yield serial
            except BaseException:
                self._forgive(serial)
                raise

    def is_free(self, worker: int) -> bool:
        return self._sent[worker] == self._acknowledged[worker]

    def order(self, worker: int, make: Callable[[list[int]], Any], payload: Payload) -> None:
        """Send a free worker the order ``make(drops)``."""
        message, self._drops[worker] = make(self._drops[worker]), []
        self._sent[worker] = message.serial
        self.send(worker, message, payload)

    def send(self, worker: int, message: Any, payload: Payload | None = None) -> None:
        if worker not in self.dead:
            self.tally.bytes_sent += size(payload or [])
            self._enter_link()
            self._link.send(worker + 1, message, payload or [], isinstance(message, Stop))
            self._in_link = False

    def receive(
        self, timeout: float, patient: bool = False
    ) -> list[tuple[int, Reply | Erased, Payload]]:
        """Take in what has arrived within ``timeout`` seconds, and return the replies."""
        self._enter_link()
        self._link.patient, replies = patient, list[tuple[int, Reply | Erased, Payload]]()
        try:
            deliveries = self._link.receive(timeout)
        except KeyboardInterrupt:
            self._in_link = not self._link.asleep
            raise
        for rank, message, payload in deliveries:
            worker = rank - 1
            if isinstance(message, Mail | Receipt):
                self._link.send(message.to + 1, message, payload)
                continue
            self.tally.bytes_received += size(payload)
            if isinstance(message, Reply | Failure | Erased):
                # A serverless call may fail after later ones have answered.
                self._acknowledged[worker] = max(self._acknowledged[worker], message.serial)
                self.freed[worker] = None
            if isinstance(message, Erased):
                log.warning("a call to %s was lost (%s)", self.names([worker]), message.cause)
                replies.append((worker, message, payload))
            elif isinstance(message, Reply):
                self.tally.pieces += len(message.pieces)
                self.tally.bytes_mailed += message.mailed
                self.tally.overruns += message.overruns
                if self.recorder is not None:
                    self.recorder.note(worker, message)
                replies.append((worker, message, payload))
            else:
                self._note(worker, message)
        self._in_link = False
        return replies

    def _enter_link(self) -> None:
        if self._in_link:  # bytes or acknowledgements may have been lost
            raise CodedlaError("the pool was interrupted in the middle of a message; open another")
        self._in_link = True

    def _note(self, worker: int, message: Any) -> None:
        if isinstance(message, Hello):
            self.places[worker] = message.place
        elif isinstance(message, Bye):
            self.gone.add(worker)
        elif isinstance(message, Failure):
            if message.serial not in self._raised:
                text = f"{self.names([worker])} raised {message.summary}"
                self._errors.append((message.serial, self._error(worker, text, message.traceback)))
        elif isinstance(message, Death) and worker not in self.gone:
            self.dead.add(worker)
            if worker < len(self.tally.workers):
                self.tally.workers[worker].dead = True
            text = f"{self.names([worker])} died ({message.cause})"
            if message.crashed:
                self._errors.append((None, self._error(worker, text)))
            else:
                log.warning("%s, and now counts as a straggler", text)

    def _error(self, worker: int, text: str, traceback: str = "") -> WorkerError:
        host = self.places[worker].host if worker in self.places else ""
        error = WorkerError(text, worker, worker + 1, host, traceback)
        if traceback:
            error.__cause__ = RemoteTraceback(f"\n{traceback.rstrip()}")
        return error

    def death_error(self) -> WorkerError:
        dead = sorted(self.dead)
        text = f"{self.names(dead)} died, which is more than the code can do without"
        return self._error(dead[0], text)

    def erasure_error(self, causes: dict[int, str]) -> WorkerError:
        lost = sorted(causes)
        text = f"the calls to {self.names(lost)} were lost, which is more than the code can do"
        return self._error(lost[0], f"{text} without; the first: {causes[lost[0]]}")

    def raise_errors(self) -> None:
        if self._errors:
            serial, error = self._errors.popleft()
            if serial is not None:
                self._forgive(serial)
            raise error

    def raise_last_error(self) -> None:
        """Raise the first error that is still owed, and drop the rest."""
        try:
            self.raise_errors()
        finally:
            self._errors.clear()

    def _forgive(self, serial: int) -> None:
        """A call raises once, however many workers fail in it."""
        self._raised = self._raised & {*self._sent, *self._acknowledged} | {serial}
        self._errors = deque(entry for entry in self._errors if entry[0] != serial)

    def names(self, workers: list[int]) -> str:
        listed = [
            f"worker {w} (rank {w + 1}{f' on {self.places[w].host}' if w in self.places else ''})"
            for w in workers[:_NAMED]
        ]
        return ", ".join(listed) + f" and {len(workers) - _NAMED} more" * (len(workers) > _NAMED)

    def wait(self, what: str, awaited: Callable[[], list[int]], least_timeout: float) -> None:
        patience = Patience(what, max(self.settings.timeout, least_timeout), 3 * WARN_SECONDS)
        while awaited():
            self.receive(patience.left(awaited, self.names), self.crowded)
            self.raise_errors()

    def store(self, key: int, batches: Iterable[dict[int, Update]], what: str = "set-up") -> None:
        """Build block ``key`` from updates by worker, and return once all have been applied.

        Workers go by their place in the block's crew. When a batch is asked for, the batch before
        last has arrived, so its memory is free.
        """
        try:
            with self.call():
                crew = self.crews.setdefault(key, self.members)
                for batch in batches:
                    self._store_batch(key, {crew[w]: update for w, update in batch.items()}, what)
                self.wait(what, lambda: self._busy(crew), LEAST_SETUP_TIMEOUT)
        except BaseException:
            for serial in set(self._sent):
                if serial > key:
                    self._forgive(serial)
            self.drop(key)
            raise

    def _store_batch(self, key: int, batch: dict[int, Update], what: str) -> None:
        serial = self.new_serial()
        unsent = {worker: pack(update, functions=True) for worker, update in batch.items()}

        def send_to_free() -> list[int]:
            for worker in [w for w in unsent if self.is_free(w) or w in self.dead]:
                self.order(worker, lambda drops: Store(serial, drops, key), unsent.pop(worker))
            return list(unsent)

        self.wait(what, send_to_free, LEAST_SETUP_TIMEOUT)

    def _busy(self, crew: list[int]) -> list[int]:
        return [worker for worker in crew if worker not in self.dead and not self.is_free(worker)]

    def abandon(self, key: int) -> None:
        """Have block ``key`` freed with the next orders. Safe in a finalizer."""
        self._abandoned.append(key)

    def _collect_drops(self) -> None:
        while self._abandoned:
            key = self._abandoned.popleft()
            for worker in self.crews.pop(key, ()):
                if worker not in self.dead:
                    self._drops[worker].append(key)

    def drop(self, key: int) -> None:
        """Have block ``key`` freed: now where a worker is free, and later elsewhere."""
        self.abandon(key)
        with self._lock:
            if self.closed or self._in_link:
                return
            self.receive(0)
            self._collect_drops()
            serial = self.new_serial()
            for worker, owed in enumerate(self._drops):
                if owed and self.is_free(worker):
                    self.order(worker, lambda drops: Store(serial, drops, None), [])

    def silent(self) -> list[int]:
        return [w for w in range(self.launched) if w not in self.gone and w not in self.dead]

    def stop(self) -> None:
        """Tell the workers to stop, and wait for their last words until the grace time is up."""
        with self._lock:
            if self.closed:
                return
            self.closed, self.tally.ended, self._in_link = True, time.monotonic(), False
            for worker in range(self.launched):
                self.send(worker, Stop())
            end = time.monotonic() + self.settings.grace
            while self.silent() and (left := end - time.monotonic()) > 0:
                self.receive(left)
            if self.recorder is not None:
                self.recorder.close()
