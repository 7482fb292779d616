"""The work of ``codedla fit``, on one table that the root reads or on files that workers do."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from codedla._checks import Array
from codedla.cli.checkpointing import Checkpointer
from codedla.cli.job import Job
from codedla.cli.progress import progress
from codedla.io.tables.table import Table
from codedla.models import scores
from codedla.models.files import Files
from codedla.models.parts import Part
from codedla.models.rows import HeldRows, Rows
from codedla.models.stored import StoredModel
from codedla.models.tables import Layout, Recipe
from codedla.pools.pool import Pool


class _OneFile:
    """It has the attributes of `Files`."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        table = recipe.read(path)
        self.name = str(path)
        self.layout = recipe.layout(table)
        titles = {column: table.title(column) for column in self.layout.categorical}
        table.notes += self.layout.review(table.path, titles)
        self.X, self.y, self.weights = self.layout.data(table, self.layout.encoding.columns)
        self.notes = table.notes
        self.goal = recipe.goal(table, self.layout)
        self.rows = table.rows
        self.identity = {"features": self.X, "target": self.y, "weighting": self.weights}

    def columns_in_use(self) -> Any:
        """Hashed features leave most columns empty, and a solver keeps many vectors that wide."""
        X = self.X
        if isinstance(X, np.ndarray) or not 0 < X.nnz < X.shape[1] / 2:
            return slice(None)
        return np.unique(X.indices)


class Outcome(NamedTuple):
    coef: Array
    intercept: Array
    iterations: int  # with those of earlier runs
    converged: bool
    scores: Callable[[StoredModel], str]  # on the training rows


def source(pool: Pool, paths: Sequence[Path], recipe: Recipe, digests: bool) -> _OneFile | Files:
    return _OneFile(paths[0], recipe) if len(paths) == 1 else Files(pool, paths, recipe, digests)


def held_out(job: Job, given: Table, layout: Layout) -> tuple[Any, Array]:
    table, places = layout.encoding.align(given)
    X, y, _ = layout.data(table, places, weighted=False)
    for note in table.notes:
        job.warn(note)
    return X, y


@contextlib.contextmanager
def trained(
    job: Job, keeper: Checkpointer, model: Any, data: _OneFile | Files, state: dict[str, Any] | None
) -> Iterator[Outcome]:
    """Fit the model, and keep the rows on the workers for as long as they may be scored."""
    used = data.columns_in_use()
    before = int(state["iterations"]) if state else 0
    start = (state["coef"][:, used], state["intercept"]) if state else None
    model.max_iter = max(1, model.max_iter - before)

    def standing() -> dict[str, Any]:
        found = np.atleast_2d(model.coef_)
        coef = np.zeros((len(found), data.layout.encoding.features))
        coef[:, used] = found
        intercept = np.atleast_1d(model.intercept_)
        return {"iterations": before + model.n_iter_, "coef": coef, "intercept": intercept}

    def seen(model: Any) -> None:
        advance(f"iteration {before + model.n_iter_}{model._status}")
        keeper.offer(standing())

    with contextlib.ExitStack() as stack:
        with progress("fit", job.quiet) as advance, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            if isinstance(data, Files):
                fitted = model._fitted_parts(data.paths, data.loader(used), seen, start)
                score = partial(_scores_there, stack.enter_context(fitted), used)
            else:
                X = data.X if isinstance(used, slice) else data.X[:, used]
                model._fit(X, data.y, data.weights, seen, start)
                score = partial(scores_here, data.X, data.y)
        others = [each for each in caught if each.category is not ConvergenceWarning]
        for each in others:
            job.warn(str(each.message))
        yield Outcome(**standing(), converged=len(others) == len(caught), scores=score)


def scores_here(X: Any, y: Array, model: StoredModel) -> str:
    found = scores.of(model, HeldRows([Part(X, y)]))
    if model.classes is not None and len(model.coef) == 1 and set(y.tolist()) == {0, 1}:
        found["AUC"] = roc_auc_score(y, model.expected(X @ model.coef.T)[:, 1])
    return _listed(found)


def _scores_there(rows: Rows, used: Any, model: StoredModel) -> str:
    """There is no AUC, which would bring every row's score to the root."""
    return _listed(scores.of(dataclasses.replace(model, coef=model.coef[:, used]), rows))


def _listed(found: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.6g}" for name, value in found.items())
