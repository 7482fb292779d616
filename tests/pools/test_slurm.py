"""The scripts in jobs/, on a private Slurm in a network namespace that has only loopback."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from launching import ENVIRONMENT, TESTS, is_open_mpi, require_ulfm, run
from namespaces import namespace
from support import ROOT, normal, until

pytestmark = pytest.mark.cluster

CONFIGURATION = """
ClusterName=test
FirstJobId={first}
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# Like `sbatch --wait`, which looks only after 2, 10 and 42 seconds.
SUBMIT_AND_WAIT = """
set -e
job=$(sbatch --parsable "$@")
while squeue --noheader --jobs "$job" | grep -q .; do sleep 0.2; done
[[ $(scontrol show job "$job") =~ " ExitCode="([0-9]+):([0-9]+) ]]
exit $((BASH_REMATCH[2] ? 1 : BASH_REMATCH[1]))
"""


@pytest.fixture(scope="module")
def slurm():
    """Yield the prefix that runs a command on the cluster."""
    assert shutil.which("slurmctld"), "install slurm-wlm, munge, libpmix2, libpmi2-0, libpmix-dev"
    with tempfile.TemporaryDirectory() as name, namespace() as inside:
        home, daemons = Path(name), []
        home.chmod(0o755)
        for folder in ("state", "spool"):
            (home / folder).mkdir()
        (home / "key").write_bytes(os.urandom(64))
        (home / "key").chmod(0o600)
        host = socket.gethostname().split(".")[0]
        # A killed MPICH job leaves shared memory, on which a later job with its id hangs.
        first = 1 + secrets.randbelow(60_000_000)
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, host=host, first=first))
        prefix = [*inside.prefix, "env", f"SLURM_CONF={home}/slurm.conf"]
        inside.ip("address add 127.0.0.2/8 dev lo")  # name look-up wants one beside 127.0.0.1
        files = {
            "key-file": "key",
            "socket": "munge.socket",
            "pid-file": "pid",
            "seed-file": "seed",
        }
        munged = ["munged", "-Ff", *(f"--{flag}={home / file}" for flag, file in files.items())]
        try:
            for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
                daemons.append(subprocess.Popen([*prefix, *command], stdin=subprocess.DEVNULL))
                until((home / "munge.socket").exists)
            state = [*prefix, "sinfo", "-h", "-o", "%t"]
            until(lambda: subprocess.run(state, capture_output=True).stdout == b"idle\n", 60)
            yield prefix
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


@pytest.fixture
def submit(slurm, tmp_path):
    def submit(script, *arguments, ranks=5, plugin=None, status=0):
        env = {
            "SLURM_MPI_TYPE": plugin or ("pmix" if is_open_mpi() else "pmi2"),
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }
        output = tmp_path / "output"
        sbatch = [*slurm, "bash", "-c", SUBMIT_AND_WAIT, "sbatch"]
        command = [*sbatch, f"-n{ranks}", "-o", output, f"jobs/{script}", *arguments]
        try:
            run(command, env=env, cwd=ROOT, status=status, seconds=240)
        finally:
            print(output.read_text()[-3000:])
        return output.read_text()

    return submit


SCRIPTS = {path.name for path in (ROOT / "jobs").glob("*.s[bh]*")}


@pytest.mark.parametrize("script", sorted(SCRIPTS - {"requeue.sbatch"}))
def test_each_script(submit, script):
    if "ulfm" in script:
        require_ulfm()
    output = submit(script, ranks=9)
    assert float(re.search(r"residual (\S+)", output)[1]) < 1e-6
    assert "rounds on 8 workers" in output


