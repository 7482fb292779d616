"""``codedla predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import codedla
from codedla.cli import options
from codedla.cli.job import Job, summary
from codedla.io.plurals import counted

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_POOLED = (
    "stragglers",
    "slow_nodes",
    "code",
    "emulate",
    "workers",
    "serverless",
    "timeout",
    "report",
    "trace",
)


@click.command()
@click.argument("model", type=options.PATH)
@click.argument("data", type=options.PATH)
@options.output("OUT", "A .csv, .txt, .npy or .mtx file.")
@click.option("--probabilities", is_flag=True, help="Write each class's probability instead.")
@options.text
@options.code("As for multiply, but auto is repetition.")
@options.emulate
@options.pool
def predict(model: Path, data: Path, output: Path, probabilities: bool, **given: Any) -> None:
    """Apply a MODEL from `codedla fit` to the table DATA, whose columns are matched by name.

    One product is quicker than sending the data anywhere, so workers are used only if one of
    their options is given.
    """
    job = Job.take(given, inputs=(model, data), outputs=(output,))

    def work(pool: "Pool | None" = None) -> None:
        from codedla.io import inputs, outputs
        from codedla.models.stored import StoredModel

        outputs.check_output(output)
        stored = StoredModel.load(model)
        if probabilities and stored.classes is None:
            raise ValueError(
                f"--probabilities needs a logistic model, and {model} is {stored.kind}"
            )
        table, places = stored.encoding.align(inputs.read_table(data, job.text))
        X = stored.encoding.encode(table, places)
        for note in table.notes:
            job.warn(note)
        if pool is not None:
            given["code"] = "repetition" if given["code"] == "auto" else given["code"]
            X = codedla.CodedMatrix(pool, X, **given)
        expected = stored.expected(X @ stored.coef.T)
        if probabilities and stored.classes is not None:
            outputs.write_matrix(output, expected, [f"P({c})" for c in stored.classes.values])
        else:
            outputs.write_matrix(output, stored.predictions(expected), ["prediction"])
        job.say(f"Wrote {output}: {counted(table.rows, 'row')}.")
        if pool is not None:
            job.say(summary(pool))

    source = click.get_current_context().get_parameter_source
    if any(source(name) is not ParameterSource.DEFAULT for name in _POOLED):
        job.run(work)
    else:
        job.run_alone(work)
