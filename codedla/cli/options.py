"""The options that commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)  # only the root need see a file


def _group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def output(metavar: str, text: str) -> Callable[[F], F]:
    return click.option("--output", "-o", type=PATH, required=True, metavar=metavar, help=text)


def code(text: str) -> Callable[[F], F]:
    """Add the options that every driver takes by the same names."""
    return _group(
        stragglers,
        click.option("--slow-nodes", default=0, help="Whole hosts that may never answer."),
        click.option("--code", default="auto", show_default=True, help=text),
    )


stragglers = click.option(
    "--stragglers", "-s", default=1, show_default=True, help="Workers that may never answer."
)
matrix_code = _group(
    code("mds, repetition, rs, polar, lt, ldpc, short-dot, exact or uncoded."),
    click.option("--errors", default=0, help="Workers that may answer wrongly."),
    click.option("--pieces", type=int, help="Pieces on each worker; 1 gives the classic scheme."),
)
pool = _group(
    click.option("--workers", type=int, help="Workers to use.  [default: all other ranks]"),
    click.option("--serverless", type=PATH, metavar="CONFIG", help="Use Lithops, with this YAML."),
    click.option("--timeout", type=float, metavar="SECONDS", help="Fail if a round takes longer."),
    click.option("--report", type=PATH, metavar="FILE.json", help="Write the pool's report here."),
    click.option("--trace", type=PATH, metavar="FILE.csv", help="Record the workers' times here."),
    click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors."),
)
time_scale = click.option("--time-scale", default=1.0, help="Multiply the trace's times by this.")
emulate = _group(
    click.option(
        "--emulate",
        type=PATH,
        metavar="TRACE",
        help="Pace the workers by any trace that `plan` reads.",
    ),
    time_scale,
)
text = _group(
    click.option("--decimal", type=click.Choice(".,"), help="The decimal mark in text files."),
    click.option("--header/--no-header", default=None, help="Whether they name their columns."),
    click.option("--encoding", help="Their text encoding.  [default: UTF-8]"),
)
max_iter = click.option(
    "--max-iter",
    type=click.IntRange(min=1),
    help="Counts resumed runs too.  [default: 20 for each unknown, and at least 10,000]",
)
checkpoint = _group(
    click.option(
        "--checkpoint",
        type=PATH,
        metavar="FILE",
        help="Save the state here at intervals. SIGUSR1 or SIGTERM saves it and stops.",
    ),
    click.option(
        "--checkpoint-every",
        type=click.FloatRange(min=0),
        default=60.0,
        show_default=True,
        metavar="SECONDS",
    ),
    click.option("--resume", is_flag=True, help="Go on from the checkpoint, if it exists."),
)