def test_requeueing(slurm, tmp_path):
    """The test sends the signal that Slurm would, whose timer ticks only twice a minute."""
    A, b = normal((400, 300)), normal(400, seed=1)
    np.save(tmp_path / "A.npy", A)
    np.save(tmp_path / "b.npy", b)
    np.save(tmp_path / "pace.npy", np.full(3, 0.02))
    env = {**os.environ, **ENVIRONMENT, "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}

    def call(*command):
        options = {"env": env, "cwd": tmp_path, "timeout": 60, "text": True}
        return subprocess.check_output([*slurm, *command], **options).strip()

    line = ["solve", "A.npy", "b.npy", "-o", "x.npy"]
    line += ["--emulate", "pace.npy", "--checkpoint-every", "0.1"]
    job = call("sbatch", "--parsable", "-n4", "-o", "log", ROOT / "jobs/requeue.sbatch", *line)
    try:
        until((tmp_path / f"codedla-{job}.checkpoint").exists, 60)
        call("scancel", "--batch", "--signal=USR1", job)
        until(lambda: "JobState=PENDING" in call("scontrol", "show", "job", job), 60)
        # Slurm would wait two minutes. It refuses a restart in the second that the job was ended.
        time.sleep(3)
        call("scontrol", "update", f"JobId={job}", "StartTime=now")
        until(lambda: "JobState=COMPLETED" in call("scontrol", "show", "job", job), 120)
    finally:
        subprocess.run([*slurm, "scancel", "--quiet", job], timeout=60)
        print(log := (tmp_path / "log").read_text())
    assert re.search(r"Stopped after (\d+) .*Going on from iteration \1 .*Solved", log, re.S)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.linalg.lstsq(A, b, None)[0])
    assert not list(tmp_path.glob("*.checkpoint"))


def test_the_embedded_program(submit):
    assert "eigenvalues: 500.000000 501.000000" in submit(
        "srun.sbatch", "jobs/embedded.py", ranks=7
    )


@pytest.mark.parametrize(
    ("script", "fault", "end", "status"),
    [
        ("mpiexec.sbatch", "frozen", "returns", 0),
        ("ulfm.sbatch", "kill-2", "returns", 0),
        ("srun.sbatch", "frozen", "returns", 137),
        ("srun.sbatch", "none", "exit-3", None),
    ],
)
def test_exit_statuses(submit, tmp_path, script, fault, end, status):
    if "ulfm" in script:
        require_ulfm()
    assert "\n19999\n" in submit(
        script, TESTS / "programs/ending.py", tmp_path, fault, end, status=status
    )


def test_the_wrong_plugin_is_refused(submit):
    output = submit("srun.sbatch", ranks=2, plugin="none", status=None)
    assert f"Use `srun --mpi={'pmix' if is_open_mpi() else 'pmi2'}`" in output
    assert "residual" not in output


def test_cpus_per_task_reach_the_step(slurm, tmp_path):
    ask = "import os; os.system('scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID')"
    command = ["-n1", "-c3", "-o", tmp_path / "log", "jobs/srun.sbatch", "-c", ask]
    run([*slurm, "bash", "-c", SUBMIT_AND_WAIT, "sbatch", *command], cwd=ROOT)
    assert re.search(r"CPUs=3 Tasks=1\b", (tmp_path / "log").read_text())


@pytest.mark.parametrize(
    ("task", "typed", "pool"),
    [
        ("bash --norc", "python job.py; exit", "LocalPool"),
        ("bash --norc", "srun --overlap -n3 python job.py; exit", "Pool"),
        ("python job.py", "", "Pool"),
    ],
)
def test_a_terminal(slurm, tmp_path, task, typed, pool):
    (tmp_path / "job.py").write_text(
        "import codedla, pathlib\n"
        "codedla.run(lambda pool: pathlib.Path('pool').write_text(type(pool).__name__), workers=2)"
    )
    env = {"SLURM_MPI_TYPE": "pmix" if is_open_mpi() else "pmi2"}
    terminal, device = os.openpty()
    try:
        os.write(terminal, f"{typed}\n".encode())
        line = f"exec setsid --wait --ctty srun -n3 --pty {task} <> {os.ttyname(device)} >&0"
        run([*slurm, "bash", "-c", line], env=env, cwd=tmp_path, seconds=60)
    finally:
        os.close(device)
        os.close(terminal)
    assert (tmp_path / "pool").read_text() == pool
