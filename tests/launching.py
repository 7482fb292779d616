"""Starting MPI jobs from tests, each under a time limit."""

import functools
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

TESTS = Path(__file__).parent
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,uct,ofi",
    "UCX_TLS": "self,sm",
}
MPIEXEC = shutil.which("mpiexec", path=ENVIRONMENT["PATH"])
ULFM = ["--with-ft", "ulfm", "--mca", "async_mpi_finalize", "1"]
NO_SHARED_MEMORY = {  # as if each rank had a host of its own
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
NO_SINGLE_COPY = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "OMPI_MCA_smsc": "^cma,xpmem,knem"}


@functools.cache
def launcher_version():
    if MPIEXEC is None:
        pytest.skip("mpiexec was not found; install the mpich or openmpi extra")
    return subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout


def is_open_mpi():
    return "Open MPI" in launcher_version() or "OpenRTE" in launcher_version()


def require_ulfm():
    if "(Open MPI) 5" not in launcher_version():
        pytest.skip("needs Open MPI 5, for ULFM")


def run(command, *, seconds=120, env=None, status=0, during=None, **options):
    """Run a command, and check its status (None: any but 0) and that it left no process.

    ``during(process)`` is called while it runs.
    """
    mark = secrets.token_hex(8)
    environment = {**os.environ, **ENVIRONMENT, **(env or {}), "CODEDLA_TEST_JOB": mark}
    command = ["timeout", "-k", "5", str(seconds), *map(str, command)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes, **options) as process:
        try:
            if during:
                during(process)
            output = process.communicate(timeout=seconds + 15)
        finally:
            left = _end_leftovers(mark)
    done = subprocess.CompletedProcess(command, process.returncode, *output)
    story = f"status {done.returncode}\n{done.stdout[-600:]}\n{done.stderr[-6000:]}"
    assert done.returncode != 124, f"the job hung: {story}"
    assert done.returncode != 0 if status is None else done.returncode == status, story
    assert not left, f"processes were left: {left}"
    return done


def _end_leftovers(mark):
    end = time.monotonic() + 5
    while True:
        left = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("CODEDLA_TEST_JOB") == mark
        ]
        if not left or time.monotonic() > end:
            break
        time.sleep(0.1)
    for process in left:
        process.kill()
    return left


def mpiexec(ranks, *arguments, flags=(), **options):
    """Run Python with these arguments on ``ranks`` ranks."""
    flags = [*["--oversubscribe"] * is_open_mpi(), *flags]
    return run([MPIEXEC, *flags, "-n", ranks, sys.executable, *arguments], **options)


def program(name, ranks, *arguments, **options):
    return mpiexec(ranks, TESTS / "programs" / f"{name}.py", *arguments, **options)


def unlaunched(*arguments, **options):
    return run([sys.executable, *arguments], **options)


def in_process(line):
    """Run a codedla command here, on a local pool."""
    from click.testing import CliRunner

    from codedla.cli import _codedla

    return CliRunner().invoke(_codedla, line.split(), catch_exceptions=False)
