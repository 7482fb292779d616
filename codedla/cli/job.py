"""Running a command's work on a pool, and ending with a status."""

import dataclasses
import enum
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.io import atomic
from codedla.io.sources import Source, TextOptions
from codedla.pools.mpi import launcher

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_MENDABLE = (ValueError, TypeError, OSError, MemoryError, ImportError, codedla.CodedlaError)
_MOST_IMPLIED_WORKERS, _FUNCTIONS = 16, 8


class Status(enum.IntEnum):
    """Beside these, a failure is 1 and a malformed command 2."""

    DONE = 0
    NOT_CONVERGED = 3
    STOPPED = 4


@dataclasses.dataclass
class Job:
    workers: int | None = None
    serverless: Path | None = None
    timeout: float | None = None
    report: Path | None = None
    quiet: bool = False
    trace: Path | None = None
    emulate: Path | None = None
    time_scale: float = 1.0
    text: TextOptions = dataclasses.field(default_factory=TextOptions)
    inputs: tuple[Path | None, ...] = ()
    outputs: tuple[Path | None, ...] = ()  # they may replace no other file of the command

    @classmethod
    def take(cls, options: dict[str, Any], **files: Any) -> "Job":
        """Make a job from a command's options, and remove those that it used."""
        text = TextOptions(*(options.pop(name, None) for name in TextOptions._fields))
        names = [field.name for field in dataclasses.fields(cls) if field.name in options]
        return cls(**{name: options.pop(name) for name in names} | files, text=text)

    def say(self, text: str) -> None:
        if not self.quiet:
            click.echo(text)

    def warn(self, text: str) -> None:
        click.echo(text, err=True)

    def run(self, work: "Callable[[Pool], Status | None]") -> None:
        """Run ``work(pool)`` on the root, and turn what users can mend into one plain message."""
        paces = None
        refusal = None
        pools = []
        try:
            if launcher.is_root():
                paces = self._prepare()
        except _MENDABLE as error:
            refusal = error  # raised inside the run, so that the workers are released

        trace = self.trace if refusal is None else None

        def main(pool: "Pool") -> Status | None:
            if refusal is not None:
                raise refusal
            if paces is not None:
                from codedla.pools.pool import emulate

                emulate(pool, _fitted(paces, pool.workers))
            pools.append(pool)
            return work(pool)

        try:
            try:
                if self.serverless is None or launcher.under_mpi() or refusal is not None:
                    status = codedla.run(
                        main, workers=self.workers, timeout=self.timeout, trace=trace
                    )
                else:
                    workers = _FUNCTIONS if self.workers is None else self.workers
                    with codedla.ServerlessPool(
                        workers, config=self.serverless, timeout=self.timeout
                    ) as pool:
                        status = main(pool)
            finally:
                if pools and self.report is not None:
                    with atomic.replacing(self.report) as file:
                        file.write(
                            json.dumps(pools[0].report().to_dict(), indent=2).encode() + b"\n"
                        )
        except _MENDABLE as error:
            if pools or launcher.is_root() or isinstance(error, ValueError):
                raise click.ClickException(_explain(error)) from error
            raise SystemExit(1) from error
        if status:
            raise SystemExit(int(status))

    def run_alone(self, work: Callable[[], None]) -> None:
        """Run work that needs no pool, on the root only."""
        try:
            if launcher.is_root():
                self._prepare()
                work()
        except _MENDABLE as error:
            raise click.ClickException(_explain(error)) from error

    def _prepare(self) -> Any:
        if self.serverless is not None and (launcher.under_mpi() or self.emulate or self.trace):
            raise ValueError("--serverless runs alone: without a launcher, --emulate or --trace")
        read = (*self.inputs, self.emulate, self.serverless)
        taken = {Path(Source.of(path).path).resolve() for path in read if path}
        for path in filter(None, (*self.outputs, self.report, self.trace)):
            atomic.check_writable(path)
            if path.resolve() in taken:
                raise ValueError(f"writing {path} would overwrite another of the command's files")
            taken.add(path.resolve())
        if self.emulate is None:
            return None
        from codedla.stragglers import traces

        trace = traces.load(self.emulate, self.time_scale)
        for note in trace.notes:
            self.warn(note)
        workers = trace.times.shape[1]
        if self.workers is None and workers <= _MOST_IMPLIED_WORKERS and not launcher.under_mpi():
            self.workers = workers
        return trace.times


def _fitted(paces: Any, workers: int) -> Any:
    """Cut each round of a wider trace into several, leaving out the workers that remain."""
    if paces.shape[1] < workers:
        raise ValueError(f"the trace has {paces.shape[1]} workers, and the job {workers}")
    return paces[:, : paces.shape[1] // workers * workers].reshape(-1, workers)


def summary(pool: "Pool") -> str:
    """Say what a pool's rounds took."""
    done = pool.report().to_dict()
    skipped = sum(worker["late_rounds"] for worker in done["workers"])
    emulated = " (emulated)" if done["emulated"] else ""
    rounds = "round" if done["rounds"] == 1 else "rounds"
    return (
        f"Code {done['codes'][0]['code']} on {pool.workers} workers: {done['job_seconds']:.3g} s"
        f"{emulated}, with {done['setup_seconds']:.3g} s of set-up; "
        f"{skipped} stragglers skipped in {done['rounds']} {rounds}."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, codedla.WorkerError) and error.traceback:
        return f"{error}\n{error.traceback.rstrip()}"
    return str(error) or type(error).__name__
