"""``codedla solve``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import matrices, options
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job, Status, summary
from codedla.cli.progress import progress

if TYPE_CHECKING:
    from codedla.linalg.problem import Outcome, Problem
    from codedla.pools.pool import Pool

_SQUARE = ("cg", "minres", "gmres")
_LEAST_SQUARES = ("sketch", "lsqr", "lsmr")
_FLAGS = {"M": "preconditioner", "maxiter": "max-iter"}


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.output("X", "A .npy, .mtx, .mtx.gz, .csv or .txt file.")
@click.option(
    "--method",
    type=click.Choice(["auto", *_LEAST_SQUARES, *_SQUARE], case_sensitive=False),
    help="sketch, lsqr and lsmr take any A, gmres a square one, minres a symmetric one, and cg a "
    "positive definite one. auto chooses.  [default: lsqr, or auto with --preconditioner]",
)
@click.option(
    "--preconditioner",
    type=click.Choice(["jacobi", "nystrom"], case_sensitive=False),
    help="For a square A. nystrom suits a positive definite one with a few large eigenvalues.",
)
@click.option(
    "--damp",
    type=click.FloatRange(min=0),
    default=0.0,
    help="Minimise |B - A X|^2 + DAMP^2 |X|^2.",
)
@click.option("--x0", type=options.PATH, metavar="FILE", help="A first guess at X.")
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The relative residual to reach.  [default: aim for 1e-12, and accept 1e-8]",
)
@options.max_iter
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
    method: str | None,
    preconditioner: str | None,
    damp: float,
    x0: Path | None,
    rtol: float | None,
    max_iter: int | None,
    restart: int | None,
    **given: Any,
) -> None:
    """Write the X that solves A @ X = B, or minimises the residual. B may have several columns.

    The status is 0 if solved, 3 if not converged, 4 if stopped with a checkpoint, and 1 on failure.
    """
    name = method or ("auto" if preconditioner else "lsqr")
    _check_flags(name, preconditioner, damp, restart)
    matrices.refuse_exact(given["code"], "solve")
    keeper = Checkpointer(given)
    job = Job.take(given, inputs=(a, b, x0), outputs=(output, keeper.path))

    def work(pool: "Pool") -> Status:
        from codedla.io import outputs
        from codedla.linalg import adapters, least_squares, systems
        from codedla.linalg.control import Control
        from codedla.linalg.problem import Problem

        outputs.check_output(output)
        matrix = matrices.read(job, a)
        vector = _read_block(job, b, a, matrix.shape, 0)
        guess = None if x0 is None else _read_block(job, x0, a, matrix.shape, 1)
        square = matrix.shape[0] == matrix.shape[1]
        if (name in _SQUARE or preconditioner) and not square:
            needer = "--preconditioner" if preconditioner else name
            raise ValueError(
                f"{needer} needs a square matrix, but {a} is {matrix.shape}; use --method sketch"
            )
        arrays = [each for each in (matrix, vector, guess) if each is not None]
        outputs.check_output(output, any(each.dtype.kind == "c" for each in arrays))
        settings = {"method": name, "preconditioner": preconditioner, "damp": damp or None}
        state = keeper.begin(job, command="solve", **settings, matrix=matrix, vector=vector)
        fits = name in _LEAST_SQUARES or bool(damp) or not square
        with progress("set-up", job.quiet) as advance:
            coded = codedla.CodedMatrix(pool, matrix, adjoint=fits, progress=advance, **given)
        del matrix, arrays
        problem = Problem(adapters.of(coded), vector, guess)
        with matrices.following(job, keeper, name) as seen:
            control = Control(rtol, maxiter=max_iter, state=state, seen=seen)
            if fits:
                outcome = least_squares.run(problem, name, damp, control)
            else:
                outcome = systems.run(problem, name, preconditioner, restart, control)
        outputs.write_matrix(output, problem.restored(outcome.x))
        _tell(job, problem, outcome, output, damp)
        job.say(summary(pool))
        return Status.DONE if outcome.converged.all() else Status.NOT_CONVERGED

    keeper.run(job, work)


def _check_flags(method: str, preconditioner: str | None, damp: float, restart: int | None) -> None:
    if restart and method != "gmres":
        raise click.UsageError("--restart is for --method gmres")
    if damp and method in _SQUARE:
        raise click.UsageError("--damp is for --method auto, sketch, lsqr or lsmr")
    if preconditioner and (damp or method in _LEAST_SQUARES):
        raise click.UsageError(
            "--preconditioner is for --method auto, cg, minres or gmres, without --damp; "
            "--method sketch preconditions least squares"
        )


def _tell(job: Job, problem: "Problem", outcome: "Outcome", output: Path, damp: float) -> None:
    residual = (problem.scales * outcome.relative)[outcome.worst]
    facts = (
        f"{outcome.iterations} iterations of {outcome.title}: "
        f"residual {residual:.10g}, {outcome.measures()}. Wrote {output}."
    )
    rows, columns = problem.A.shape
    if not outcome.converged.all():
        ending = "stalled after" if outcome.stalled else "in"
        job.warn(f"Not converged, {ending} {facts} {outcome.remedy(_flag)}")
        return
    job.say(f"Solved in {facts}")
    if outcome.fitted.any() and rows <= columns and not damp:
        job.warn("The matrix is singular, or nearly so: x only minimises the residual.")


def _flag(name: str, value: str) -> str:
    return f"--{_FLAGS.get(name, name)} {value}".rstrip()


def _read_block(job: Job, path: Path, a: Path, shape: tuple[int, int], axis: int) -> Any:
    """Return a vector, which may be stored as a row, or a block of them."""
    import numpy as np

    from codedla.drivers.operands.operand import dense

    values = matrices.read(job, path)
    length = shape[axis]
    if values.shape[0] != length and values.shape != (1, length):
        single = min(values.shape) == 1
        size = f"{max(values.shape)} entries" if single else f"shape {values.shape}"
        raise ValueError(f"{a} has shape {shape}, but {path} has {size}")
    values = np.array(dense(str(path), values)).reshape(length, -1)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"{path}: entry {np.argmin(finite) + 1} is NaN or infinite")
    return values[:, 0] if values.shape[1] == 1 else values
