"""``codedla multiply``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli.job import PATH, Job, code_options, emulate_option, pool_options
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.pools.pool import Pool


@click.command()
@click.argument("a", type=PATH)
@click.argument("x", type=PATH)
@click.option(
    "--output", "-o", type=PATH, required=True, metavar="Y", help="A .npy, .mtx or .mtx.gz file."
)
@code_options
@emulate_option
@pool_options
def multiply(
    a: Path,
    x: Path,
    output: Path,
    workers: int | None,
    timeout: float | None,
    report: Path | None,
    quiet: bool,
    emulate: Path | None,
    **code: Any,
) -> None:
    """Write the product Y = A @ X.

    A and X are .npy, sparse .npz or Matrix Market files, which may be gzipped. A is spread over
    the workers, and X, a vector or a block of them, is sent to each.
    """
    job = Job(workers, timeout, report, quiet, emulate, files=(a, x, output))

    def work(pool: "Pool") -> None:
        from codedla.io import matrices

        matrices.check_output(output)
        matrix, vectors = matrices.read_matrix(a), matrices.read_matrix(x)
        if matrix.ndim != 2 or vectors.ndim not in (1, 2) or vectors.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"cannot multiply {a}, of shape {matrix.shape}, by {x}, of shape {vectors.shape}"
            )
        with progress("set-up", quiet) as advance:
            coded = codedla.CodedMatrix(pool, matrix, progress=advance, **code)
        product = coded @ vectors
        matrices.write_matrix(output, product)
        done = pool.report().to_dict()
        job.say(
            f"Wrote {output}: {' x '.join(map(str, product.shape))}, {product.dtype}. "
            f"Code {done['codes'][0]['code']} on {pool.workers} workers: set-up "
            f"{done['setup_seconds']:.3g} s, product {done['round_seconds']['max']:.3g} s"
            f"{' (emulated)' * done['emulated']}."
        )

    job.run(work)
