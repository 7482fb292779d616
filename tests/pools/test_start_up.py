"""Starting MPI: ranks that never come, the thread level, and what sites differ in."""

import os
import sys

import pytest
from launching import ULFM, is_open_mpi, mpiexec, require_ulfm, run, unlaunched
from support import ROOT

from codedla.pools.mpi import launcher

# The root joins the others only once one of them has complained.
LATE_ROOT = """
import os, pathlib, sys, time
import codedla
from codedla.pools.root import patience
patience.WARN_SECONDS = 0.05
from codedla.pools.mpi import launcher
{start}
log = pathlib.Path("log")
if launcher.is_root():
    while "(rank 0)" not in log.read_text():
        time.sleep(0.01)
else:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
codedla.run(lambda pool: print("done"))
"""


@pytest.mark.launches
@pytest.mark.parametrize(("rank", "leave"), [(0, "1 / 0"), (3, "exit(3)")])
def test_a_rank_that_fails_before_run_ends_the_job(rank, leave):
    script = f"""if True:
        import os, codedla
        if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "{rank}":
            {leave}
        codedla.run(print)"""
    done = mpiexec(4, "-c", script, status=None, seconds=30)
    assert ("ZeroDivisionError" in done.stderr) == (rank == 0)
    assert is_open_mpi() or "another rank ended before it called codedla.run" in done.stderr


@pytest.mark.launches
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"], ids=["before", "after"])
def test_waiting_ranks_say_whom_they_wait_for(tmp_path, start):
    (tmp_path / "log").touch()
    done = mpiexec(2, "-c", LATE_ROOT.format(start=start), cwd=tmp_path, seconds=60)
    assert done.stdout == "done\n"
    assert "start-up has waited" in (tmp_path / "log").read_text()


@pytest.mark.launches
@pytest.mark.parametrize(
    ("choice", "level"),
    [
        ("", "SERIALIZED"),
        ("mpi4py.rc.thread_level = 'multiple'", "MULTIPLE"),
        ("os.environ['MPI4PY_RC_THREAD_LEVEL'] = 'multiple'", "MULTIPLE"),
    ],
)
def test_the_thread_level(choice, level):
    script = f"""if True:
        import os, mpi4py, codedla
        {choice}
        if codedla.run(bool):
            from mpi4py import MPI
            print(MPI.Query_thread() == MPI.THREAD_{level})"""
    assert mpiexec(2, "-c", script).stdout == "True\n"


@pytest.mark.launches
def test_the_doctor_names_the_cost_of_ulfm():
    require_ulfm()
    assert "UCX and PSM2" in mpiexec(2, "-m", "codedla", "doctor", flags=ULFM).stdout


def test_advice_for_vendors_libraries():
    launch = launcher.Launch("srun", 0, 2)
    assert "I_MPI_PMI_LIBRARY" in launcher.mismatch(launch, "Intel MPI")
    assert "I_MPI_PMI_LIBRARY" not in launcher.mismatch(launch, "MPICH")
    script = "import codedla; codedla.run(print)"
    env = {"PMI_RANK": "0", "PMI_SIZE": "2", "MPI4PY_LIBMPI": "absent.so"}
    assert "cray-mpich-abi" in unlaunched("-c", script, env=env, status=1).stderr


@pytest.mark.parametrize(("mode", "expected"), [("-m", "None"), ("+m", "Launch(launcher='srun'")])
def test_a_command_typed_in_sruns_shell_is_no_rank(mode, expected):
    """Job control (-m) tells an interactive shell from a script that wraps each rank."""
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "9", "SLURM_PTY_PORT": "5"}
    ask = "from codedla.pools.mpi import launcher; print(launcher.detect())"
    line = f"set {mode}; SLURM_TASK_PID=$$ {sys.executable} -c '{ask}'; exit"
    assert run(["setsid", "--wait", "bash", "-c", line], env=step).stdout.startswith(expected)


@pytest.mark.parametrize(
    ("site", "variables", "expected"),
    [
        ("none", {}, "pmi2 --kill-on-bad-exit"),
        ("(null)", {"SLURM_MPI_TYPE": "pmix"}, "pmix --kill-on-bad-exit"),
        ("cray_shasta", {"SLURM_CPUS_PER_TASK": "4"}, "unset --cpus-per-task=4 --kill-on-bad-exit"),
    ],
)
def test_what_the_script_asks_of_srun(tmp_path, site, variables, expected):
    stand_ins = {
        "scontrol": f"echo 'MpiDefault              = {site}'",
        "srun": 'echo "${SLURM_MPI_TYPE:-unset}" "$@"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", **variables}
    done = run(["bash", ROOT / "jobs/srun.sbatch", "job.py"], env=env)
    assert done.stdout == f"{expected} python job.py\n"
