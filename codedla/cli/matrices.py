"""What the commands that iterate on a matrix share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job
from codedla.cli.progress import progress


def refuse_exact(code: str, command: str) -> None:
    if code == "exact":
        raise click.UsageError(
            f"--code exact is for integer products, and {command} needs real ones"
        )


def read(job: Job, path: Path) -> Any:
    """Return a matrix with some entries. A vector is one column."""
    from codedla.io import inputs

    matrix = inputs.read_matrix(path, job.text, job.warn)
    if matrix.ndim not in (1, 2) or not all(matrix.shape):
        raise ValueError(f"{path} has shape {matrix.shape}, but must be a matrix with some entries")
    return matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix


@contextlib.contextmanager
def following(
    job: Job, keeper: Checkpointer, label: str
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that shows a solver's state as progress, and offers it for saving."""
    import numpy as np

    with progress(label, job.quiet) as advance:

        def seen(state: dict[str, Any]) -> None:
            advance(f"iteration {state['iterations']}, residual {np.max(state['estimate']):.1e}")
            keeper.offer(state)

        yield seen
