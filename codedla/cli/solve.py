"""``codedla solve``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job, Status, summary
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.linalg.solve import Solution
    from codedla.pools.pool import Pool


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.output("X", "A .npy, .mtx, .mtx.gz, .csv or .txt file.")
@click.option(
    "--method",
    type=click.Choice(["lsqr", "lsmr", "cg", "gmres"], case_sensitive=False),
    default="lsqr",
    show_default=True,
    help="lsqr and lsmr take any A, gmres a square one, and cg a positive definite one.",
)
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The relative residual to reach.  [default: aim for 1e-12, and accept 1e-8]",
)
@click.option(
    "--max-iter",
    type=click.IntRange(min=1),
    help="Counts resumed runs too.  [default: 20 for each unknown, and at least 10,000]",
)
@click.option("--restart", type=click.IntRange(min=1), help="Steps in a cycle of gmres.")
@options.checkpoint
@options.text
@options.matrix_code
@options.emulate
@options.pool
def solve(
    a: Path,
    b: Path,
    output: Path,
    method: str,
    rtol: float | None,
    max_iter: int | None,
    restart: int | None,
    **given: Any,
) -> None:
    """Write the X that solves A @ X = B, or minimises the residual.

    The status is 0 if solved, 3 if not converged, 4 if stopped with a checkpoint, and 1 on failure.
    """
    if restart and method != "gmres":
        raise click.UsageError("--restart is for --method gmres")
    if given["code"] == "exact":
        raise click.UsageError("--code exact is for integer products, and solve needs real ones")
    keeper = Checkpointer(given)
    job = Job.take(given, inputs=(a, b), outputs=(output, keeper.path))

    def work(pool: "Pool") -> Status:
        from codedla.io import outputs
        from codedla.linalg.solve import METHODS, iterate

        outputs.check_output(output)
        matrix, vector = _read(job, a, b, method)
        outputs.check_output(output, "c" in (matrix.dtype.kind, vector.dtype.kind))
        state = keeper.begin(job, command="solve", method=method, matrix=matrix, vector=vector)
        adjoint = METHODS[method].needs_adjoint
        with progress("set-up", job.quiet) as advance:
            coded = codedla.CodedMatrix(pool, matrix, adjoint=adjoint, progress=advance, **given)
        del matrix
        with progress(method, job.quiet) as advance:

            def seen(state: dict[str, Any]) -> None:
                advance(f"iteration {state['iterations']}, residual {state['estimate']:.1e}")
                keeper.offer(state)

            found = iterate(
                method,
                coded,
                vector,
                rtol=rtol,
                max_iter=max_iter or max(10_000, 20 * coded.shape[1]),
                state=state,
                seen=seen,
                **({"restart": restart} if restart else {}),
            )
        outputs.write_matrix(output, found.x)
        _tell(job, found, method, output, tall=len(vector) > len(found.x))
        job.say(summary(pool))
        return Status.DONE if found.converged else Status.NOT_CONVERGED

    keeper.run(job, work)


def _tell(job: Job, found: "Solution", method: str, output: Path, tall: bool) -> None:
    measures = f"residual {found.residual:.10g}, relative residual {found.relative:.2g}"
    if found.least_squares:
        measures += f" ({found.judged:.2g} for the normal equations)"
    elif found.judged > found.relative:
        measures += f" ({found.judged:.2g} with the rows scaled alike)"
    facts = f"{found.iterations} iterations of {method}: {measures}. Wrote {output}."
    if found.converged:
        job.say(f"Solved in {facts}")
        if found.least_squares and not tall:
            job.warn("The matrix is singular, or nearly so: x only minimises the residual.")
    elif found.stalled:
        job.warn(
            f"Not converged, stalled after {facts} The matrix may be singular or badly scaled: "
            "scale its rows and columns, try another --method, or raise --rtol."
        )
    else:
        job.warn(f"Not converged, in {facts} Raise --max-iter, or try another --method.")


def _read(job: Job, a: Path, b: Path, method: str) -> tuple[Any, Any]:
    import numpy as np

    from codedla.io import inputs

    matrix = inputs.read_matrix(a, job.text, job.warn)
    vector = inputs.read_vector(b, job.text, job.warn)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or len(vector) != matrix.shape[0] or not all(matrix.shape):
        raise ValueError(f"{a} has shape {matrix.shape}, but {b} has {len(vector)} entries")
    if method in ("cg", "gmres") and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{method} needs a square matrix, but {a} is {matrix.shape}; use lsqr")
    if not (finite := np.isfinite(vector)).all():
        raise ValueError(f"{b}: entry {np.argmin(finite) + 1} is NaN or infinite")
    return matrix, vector
