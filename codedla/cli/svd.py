"""``codedla svd``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import matrices, options
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job, Status, summary
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.linalg.spectra import Spectrum
    from codedla.pools.pool import Pool


@click.command()
@click.argument("a", type=options.PATH)
@click.option("-k", type=click.IntRange(min=1), required=True, help="How many singular values.")
@options.output("S", "For the values: a .npy, .mtx, .mtx.gz, .csv or .txt file.")
@click.option("--left", type=options.PATH, metavar="U", help="For the left vectors, as columns.")
@click.option("--right", type=options.PATH, metavar="VH", help="For the right vectors, as rows.")
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=1e-8,
    show_default=True,
    help="Each triplet's residual, relative to its value.",
)
@options.max_iter
@options.checkpoint
@options.text
@options.matrix_code
@options.emulate
@options.pool
def svd(
    a: Path,
    k: int,
    output: Path,
    left: Path | None,
    right: Path | None,
    rtol: float,
    max_iter: int | None,
    **given: Any,
) -> None:
    """Write the k largest singular values of A, and their vectors: A is near U @ diag(S) @ VH.

    The status is 0 if found, 3 if not converged, 4 if stopped with a checkpoint, and 1 on failure.
    """
    matrices.refuse_exact(given["code"], "svd")
    keeper = Checkpointer(given)
    paths = left, output, right
    job = Job.take(given, inputs=(a,), outputs=(*paths, keeper.path))

    def work(pool: "Pool") -> Status:
        from codedla.io import outputs
        from codedla.linalg import adapters, spectra
        from codedla.linalg.control import Control

        matrix = matrices.read(job, a)
        for path in filter(None, paths):
            outputs.check_output(path, path != output and matrix.dtype.kind == "c")
        spectra.check_count(k, matrix.shape)
        state = keeper.begin(job, command="svd", k=k, matrix=matrix)
        with progress("set-up", job.quiet) as advance:
            coded = codedla.CodedMatrix(pool, matrix, adjoint=True, progress=advance, **given)
        del matrix
        with matrices.following(job, keeper, "svd") as seen:
            control = Control(rtol, maxiter=max_iter, state=state, seen=seen)
            found = spectra.singular(adapters.of(coded), k, control)
        for place, values in zip(paths, found.answer, strict=True):
            if place is not None:
                outputs.write_matrix(place, values)
        _tell(job, found, ", ".join(map(str, filter(None, paths))))
        job.say(summary(pool))
        return Status.DONE if found.converged else Status.NOT_CONVERGED

    keeper.run(job, work)


def _tell(job: Job, found: "Spectrum", files: str) -> None:
    s = found.answer[1]
    facts = (
        f"{found.iterations} iterations: singular values from {s[0]:.10g} to {s[-1]:.10g}, "
        f"relative residual {found.relative:.2g}. Wrote {files}."
    )
    if found.converged:
        job.say(f"Found in {facts}")
    elif found.stalled:
        job.warn(f"Not converged, stalled after {facts} Rounding allows no less: raise --rtol.")
    else:
        job.warn(f"Not converged, in {facts} Raise --max-iter or --rtol.")
