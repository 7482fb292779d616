"""``codedla fit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job, Status, summary
from codedla.io.plurals import counted

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_ESTIMATORS = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "poisson": "PoissonRegression",
}


@click.command()
@click.argument("data", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--model", "kind", type=click.Choice(list(_ESTIMATORS), case_sensitive=False), required=True
)
@options.output("MODEL", "The file for `codedla predict`.")
@click.option("--target", metavar="COLUMN", help="A name, or a number from 1.  [default: the last]")
@click.option(
    "--one-hot", multiple=True, metavar="COLUMNS", help="Take these as categories, or `all`."
)
@click.option("--drop", multiple=True, metavar="COLUMNS", help="Leave these out.")
@click.option("--weights", metavar="COLUMN", help="Count each row so many times.")
@click.option(
    "--class-weight",
    type=click.Choice(["balanced"], case_sensitive=False),
    help="Give every class the same total weight.",
)
@click.option("--test", type=options.PATH, metavar="FILE", help="Score the model on this table.")
@click.option("--alpha", default=0.0, show_default=True, help="The penalty's weight.")
@click.option("--l1-ratio", default=0.0, show_default=True, help="The share of it that is L1.")
@click.option("--intercept/--no-intercept", "fit_intercept", default=True, help="Fit an intercept.")
@click.option(
    "--solver", default="auto", help="newton, cg, lbfgs, newton-cg, proximal, nesterov or gd."
)
@click.option("--tol", type=float, help="The scaled gradient to stop at.")
@click.option(
    "--max-iter",
    type=click.IntRange(min=1),
    default=10_000,
    show_default=True,
    help="Counts resumed runs too.",
)
@options.checkpoint
@options.text
@options.code("A gradient code such as repetition or cyclic, or a matrix code such as mds.")
@options.emulate
@options.pool
def fit(
    data: tuple[Path, ...],
    kind: str,
    output: Path,
    target: str | None,
    one_hot: tuple[str, ...],
    drop: tuple[str, ...],
    weights: str | None,
    class_weight: str | None,
    test: Path | None,
    **given: Any,
) -> None:
    """Fit a regression to the table DATA. COLUMNS are names or numbers, with commas between.

    Several files count as one table. Then the workers read them, and the root does not.

    The status is 0 if fitted, 3 if not converged, 4 if stopped with a checkpoint, and 1 on failure.
    """
    if class_weight is not None:
        if kind != "logistic":
            raise click.UsageError("--class-weight needs --model logistic")
        given["class_weight"] = class_weight
    keeper = Checkpointer(given)
    job = Job.take(given, inputs=(*data, test), outputs=(output, keeper.path))

    def work(pool: "Pool") -> Status:
        model = getattr(codedla.models, _ESTIMATORS[kind])(pool, **given)
        from codedla.cli import training
        from codedla.models.stored import StoredModel
        from codedla.models.tables import Recipe

        recipe = Recipe(kind, target, one_hot, drop, weights, job.text)
        source = training.source(pool, data, recipe, digests=keeper.path is not None)
        layout = source.layout
        for note in source.notes:
            job.warn(note)
        held_out = None if test is None else training.held_out(job, recipe.read(test), layout)
        size = f"{counted(source.rows, 'row')} and {counted(layout.encoding.features, 'feature')}"
        job.say(f"{source.name}: {size}, to predict {source.goal}.")
        settings = {name: given[name] for name in ("alpha", "l1_ratio", "fit_intercept")}
        problem = settings | {"class_weight": class_weight} | source.identity
        state = keeper.begin(job, command="fit", model=kind, **problem)
        with training.trained(job, keeper, model, source, state) as done:
            fitted = done.coef, done.intercept
            stored = StoredModel(kind, layout.encoding, layout.classes, *fitted, settings)
            stored.save(output)
            objective = f"objective {model.objective_:.10g}"
            facts = f"in {done.iterations} iterations: {objective}. Wrote {output}."
            if done.converged:
                job.say(f"Fitted {facts}")
            else:
                job.warn(f"Not converged {facts} A larger --alpha or --max-iter may help.")
            job.say(f"Training: {done.scores(stored)}.")
        if held_out is not None:
            job.say(f"Test: {training.scores_here(*held_out, stored)}.")
        job.say(summary(pool))
        return Status.DONE if done.converged else Status.NOT_CONVERGED

    keeper.run(job, work)
