"""One `run` over MPI, from the duplicate of the communicator to its release."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from mpi4py import MPI

from codedla import _checks
from codedla._errors import CodedlaError
from codedla.pools import hosts
from codedla.pools.mpi import launcher, outcomes
from codedla.pools.mpi.exit import ending
from codedla.pools.mpi.link import MpiLink, single_copy
from codedla.pools.pool import Pool
from codedla.pools.root.patience import LEAST_START_TIMEOUT, WARN_SECONDS, Patience
from codedla.pools.root.root import Root
from codedla.pools.settings import GRACE, Settings
from codedla.pools.wire.messages import ROOT, Death, Finish, Release
from codedla.pools.worker.loop import Worker

T = TypeVar("T")
log = logging.getLogger("codedla")


def run(
    main: Callable[[Pool], T],
    comm: MPI.Intracomm | None,
    workers: int | None,
    check: Callable[[int, int], Settings],
    everywhere: bool,
) -> T | None:
    """``check(workers, launched)`` checks the other arguments. Only the root calls it."""
    owner = comm is None
    comm = checked(MPI.COMM_WORLD if comm is None else comm)
    if comm.size == 1:
        text = "codedla needs at least 2 ranks, a root and a worker, but has a single rank"
        if owner:
            text += ". Start more, or run without a launcher to use local workers"
        raise ValueError(text)
    ending.begin(owner)
    if comm.rank != ROOT:
        outcome = _serve(MpiLink(duplicate(comm, math.inf, owner)), owner)
        return outcomes.unsealed(outcome) if outcome else None

    count = comm.size - 1
    refusal = None
    try:
        settings = check(_workers_in_use(workers, count), count)
    except (ValueError, TypeError) as error:  # the workers must be released first
        settings = Settings(count, math.inf, None, GRACE)
        refusal = error
    link = MpiLink(duplicate(comm, max(settings.timeout, LEAST_START_TIMEOUT), owner))
    root = Root(link, settings)
    root.any_thread = MPI.Query_thread() >= MPI.THREAD_SERIALIZED
    root.members.launched = count  # they must be released even if nothing starts
    outcome = b""
    try:
        try:
            if refusal is not None:
                raise refusal
            value = _lead(main, root, link)
        finally:
            root.stop()
        root.failures.raise_last()
        outcome = outcomes.of_value(value) if everywhere else b""
    except BaseException as error:
        outcome = outcomes.of_error(error) if everywhere else b""
        raise
    finally:
        _release(root, link, owner, outcome)
    return value


def _lead(main: Callable[[Pool], T], root: Root, link: MpiLink) -> T:
    root.start(link.comm.size - 1)
    if not single_copy():
        machine = hosts.here().machine
        link.credited = {
            w + 1 for w, place in root.members.places.items() if place.machine == machine
        }
    with hosts.limited_threads(root.members.threads[ROOT]):
        return main(Pool(root))


def _serve(link: MpiLink, owner: bool) -> bytes:
    """Return the outcome that the root has sent, if any."""
    worker = Worker(link)
    if not single_copy():
        link.credited = range(1, link.comm.size)
    try:
        clean, outcome = worker.serve()
    except BaseException as error:  # or the root would take this rank for a straggler
        link.send(ROOT, Death(f"it left codedla.run by {error!r}", crashed=True), urgent=True)
        ending.keep(ending.Unfinished(link, owner, finish=Finish(abort=False)))
        raise
    unfinished = ending.Unfinished(link, owner)
    for message in worker.unread():
        unfinished.note(ROOT, message)
    _let_go(link, clean, unfinished)
    return outcome


def checked(comm: object) -> MPI.Intracomm:
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise CodedlaError("MPI is not running: it was never started, or has been finalized")
    if comm == MPI.COMM_NULL:
        raise ValueError("comm is MPI.COMM_NULL; only the ranks of a communicator may pass it")
    if comm.size == 1:
        launch = launcher.detect()
        if launch and launch.ranks > 1 and MPI.COMM_WORLD.size == 1:
            raise ValueError(launcher.mismatch(launch, MPI.get_vendor()[0]))
    return comm


def _workers_in_use(workers: int | None, count: int) -> int:
    if workers is not None and _checks.integer("workers", workers, 1) > count:
        raise ValueError(f"workers={workers} needs {workers + 1} ranks, but there are {count + 1}")
    return count if workers is None else int(workers)


def duplicate(
    comm: MPI.Intracomm, timeout: float, owner: bool, entry: str = "codedla.run"
) -> MPI.Intracomm:
    if comm.rank == ROOT:
        awaited = f"a rank that has not called {entry}"
    else:
        awaited = (
            f"the root (rank 0) or another rank to call {entry}. If one has raised an "
            "exception, cancel the job; under `python -m mpi4py` it would have ended by itself"
        )
    warn_after = WARN_SECONDS if owner else 3 * WARN_SECONDS
    patience = Patience(
        "start-up", timeout, warn_after if comm.rank < launcher.SPEAKERS else math.inf
    )
    own, request = comm.Idup()
    start = time.monotonic()
    try:
        while not any(request.Test() for _ in range(8)):
            patience.left(list, lambda workers: awaited)
            time.sleep(min((time.monotonic() - start) / 8, 1e-3))
    except BaseException:
        ending.never_started(owner)
        raise
    own.Set_errhandler(MPI.ERRORS_RETURN)
    return own


def _release(root: Root, link: MpiLink, owner: bool, outcome: bytes) -> None:
    silent = root.members.silent()
    clean = not (silent or root.unfinished_exchanges)
    for worker in (*root.members.gone, *silent):
        link.send(worker + 1, Release(clean, outcome), urgent=worker in silent)
    if silent:
        log.warning(
            "%s did not stop within %g s%s",
            root.members.names(silent),
            root.settings.grace,
            "; if that lasts, the job will be ended at exit with MPI_Abort" if owner else "",
        )
    _let_go(link, clean, ending.Unfinished(link, owner, {w + 1 for w in silent}))


def _let_go(link: MpiLink, clean: bool, unfinished: ending.Unfinished) -> None:
    """Free the communicator only if it is empty, or its successor could get its messages."""
    end = time.monotonic() + GRACE
    while clean and link.busy() and time.monotonic() < end:
        link.receive(1e-3)
    if not clean:
        ending.keep(unfinished)
    elif link.busy() or link.dead:
        ending.pin(link)
    else:
        link.comm.Free()
