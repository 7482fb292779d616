"""Saving a solver's state at intervals, and stopping with it saved on a signal."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codedla._errors import CodedlaError
from codedla.cli.job import Job, Status
from codedla.io import atomic

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM)
_PATIENCE_SECONDS = 5  # for an iteration to end, after a signal


class _Stop(KeyboardInterrupt):
    """Pools expect that at any moment."""


class Checkpointer:
    """Without a file it does nothing, and signals end the job as usual."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.path: Path | None = options.pop("checkpoint")
        self._every: float = options.pop("checkpoint_every")
        self._resume: bool = options.pop("resume")
        if self._resume and self.path is None:
            raise click.UsageError("--resume needs --checkpoint FILE")
        self._problem: dict[str, Any] = {}
        self._state: dict[str, Any] | None = None
        self._saved: dict[str, Any] | None = None
        self._saved_at = time.monotonic()
        self._signalled = False
        self._working = False
        self._saving = False

    def run(self, job: Job, work: "Callable[[Pool], Status]") -> None:
        """Run the job. Every rank comes here, since launchers pass a signal to all."""
        if self.path is None:
            return job.run(work)

        def guarded(pool: "Pool") -> Status:
            try:
                with self._stoppable():
                    return work(pool)
            except (_Stop, CodedlaError):  # the alarm may have broken a message off
                if not self._signalled:
                    raise
            finally:
                self.save()
            if self._state is None:
                job.warn("Stopped before the first iteration, so there was nothing new to save.")
            else:
                job.warn(
                    f"Stopped after {self._state['iterations']} iterations. "
                    f"Go on from {self.path} with --resume."
                )
            return Status.STOPPED

        # Local workers inherit the blocked signals. The handlers stay until the process ends.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        return job.run(guarded)

    @contextlib.contextmanager
    def _stoppable(self) -> Iterator[None]:
        assert self.path is not None
        if self.path.exists() and not self._resume:
            raise ValueError(f"{self.path} exists; go on from it with --resume, or remove it")
        atomic.remove_leftovers(self.path)
        for number in _SIGNALS:  # MPICH takes SIGUSR1 when it starts
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        try:
            self._working = True
            if self._signalled:
                raise _Stop
            yield
        finally:
            self._working = False
            if self._signalled:
                signal.alarm(0)

    def _on_signal(self, number: int, frame: object) -> None:
        first = not self._signalled
        self._signalled = True
        if first and self._working:
            self.save()  # at once, since some launchers kill soon after
            signal.signal(signal.SIGALRM, self._on_alarm)
            signal.alarm(_PATIENCE_SECONDS)

    def _on_alarm(self, number: int, frame: object) -> None:
        if self._working:
            raise _Stop

    def begin(self, job: Job, **problem: Any) -> dict[str, Any] | None:
        """Say which problem this is, and return the state to go on from, if there is one."""
        if self.path is None:
            return None
        from codedla.io.stored import checkpoints

        self._problem = checkpoints.identify(**problem)
        self._saved_at = time.monotonic()
        if not self.path.exists():
            if self._resume:
                job.say(f"{self.path} does not exist yet, so this starts from the beginning.")
            return None
        state = checkpoints.load(self.path, self._problem)
        job.say(f"Going on from iteration {state['iterations']} in {self.path}.")
        return state

    def offer(self, state: dict[str, Any]) -> None:
        """Take the newest state, which must never change afterwards."""
        self._state = state
        if self._signalled:
            raise _Stop
        if time.monotonic() - self._saved_at >= self._every:
            self.save()

    def save(self) -> None:
        state = self._state
        if self.path is None or state is None or state is self._saved or self._saving:
            return
        from codedla.io.stored import checkpoints

        self._saving = True
        try:
            checkpoints.save(self.path, self._problem, state)
            self._saved = state
            self._saved_at = time.monotonic()
        finally:
            self._saving = False
