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

_LARGE = 256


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

    A is spread over the workers, and X, a vector or a block of them, is sent to each. If both are
    large and dense, or the code is khatri-rao, polynomial or matdot, both are cut.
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
        if _cuts_both(matrix, vectors, given):
            shared = {name: given[name] for name in ("stragglers", "slow_nodes", "code")}
            product = codedla.matmul(pool, matrix, vectors, **shared)
        else:
            with progress("set-up", job.quiet) as advance:
                coded = codedla.CodedMatrix(pool, matrix, progress=advance, **given)
            product = coded @ vectors
        outputs.write_matrix(output, product)
        job.say(f"Wrote {output}: {' x '.join(map(str, product.shape))}, {product.dtype}.")
        job.say(summary(pool))

    job.run(work)


def _cuts_both(A: Any, X: Any, given: dict[str, Any]) -> bool:
    from codedla import _checks
    from codedla.codes import schemes
    from codedla.codes.products import two_sided

    code = given["code"]
    one_sided = given["errors"] or given["pieces"] is not None
    if code in two_sided.SCHEMES and code not in schemes.SCHEMES:
        if one_sided:
            raise ValueError(f"--code {code} takes neither --errors nor --pieces")
        return True
    if one_sided or _checks.sparse(A) or code not in ("auto", *two_sided.SCHEMES):
        return False
    # Otherwise sending all of X to every worker moves fewer bytes than cutting it would.
    return X.ndim == 2 and min(len(A), X.shape[1]) >= _LARGE and 4 * X.shape[1] >= len(A)
