"""`run`: the way into a job, with or without MPI."""

import contextlib
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from numpy.typing import ArrayLike

from codedla import _checks
from codedla._errors import CodedlaError
from codedla.pools import hosts, settings
from codedla.pools.local.pool import LocalPool, default_workers
from codedla.pools.mpi import launcher
from codedla.pools.mpi.exit import lookout
from codedla.pools.pool import Pool
from codedla.pools.root.patience import WARN_SECONDS
from codedla.pools.wire.messages import ROOT

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")
_running = False


def run(
    main: Callable[[Pool], T],
    *,
    comm: "MPI.Intracomm | None" = None,
    workers: int | None = None,
    timeout: float | None = None,
    emulate: ArrayLike | None = None,
    grace: float | None = None,
    trace: str | os.PathLike[str] | None = None,
    everywhere: bool = False,
) -> T | None:
    """Call ``main(pool)`` on the root, while the other ranks serve as the pool's workers.

    Every rank calls this, and all carry on afterwards. With no launcher and no ``comm``, the
    pool is a `LocalPool`, and MPI is never started.

    Parameters
    ----------
    main : callable
        Takes the pool. The root's arguments are the ones that count.
    comm : mpi4py intracommunicator, optional
        The ranks to use; its rank 0 is the root. Given one, codedla never aborts the job, and a
        frozen rank returns when it wakes.
    workers : int, optional
        How many workers to use. The default is all other ranks, or locally one for each core
        and at least 4.
    timeout : float, optional
        The seconds that a round may take before `RoundTimeout`.
    emulate : array_like, shape (rounds, workers) or (workers,), optional
        Pace each worker: the seconds that it needs for a 1/n share of the job in each round.
        The rows repeat as needed, and ``inf`` never answers.
    grace : float, optional
        The seconds to wait for a silent worker at the end. The default is CODEDLA_GRACE, or 2.
    trace : path, optional
        Write each worker's time in each round here, as CSV, for `codedla.stragglers.plan`.
    everywhere : bool
        Every rank returns a copy of ``main``'s value, or raises its exception.

    Returns
    -------
    object
        What ``main`` returned, on the root; None on the other ranks, unless ``everywhere``.

    Examples
    --------
    >>> run(lambda pool: pool.workers, workers=2)
    2
    """
    global _running

    def check(count: int, launched: int) -> settings.Settings:
        _checks.function("main", main)
        return settings.check(count, launched, timeout, emulate, grace, trace)

    if comm is None and not launcher.under_mpi():
        _checks.function("main", main)
        count = default_workers() if workers is None else workers
        with (
            LocalPool(count, timeout=timeout, emulate=emulate, grace=grace, trace=trace) as pool,
            hosts.limited_threads(pool._root.members.threads[ROOT]),
        ):
            return main(pool)
    if comm is None and _running:
        raise ValueError("run was called inside run, whose workers are busy; use its pool")
    if "mpi4py.MPI" not in sys.modules:
        # Threads take turns at a pool. mpi4py would ask for more, which can cost Open MPI its UCX.
        start_mpi("serialized")
    from codedla.pools.mpi import job

    outer = _running
    _running = True
    try:
        return job.run(main, comm, workers, check, everywhere)
    finally:
        _running = outer


def describe_mpi() -> dict[str, str]:
    """Return facts about the MPI library, without starting it if it is not running."""
    import mpi4py

    before = mpi4py.rc.initialize
    mpi4py.rc.initialize = False
    try:
        _load_mpi()
    except CodedlaError as error:
        return {"MPI library": str(error)}
    finally:
        mpi4py.rc.initialize = before
    from codedla.pools.mpi import link

    return link.describe()


def start_mpi(thread_level: str) -> None:
    import mpi4py

    if "thread_level" not in vars(mpi4py.rc):
        mpi4py.rc.thread_level = thread_level
    launch = launcher.detect()
    watched = launch is not None and launch.rank < launcher.SPEAKERS
    with lookout.posted(3 * WARN_SECONDS) if watched else contextlib.nullcontext():
        _load_mpi()


def _load_mpi() -> None:
    try:
        import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise CodedlaError(
            "mpi4py found no MPI library. On a cluster, load its MPI module (on a Cray, "
            "cray-mpich-abi); elsewhere install codedla's `mpich` or `openmpi` extra. "
            f"({str(error).splitlines()[0]})"
        ) from error
