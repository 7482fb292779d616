"""Running a command's work on a pool, and ending with a status."""

import dataclasses
import enum
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.io import atomic
from codedla.io.plurals import counted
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
        _refuse_nan(click.get_current_context())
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
        statuses = []
        failures: list[Exception] = []
        try:
            if launcher.is_root():
                paces = self._prepare()
        except _MENDABLE as error:
            refusal = error  # raised inside the run, so that the workers are released

        trace = self.trace if refusal is None else None

        def main(pool: "Pool") -> None:
            if refusal is not None:
                raise refusal
            if paces is not None:
                from codedla.pools.pool import emulate

                emulate(pool, _fitted(paces, pool.workers))
            pools.append(pool)
            statuses.append(work(pool) or Status.DONE)

        try:
            self._on_pool(main, trace, refused=refusal is not None)
        except _MENDABLE as error:
            if not (pools or launcher.is_root() or isinstance(error, ValueError)):
                raise SystemExit(1) from error
            failures.append(error)
        finally:
            if pools:
                failures += self._write_report(pools[0])
        self._end(statuses[0] if statuses else None, failures)

    def _on_pool(self, main: "Callable[[Pool], None]", trace: Path | None, refused: bool) -> None:
        if self.serverless is None or launcher.under_mpi() or refused:
            codedla.run(main, workers=self.workers, timeout=self.timeout, trace=trace)
            return
        workers = _FUNCTIONS if self.workers is None else self.workers
        with codedla.ServerlessPool(workers, config=self.serverless, timeout=self.timeout) as pool:
            main(pool)

    def _write_report(self, pool: "Pool") -> list[Exception]:
        """Return its failure, if any, which must not hide the work's own."""
        try:
            if self.report is not None:
                with atomic.replacing(self.report) as file:
                    file.write(json.dumps(pool.report().to_dict(), indent=2).encode() + b"\n")
        except _MENDABLE as error:
            return [error]
        return []

    def _end(self, status: Status | None, failures: list[Exception]) -> None:
        """``status`` is None unless the work came to its end."""
        if failures:
            lines = list(map(_explain, failures))
            if status is not None and self.inputs:  # a command that reads files writes a result
                lines.append("The work had ended before that, and what it wrote is whole.")
            failure = click.ClickException("\n".join(lines))
            if not status:
                raise failure from failures[0]
            failure.show()  # a script that resumes the job needs the work's own status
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

        trace = traces.load(self.emulate, scale=self.time_scale)
        for note in trace.notes:
            self.warn(note)
        workers = trace.times.shape[1]
        if self.workers is None and workers <= _MOST_IMPLIED_WORKERS and not launcher.under_mpi():
            self.workers = workers
        return trace.times


def _refuse_nan(context: click.Context) -> None:
    """NaN fails no comparison, so it passes for a number in any of click's ranges."""
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if isinstance(value, float) and math.isnan(value):
            raise click.UsageError(f"{option.opts[0]} must be a number, not nan")


def _fitted(paces: Any, workers: int) -> Any:
    """Cut each round of a wider trace into several, leaving out the workers that remain."""
    if paces.shape[1] < workers:
        raise ValueError(
            f"the trace has {counted(paces.shape[1], 'worker')}, and the job {workers}"
        )
    return paces[:, : paces.shape[1] // workers * workers].reshape(-1, workers)


def summary(pool: "Pool") -> str:
    """Say what a pool's rounds took."""
    done = pool.report().to_dict()
    late = [worker["late_rounds"] for worker in done["workers"] if worker["late_rounds"]]
    replies = f" ({counted(sum(late), 'late reply', 'late replies')})" if late else ""
    emulated = " (emulated)" if done["emulated"] else ""
    return (
        f"Code {done['codes'][0]['code']} on {counted(pool.workers, 'worker')}: "
        f"{done['job_seconds']:.3g} s{emulated}, with {done['setup_seconds']:.3g} s of set-up; "
        f"{counted(len(late), 'straggler')} skipped in {counted(done['rounds'], 'round')}{replies}."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, codedla.WorkerError) and error.traceback:
        return f"{error}\n{error.traceback.rstrip()}"
    return str(error) or type(error).__name__
