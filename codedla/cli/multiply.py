"""``codedla multiply``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.job import Job, summary
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.pools.pool import Pool


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("x", type=options.PATH)
@options.output("Y", "A .npy, .mtx, .mtx.gz, .csv or .txt file.")
@options.text
@options.matrix_code
@options.emulate
@options.pool
def multiply(a: Path, x: Path, output: Path, **given: Any) -> None:
    """Write the product Y = A @ X.

    A is spread over the workers, and X, a vector or a block of them, is sent to each.
    """
    job = Job.take(given, inputs=(a, x, output))  # Y may replace X

    def work(pool: "Pool") -> None:
        from codedla.io import inputs, outputs

        outputs.check_output(output)
        matrix, vectors = (inputs.read_matrix(path, job.text, job.warn) for path in (a, x))
        if matrix.ndim != 2 or vectors.ndim not in (1, 2) or vectors.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"cannot multiply {a}, of shape {matrix.shape}, by {x}, of shape {vectors.shape}"
            )
        with progress("set-up", job.quiet) as advance:
            coded = codedla.CodedMatrix(pool, matrix, progress=advance, **given)
        product = coded @ vectors
        outputs.write_matrix(output, product)
        job.say(f"Wrote {output}: {' x '.join(map(str, product.shape))}, {product.dtype}.")
        job.say(summary(pool))

    job.run(work)
