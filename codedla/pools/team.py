"""`Team`: the ranks of an MPI program as workers, with no root."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import ArrayLike

from codedla import _checks
from codedla.io.plurals import counted
from codedla.pools import settings, start
from codedla.pools.peers.steps import check_state
from codedla.pools.report import Report

if TYPE_CHECKING:
    from mpi4py import MPI


class Team:
    """The ranks of a communicator, which all run the same code and all get the same bits.

    It takes a pool's place in `CodedMatrix`, `CodedSum` and all that is built on them. Every rank
    must make it, and then make the same calls in the same order. To do without s ranks, it needs
    2s + 1 or more. Rank 0's options are the ones that count.

    Parameters
    ----------
    comm : mpi4py intracommunicator, optional
        The default is the world. Given one, codedla never aborts the job, and waits at the exit
        for a frozen rank to wake.
    timeout : float, optional
        The seconds that a round may take before `RoundTimeout`, which ends the team.
    emulate : array_like, shape (rounds, size) or (size,), optional
        Pace each rank, as for `run`.
    history : int
        The bytes of past answers that each rank keeps for a late one. Beyond that the others wait
        for it, or in a loop of `steps` go on without it.
    grace : float, optional
        The seconds to wait for a silent rank at the end. The default is CODEDLA_GRACE, or 2.
    trace : path, optional
        Rank 0 writes each rank's time in each round here, as CSV, for `codedla.stragglers.plan`.

    Attributes
    ----------
    rank, size : int
        As in the communicator.

    Examples
    --------
    ::

        with codedla.Team() as team:
            f = codedla.CodedSum.from_local(team, gradient, my_parts, stragglers=1)
            for step in team.steps(1000, state=[weights]):
                weights -= 0.1 * f(weights)
    """

    def __init__(
        self,
        comm: "MPI.Intracomm | None" = None,
        *,
        timeout: float | None = None,
        emulate: ArrayLike | None = None,
        history: int = 2**28,
        grace: float | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        def check(rank: int, size: int) -> tuple[settings.Settings, float]:
            chosen = settings.check(size, size, timeout, emulate, grace, None if rank else trace)
            return chosen, _checks.amount("history", history, zero=True)

        if "mpi4py.MPI" not in sys.modules:
            start.start_mpi("multiple")
        from codedla.pools.mpi.seating import Seating

        self._seating = Seating(comm, check)
        self._runtime = self._seating.runtime
        self._closed = False

    @property
    def rank(self) -> int:
        return self._runtime.rank

    @property
    def size(self) -> int:
        return self._runtime.size

    def steps(
        self, stop: int, *, state: Sequence[Any] | None = None, start: int = 0
    ) -> Iterator[int]:
        """Count from ``start`` to ``stop``, as ``range`` does, but let a very late rank jump ahead.

        A rank that has fallen further behind than ``history`` allows takes the state of another,
        and goes on at that one's step. So a step must do nothing else that every rank needs.

        Parameters
        ----------
        stop, start : int
        state : list, optional
            All that the steps change: NumPy arrays, which must be changed in place, and objects
            with ``state_dict`` and ``load_state_dict``. Without it, no rank jumps.
        """
        first, stop = _checks.integer("start", start, 0), _checks.integer("stop", stop, 0)
        if state is None:
            return iter(range(first, stop))
        return self._runtime.caller.steps.loop(first, stop, check_state(state), self._guard)

    def report(self) -> Report:
        """Return the rounds, times and stragglers so far. Times and bytes are this rank's."""
        return self._runtime.caller.report()

    def close(self) -> None:
        """Leave the team. A rank that is still behind gets its answers from a thread afterwards."""
        self._close(None)

    def _close(self, error: BaseException | None) -> None:
        with self._runtime.turn:
            if not self._closed:
                self._closed = True
                self._seating.close(error)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        with self._runtime.turn:
            try:
                yield
            except BaseException as error:
                self._seating.abandon(error)
                raise

    def __enter__(self) -> "Team":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(error)

    def __repr__(self) -> str:
        closed = ", closed" if self._closed else ""
        return f"<Team of {counted(self.size, 'rank')}, on rank {self.rank}{closed}>"

    def __copy__(self) -> "Team":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Team":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a team, or anything that holds one, cannot leave its process")
