"""``codedla plan``."""

import json
import re
from pathlib import Path
from typing import Any

import click

from codedla.cli import options
from codedla.cli.job import Job


def _bytes(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a size like 500MB or 8GiB")
    return float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")


@click.command()
@click.argument("trace_file", metavar="TRACE", type=options.PATH)
@click.option(
    "--job",
    type=click.Choice(["matrix", "sparse", "sum"]),
    default="matrix",
    show_default=True,
    help="Products with a dense or a sparse matrix, or a sum such as `fit` takes.",
)
@click.option(
    "--memory", default=3.0, show_default=True, help="The most, as a multiple of the data."
)
@click.option("--max-pieces", default=16, show_default=True, help="On each worker.")
@click.option(
    "--message-cost", default=3e-5, show_default=True, help="The root's seconds for a message."
)
@click.option(
    "--size", callback=_bytes, help="The data's, such as 8GB, to find when set-up is repaid."
)
@click.option(
    "--bandwidth", default="1GB", callback=_bytes, show_default=True, help="The root's, a second."
)
@click.option("--rounds", type=int, help="How many the job will run. It needs --size.")
@options.time_scale
@click.option("--plot", type=options.PATH, metavar="FILE", help="Draw a .png, .pdf or .svg figure.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@options.text
def plan(trace_file: Path, plot: Path | None, as_json: bool, **given: Any) -> None:
    """Say whether and how to code, from a TRACE of run times. It needs no MPI.

    TRACE comes from `codedla profile` or --trace, or is another table, a Spark event log or
    Lithops statistics. TRACE:ROUND,WORKER,SECONDS names a table's columns, and TRACE:7 a stage.
    """
    job = Job.take(given, inputs=(trace_file,), outputs=(plot,))

    def work() -> None:
        from codedla.stragglers import planner, plots, summary, traces

        if plot is not None:
            plots.check(plot)
        trace = traces.load(trace_file, job.time_scale, job.text)
        found = planner.plan(trace.times, **given)
        if as_json:
            job.say(json.dumps(found.to_dict() | {"notes": trace.notes}, indent=2))
        else:
            job.say("\n".join([*trace.notes, summary.describe(trace), "", str(found)]))
        if plot is not None:
            plots.draw(plot, trace.times, found)

    job.run_alone(work)
