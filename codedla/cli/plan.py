"""``codedla plan``."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codedla.cli import options
from codedla.cli.job import Job
from codedla.io.plurals import counted

if TYPE_CHECKING:
    from codedla.stragglers.tabular import Trace


def _bytes(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a size like 500MB or 8GiB")
    return float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")


@click.command()
@click.argument("files", metavar="TRACE...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--job",
    type=click.Choice(["matrix", "sparse", "sum", "training"]),
    default="matrix",
    show_default=True,
    help="Products with a dense or a sparse matrix, a sum such as `fit` takes, or a DDP job.",
)
@click.option(
    "--team", is_flag=True, help="Plan for a Team in place of a pool. Training always does."
)
@click.option(
    "--model-size", callback=_bytes, help="The trained weights', such as 100MB, or a team's sum's."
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
    "--bandwidth",
    default="1GB",
    callback=_bytes,
    show_default=True,
    help="Bytes a second, on the root's link or each rank's.",
)
@click.option("--rounds", type=int, help="How many the job will run. It needs --size.")
@click.option(
    "--warm-up",
    type=click.IntRange(min=0),
    metavar="ROUNDS",
    help="Leave out so many first rounds.  [default: those far longer than the rest]",
)
@options.time_scale
@click.option("--plot", type=options.PATH, metavar="FILE", help="Draw a .png, .pdf or .svg figure.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@options.text
def plan(
    files: tuple[Path, ...], warm_up: int | None, plot: Path | None, as_json: bool, **given: Any
) -> None:
    """Say whether and how to code, from a TRACE of run times. It needs no MPI.

    TRACE comes from `codedla profile` or --trace, or is another table, JSON records, a Spark event
    log or Lithops statistics. Several tables, such as one for each rank, are read as one.
    TRACE:ROUND,WORKER,SECONDS names a table's columns, and TRACE:7 a stage.
    """
    job = Job.take(given, inputs=files, outputs=(plot,))

    def work() -> None:
        from codedla.stragglers import planner, plots, summary, traces

        if plot is not None:
            plots.check(plot)
        trace = _warmed(traces.load(*files, scale=job.time_scale, text=job.text), warm_up)
        notes = [trace.taken, *trace.notes] if trace.taken else trace.notes
        found = planner.plan(trace.times, **given)
        if as_json:
            job.say(json.dumps(found.to_dict() | {"notes": notes}, indent=2))
        else:
            job.say("\n".join([*notes, summary.describe(trace), "", str(found)]))
        if plot is not None:
            plots.draw(plot, trace.times, found)

    job.run_alone(work)


def _warmed(trace: "Trace", told: int | None) -> "Trace":
    """Return the trace without its warm-up, which no code would shorten."""
    from codedla.stragglers import summary

    count = summary.warm_up(trace.times) if told is None else told
    if count >= len(trace.times):
        raise ValueError(f"--warm-up {count} leaves none of {counted(len(trace.times), 'round')}")
    if not count:
        return trace
    first = "the first round" if count == 1 else f"the first {count} rounds"
    note = (
        f"left out {first}, of up to {trace.times[:count].max():.3g} s, as warm-up; "
        "--warm-up 0 keeps all"
    )
    return trace._replace(times=trace.times[count:], notes=[*trace.notes, note])
