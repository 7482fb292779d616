"""The ``codedla`` command. Commands import what they need when they run, so --help is quick."""

import contextlib
import io
import sys

import click

import codedla
from codedla.cli import demo, doctor, fit, multiply, plan, predict, profile, solve, svd
from codedla.pools.mpi import launcher

__all__: list[str] = []


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(codedla.__version__, prog_name="codedla")
def _codedla() -> None:
    """Straggler-tolerant linear algebra. Run it under mpiexec or srun, or alone."""


for _module in (demo, doctor, fit, multiply, plan, predict, profile, solve, svd):
    _codedla.add_command(getattr(_module, _module.__name__.rpartition(".")[2]))


def main() -> None:
    if launcher.is_root():
        _codedla(prog_name="codedla")
        return
    # Every rank parses the same arguments, and the root alone speaks and sets the status. Had
    # another failed first, the launcher might end the root before it had said why.
    with contextlib.suppress(click.ClickException), contextlib.redirect_stdout(io.StringIO()):
        try:
            _codedla(prog_name="codedla", standalone_mode=False)
        except click.Abort:
            sys.exit(130)
