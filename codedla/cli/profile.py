"""``codedla profile``."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.job import Job
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_SHAPE = (1024, 2048)  # 16 MiB, so that memory bandwidth counts, as in a real product


@click.command()
@options.output("TRACE", "A CSV file of round, worker, host and seconds.")
@click.option("--rounds", type=click.IntRange(1), default=200, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=0.05,
    show_default=True,
    help="How long a share should take. Choose it like your job's.",
)
@options.emulate
@options.pool
def profile(output: Path, rounds: int, seconds: float, **given: Any) -> None:
    """Time equal work on every worker, for `codedla plan`. Start it as you start your jobs."""
    if given["trace"] is not None:
        raise click.UsageError("profile writes its trace to --output")
    job = Job.take(given | {"trace": output})

    def work(pool: "Pool") -> None:
        matrix = _matrix(0)
        _products(2, matrix)
        start = time.perf_counter()
        _products(10, matrix)
        count = max(1, round(10 * seconds / (time.perf_counter() - start)))
        shares = codedla.CodedSum(
            pool, _products, range(pool.workers), load=_matrix, code="uncoded"
        )
        with progress("profile", job.quiet) as advance:
            for done in range(rounds):
                shares(count)
                advance((done + 1) / rounds)

    def describe() -> None:
        from codedla.stragglers import summary, traces

        trace = traces.load(output)
        ranks = [f"{worker} = rank {int(worker) + 1}" for worker in trace.workers]
        job.say(summary.describe(trace._replace(workers=ranks)))
        emulated = "" if job.emulate is None else ", with emulated times"
        job.say(f"Wrote {output}{emulated}. Next: codedla plan {output}")

    job.run(work)
    Job().run_alone(describe)


def _matrix(part: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).random(_SHAPE)


def _products(count: int, matrix: Any) -> float:
    return sum((matrix @ matrix[0])[0] for _ in range(count))
