"""The options that commands share, and running a command's work on a pool."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import codedla
from codedla.io import atomic
from codedla.pools import launcher

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)  # only the root need see a file

_POOL_OPTIONS = (
    click.option("--workers", type=int, help="Workers to use.  [default: all other ranks]"),
    click.option("--timeout", type=float, metavar="SECONDS", help="Fail if a round takes longer."),
    click.option("--report", type=PATH, metavar="FILE.json", help="Write the pool's report here."),
    click.option("--quiet", "-q", is_flag=True, help="Print no progress and no summary."),
)
emulate_option = click.option(
    "--emulate",
    type=PATH,
    metavar="TRACE",
    help="Pace the workers by a .npy array or a CSV table (round, worker, seconds).",
)
_CODE_OPTIONS = (
    click.option(
        "--stragglers", "-s", default=1, show_default=True, help="Workers that may never answer."
    ),
    click.option("--slow-nodes", default=0, help="Whole hosts that may never answer."),
    click.option("--errors", default=0, help="Workers that may answer wrongly."),
    click.option(
        "--code",
        default="auto",
        show_default=True,
        help="mds, repetition, rs, polar, lt, ldpc, exact or uncoded.",
    ),
    click.option("--pieces", type=int, help="Pieces on each worker; 1 gives the classic scheme."),
)


def pool_options(command: F) -> F:
    """Add the options that make a `Job`, but for --emulate."""
    for option in reversed(_POOL_OPTIONS):
        command = option(command)
    return command


def code_options(command: F) -> F:
    """Add the options that a driver takes by the same names."""
    for option in reversed(_CODE_OPTIONS):
        command = option(command)
    return command


@dataclass
class Job:
    workers: int | None = None
    timeout: float | None = None
    report: Path | None = None
    quiet: bool = False
    emulate: Path | None = None
    files: tuple[Path, ...] = ()  # the command's own, which the report must not replace

    def say(self, text: str) -> None:
        if not self.quiet:
            click.echo(text)

    def run(self, work: "Callable[[Pool], None]") -> None:
        """Run ``work(pool)`` on the root, and turn what users can mend into one plain message."""
        paces, refusal, pools = None, None, []
        try:
            if launcher.is_root():
                paces = self._prepare()
        except (ValueError, OSError) as error:
            refusal = error  # raised inside the run, so that the workers are released

        def main(pool: "Pool") -> None:
            if refusal is not None:
                raise refusal
            pools.append(pool)
            work(pool)

        try:
            try:
                codedla.run(main, workers=self.workers, timeout=self.timeout, emulate=paces)
            finally:
                if pools and self.report is not None:
                    with atomic.replacing(self.report) as file:
                        file.write(
                            json.dumps(pools[0].report().to_dict(), indent=2).encode() + b"\n"
                        )
        except (ValueError, TypeError, OSError, MemoryError, codedla.CodedlaError) as error:
            if pools or launcher.is_root() or isinstance(error, ValueError):
                raise click.ClickException(_explain(error)) from error
            raise SystemExit(1) from error

    def _prepare(self) -> Any:
        if self.report is not None:
            atomic.check_writable(self.report)
            if self.report.resolve() in {p.resolve() for p in (*self.files, self.emulate) if p}:
                raise ValueError(f"--report {self.report} would overwrite another of the files")
        if self.emulate is None:
            return None
        from codedla.io.traces import read_times

        paces = read_times(self.emulate)
        if self.workers is None and paces.ndim and not launcher.under_mpi():
            self.workers = paces.shape[-1]
        return paces


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, codedla.WorkerError) and error.traceback:
        return f"{error}\n{error.traceback.rstrip()}"
    return str(error) or type(error).__name__
