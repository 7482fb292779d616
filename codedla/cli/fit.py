"""``codedla fit``."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job, Status, summary
from codedla.cli.progress import progress
from codedla.io.plurals import counted

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_ESTIMATORS = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "poisson": "PoissonRegression",
}


@click.command()
@click.argument("data", type=options.PATH)
@click.option(
    "--model", "kind", type=click.Choice(list(_ESTIMATORS), case_sensitive=False), required=True
)
@options.output("MODEL", "The file for `codedla predict`.")
@click.option("--target", metavar="COLUMN", help="A name, or a number from 1.  [default: the last]")
@click.option(
    "--one-hot", multiple=True, metavar="COLUMNS", help="Take these as categories, or `all`."
)
@click.option("--drop", multiple=True, metavar="COLUMNS", help="Leave these out.")
@click.option("--test", type=options.PATH, metavar="FILE", help="Score the model on this table.")
@click.option("--alpha", default=0.0, show_default=True, help="The penalty's weight.")
@click.option("--l1-ratio", default=0.0, show_default=True, help="The share of it that is L1.")
@click.option("--intercept/--no-intercept", "fit_intercept", default=True, help="Fit an intercept.")
@click.option("--solver", default="auto", help="cg, lbfgs, newton-cg, proximal, nesterov or gd.")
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
    data: Path,
    kind: str,
    output: Path,
    target: str | None,
    one_hot: tuple[str, ...],
    drop: tuple[str, ...],
    test: Path | None,
    **given: Any,
) -> None:
    """Fit a regression to the table DATA. COLUMNS are names or numbers, with commas between.

    The status is 0 if fitted, 3 if not converged, 4 if stopped with a checkpoint, and 1 on failure.
    """
    keeper = Checkpointer(given)
    job = Job.take(given, inputs=(data, test), outputs=(output, keeper.path))

    def work(pool: "Pool") -> Status:
        model = getattr(codedla.models, _ESTIMATORS[kind])(pool, **given)
        import numpy as np

        from codedla.io import inputs
        from codedla.io.tables.encoding import Encoding
        from codedla.models import targets
        from codedla.models.stored import StoredModel

        table = inputs.read_table(data, job.text)
        encoding = Encoding.learn(table, target, one_hot, drop)
        classes = targets.classes(table, encoding.target) if kind == "logistic" else None
        if classes is not None:
            classes.report_twins(table, encoding.target)
        goal = "the label" if table.labelled and target is None else table.title(encoding.target)

        def prepare(table: Any, places: Any) -> tuple[Any, Any]:
            table.text_advice = "choose another --target, or --model logistic for classes"
            y = targets.read(table, places[encoding.target], kind, classes)
            table.text_advice = "take the column with --one-hot, or leave it out with --drop"
            X = encoding.encode(table, places, y if classes is None else None)
            for note in table.notes:
                job.warn(note)
            return X, y

        sets = {"Training": prepare(table, encoding.columns)}
        del table
        if test is not None:
            sets["Test"] = prepare(*encoding.align(inputs.read_table(test, job.text)))
        X, y = sets["Training"]
        size = f"{counted(len(y), 'row')} and {counted(X.shape[1], 'feature')}"
        job.say(f"{data}: {size}, to predict {goal}.")
        settings = {name: given[name] for name in ("alpha", "l1_ratio", "fit_intercept")}
        state = keeper.begin(job, command="fit", model=kind, **settings, features=X, target=y)
        iterations, converged, coef = _train(job, keeper, model, X, y, state)
        intercept = np.atleast_1d(model.intercept_)
        stored = StoredModel(kind, encoding, classes, coef, intercept, settings)
        stored.save(output)
        facts = f"in {iterations} iterations: objective {model.objective_:.10g}. Wrote {output}."
        if converged:
            job.say(f"Fitted {facts}")
        else:
            job.warn(f"Not converged {facts} A larger --alpha or --max-iter may help.")
        for name, (X, y) in sets.items():
            scores = targets.scores(kind, y, stored.expected(X @ coef.T))
            job.say(f"{name}: {', '.join(f'{key} {value:.6g}' for key, value in scores.items())}.")
        job.say(summary(pool))
        return Status.DONE if converged else Status.NOT_CONVERGED

    keeper.run(job, work)


def _train(
    job: Job, keeper: Checkpointer, model: Any, X: Any, y: Any, state: dict[str, Any] | None
) -> tuple[int, bool, Any]:
    """Return the iterations with those of earlier runs, whether it converged, and the weights."""
    import numpy as np
    from sklearn.exceptions import ConvergenceWarning

    width = X.shape[1]
    used = _columns_in_use(X)

    def coefficients() -> Any:
        found = np.atleast_2d(model.coef_)
        coef = np.zeros((len(found), width))
        coef[:, used] = found
        return coef

    before = int(state["iterations"]) if state else 0
    model.max_iter = max(1, model.max_iter - before)
    with progress("fit", job.quiet) as advance, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)

        def seen(model: Any) -> None:
            advance(f"iteration {before + model.n_iter_}")
            coef = coefficients()
            intercept = np.atleast_1d(model.intercept_)
            keeper.offer(
                {"iterations": before + model.n_iter_, "coef": coef, "intercept": intercept}
            )

        start = (state["coef"][:, used], state["intercept"]) if state else None
        model._fit(X if isinstance(used, slice) else X[:, used], y, None, seen, start)
    others = [each for each in caught if each.category is not ConvergenceWarning]
    for each in others:
        job.warn(str(each.message))
    return before + model.n_iter_, len(others) == len(caught), coefficients()


def _columns_in_use(X: Any) -> Any:
    """Hashed features leave most columns empty, and a solver keeps many vectors of that width."""
    import numpy as np

    if isinstance(X, np.ndarray) or not 0 < X.nnz < X.shape[1] / 2:
        return slice(None)
    return np.unique(X.indices)
