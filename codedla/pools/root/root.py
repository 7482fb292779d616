"""The root's end of the protocol: it sends orders, and sorts what comes back."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from codedla._errors import CodedlaError
from codedla.pools.report import Report, Tally, WorkerTally
from codedla.pools.root.backlog import Backlog, Entry
from codedla.pools.root.briefings import Briefings
from codedla.pools.root.errands.dispatch import Dispatch
from codedla.pools.root.failures import Failures
from codedla.pools.root.members import Members
from codedla.pools.root.orders import Orders
from codedla.pools.root.patience import LEAST_START_TIMEOUT, Patience
from codedla.pools.root.plans import Plan, Plans
from codedla.pools.root.recorder import Recorder
from codedla.pools.root.shield import Shield
from codedla.pools.settings import Settings
from codedla.pools.surroundings import Surroundings
from codedla.pools.wire.link import Link, PlanningLink
from codedla.pools.wire.messages import (
    ROOT,
    Bye,
    Death,
    Erased,
    Failure,
    Hello,
    Mail,
    Notice,
    Outcomes,
    Receipt,
    Reply,
    Share,
    Stop,
    Store,
    Task,
    Welcome,
)
from codedla.pools.wire.payloads import Payload, size

log = logging.getLogger("codedla")

# Whatever a worker sent before its share has come by the end of that round. After a look in the
# next one, planned rounds have nothing but shares to expect.
_SETTLING_ROUNDS = 2
_LONGEST_WAIT = 0.1  # so long may an interrupt be held back


class Root:
    def __init__(self, link: Link, settings: Settings) -> None:
        self.link, self.settings = link, settings
        self.members = Members(settings.workers)
        self.orders = Orders()
        self.backlog = Backlog()
        self.failures = Failures(self.members)
        self.tally = Tally(settings.emulate is not None)
        self.recorder: Recorder | None = None
        self.briefings = Briefings()
        self.errands = Dispatch(self)
        self._notices: set[str] = set()
        self.closed = False
        self.any_thread = True  # may use the link, in its turn
        self.unfinished_exchanges = 0  # whose mail may never be read
        self.lock = threading.RLock()
        self.shield = Shield()
        self.plans: dict[int, Plans] = {}  # by the key of their blocks
        self.unsettled = 0  # planned rounds that must still look for other messages first
        # Set while a message is handled. An exception then may lose bytes or acknowledgements.
        self.torn = False

    def start(self, launched: int) -> None:
        """Learn where the new workers are, of so many in all, and tell each its cores."""
        members = self.members
        members.launched = max(members.launched, launched)
        timeout = max(self.settings.timeout, LEAST_START_TIMEOUT)
        self.wait(Patience.for_set_up("start-up", timeout), members.unheard)
        if not members.places:
            raise self.failures.death_error(members.dead)
        members.share_cores()
        self.use(members.in_use)
        if ROOT in members.own_cores and isinstance(self.link, PlanningLink):
            self.link.own_core()
        for w in range(len(self.tally.workers), members.launched):
            self.send(w, Welcome(w, members.threads[w + 1], w + 1 in members.own_cores))
            host = members.places[w].host
            self.tally.workers.append(WorkerTally(w, w + 1, host, dead=w in members.dead))
        if self.settings.trace is not None and self.recorder is None:
            self.recorder = Recorder(self.settings.trace, self.tally.workers)

    def use(self, workers: list[int]) -> None:
        self.members.use(workers)
        self.tally.used.update(workers)

    def surround(self, surroundings: Surroundings) -> None:
        """Have workers do all later orders in these."""
        self.briefings.change(surroundings, self.members.launched)

    @contextlib.contextmanager
    def call(self) -> Iterator[int]:
        """Begin a user's call with the errors that came late. Yield a serial for its orders."""
        with self.lock, self.shield:
            self.unsettled = _SETTLING_ROUNDS + 1
            self.catch_up()
            with self.muting(serial := self.orders.new_serial()):
                yield serial

    def catch_up(self) -> None:
        if self.closed:
            raise ValueError("the pool is closed")
        while self.receive(0):
            pass
        self.failures.raise_first()
        self._collect_drops()
        self.unsettled = max(0, self.unsettled - 1)

    @contextlib.contextmanager
    def muting(self, serial: int) -> Iterator[None]:
        """A call raises once, however many workers fail in it."""
        try:
            yield
        except BaseException:
            self.failures.mute(serial)
            raise

    def _collect_drops(self) -> None:
        for key in self.orders.collect_drops(self.members.dead):
            if key in self.plans:
                self.plans.pop(key).close()
            for worker in list(self.backlog.unsent):
                self.backlog.drop(worker, key)

    def launch(self, plan: Plan) -> None:
        """Send a planned round's orders. They are recorded only if it comes to a `hand_over`."""
        if self.briefings.untold:
            for worker in self.briefings.untold.keys() & plan.shares.keys():
                self.send(worker, self.briefings.take(worker))
        self.tally.bytes_sent += plan.order_bytes * len(plan.shares)
        self._enter_link()
        plan.exchange.start()
        self.torn = False

    def hand_over(self, plan: Plan, serial: int) -> None:
        self.unsettled = _SETTLING_ROUNDS
        torn, self.torn = self.torn, True
        plan.exchange.hand_over()
        for worker in plan.shares:
            self.orders.issue(worker, serial)
        self.torn = torn

    def order_store(self, worker: int, serial: int, key: int | None, update: Payload) -> None:
        self.send(worker, Store(serial, self.orders.issue(worker, serial), key), update)

    def post(self, worker: int, entry: Entry) -> None:
        """Send an update now, or as soon as the worker has acknowledged all that came before."""
        if worker not in self.members.dead:
            self.backlog.unsent[worker].append(entry)
            self._feed(worker)

    def _feed(self, worker: int) -> None:
        if worker in self.orders.owing:
            return
        entry = self.backlog.take(worker)
        if moved := entry.surroundings != self.briefings.current:
            self.briefings.prepare(worker, entry.surroundings)
        self.order_store(worker, entry.serial, entry.key, entry.payload)
        if moved:
            self.briefings.prepare(worker, self.briefings.current)

    def send_drops(self) -> None:
        """Have abandoned blocks freed: now where a worker is free, and later elsewhere."""
        with self.lock, self.shield:
            if self.closed or self.torn:
                return
            self.receive(0)
            self._collect_drops()
            serial = self.orders.new_serial()
            for worker in self.orders.drops.keys() - self.orders.owing:
                self.order_store(worker, serial, None, [])

    def send(self, worker: int, message: Any, payload: Payload | None = None) -> None:
        if worker in self.briefings.untold and isinstance(message, Store | Task):
            self.send(worker, self.briefings.take(worker))
        if worker not in self.members.dead and not self.torn:  # `receive` reports that
            self.tally.bytes_sent += size(payload or [])
            self._enter_link()
            self.link.send(worker + 1, message, payload or [], isinstance(message, Stop))
            self.torn = False

    def receive(self, timeout: float) -> list[tuple[int, Reply | Share | Erased, Payload]]:
        """Wait for messages, for ``timeout`` seconds at most, and return the replies."""
        if timeout:
            self.shield.deliver()
        self._enter_link()
        try:
            deliveries = self.link.receive(min(timeout, _LONGEST_WAIT))
        except BaseException:
            self.torn = not self.link.asleep
            raise
        replies = []
        for rank, message, payload in deliveries:
            if isinstance(message, Mail | Receipt):
                self.link.send(message.to + 1, message, payload)
                continue
            self.tally.bytes_received += size(payload)
            self._note(rank - 1, message)
            if isinstance(message, Reply | Share | Erased):
                replies.append((rank - 1, message, payload))
            elif isinstance(message, Outcomes):
                self.errands.note(rank - 1, message, payload)
        self.torn = False
        for worker in list(self.backlog.unsent):
            self._feed(worker)
        if self.errands.busy() and not self.closed:
            self.errands.step()
        return replies

    def _enter_link(self) -> None:
        if self.torn:
            raise CodedlaError("the pool was interrupted in the middle of a message; open another")
        self.torn = True

    def _note(self, worker: int, message: Any) -> None:
        self.members.lost.discard(worker)
        if isinstance(message, Reply | Failure | Erased):
            self.orders.acknowledge(worker, message.serial)
            entry = self.backlog.sent.get(worker)
            if entry is not None and entry.serial == message.serial:
                message = self._note_update(worker, self.backlog.sent.pop(worker), message)
        match message:
            case Reply():
                self.tally.pieces += len(message.pieces)
                self.tally.bytes_mailed += message.mailed
                self.tally.overruns += message.overruns
                if self.recorder is not None:
                    self.recorder.note(worker, message)
            case Share():
                self.orders.acknowledge(worker, self.orders.sent[worker])
            case Erased():
                name = self.members.names([worker])
                log.warning("a call to %s was lost (%s)", name, message.cause)
            case Failure():
                self.failures.note(worker, message)
            case Notice() if message.text not in self._notices:
                self._notices.add(message.text)
                log.warning("%s %s", self.members.names([worker]), message.text)
            case Hello():
                self.members.places[worker] = message.place
            case Bye():
                self.members.gone.add(worker)
            case Death() if worker not in self.members.gone:
                self._note_death(worker, message)

    def _note_update(self, worker: int, entry: Entry, answer: Any) -> Any:
        """Return the answer, unless it is a failure that no caller need hear of."""
        if not isinstance(answer, Failure):
            return answer
        if entry.doubtful:
            return None
        if entry.on_failure is None:
            return answer
        # Others hold the same data and had no trouble. The caller may have removed it since.
        name = self.members.names([worker])
        log.warning("%s is left out, since its late set-up raised %s", name, answer.summary)
        self.backlog.drop(worker, entry.key)
        entry.on_failure(worker)
        return None

    def _note_death(self, worker: int, death: Death) -> None:
        self.backlog.forget(worker)
        self.members.losses += 1
        self.members.dead.add(worker)
        if worker < len(self.tally.workers):
            self.tally.workers[worker].dead = True
        text = f"{self.members.names([worker])} died ({death.cause})"
        if self.errands.note_death(worker, death, text):
            log.warning("%s in a task", text)
        elif death.crashed:
            self.failures.note_crash(worker, text)
        else:
            log.warning("%s, and now counts as a straggler", text)

    def report(self) -> Report:
        for each in self.tally.workers:
            each.joining = each.worker in self.backlog.sent or each.worker in self.backlog.unsent
        return self.tally.report()

    def wait(self, patience: Patience, awaited: Callable[[], list[int]]) -> None:
        while awaited():
            self.receive(patience.left(awaited, self.members.names))
            self.failures.raise_first()

    def stop(self) -> None:
        """Tell the workers to stop, and wait for their last words until the grace time is up."""
        with self.lock, self.shield:
            if self.closed:
                return
            self.closed = True
            self.errands.close()
            self.backlog.unsent.clear()
            self.unsettled = _SETTLING_ROUNDS
            while self.plans:
                self.plans.popitem()[1].close()
            self.torn = False
            self.tally.ended = time.monotonic()
            for worker in range(self.members.launched):
                self.send(worker, Stop())
            end = time.monotonic() + self.settings.grace
            while self.members.silent() and (left := end - time.monotonic()) > 0:
                self.receive(left)
            if self.recorder is not None:
                self.recorder.close()
