"""Real MPI jobs, with whichever MPI is installed."""

import gzip
import platform
import sys

import psutil
import pytest
from launching import (
    NO_SHARED_MEMORY,
    NO_SINGLE_COPY,
    TESTS,
    ULFM,
    is_open_mpi,
    mpiexec,
    program,
    require_ulfm,
    run,
)

pytestmark = pytest.mark.launches
both_transports = pytest.mark.parametrize("env", [{}, NO_SINGLE_COPY], ids=["default", "two-copy"])


def test_in_ranks():
    flags = ["-qx", "--with-mpi", "--noconftest", "-p", "no:cacheprovider"]
    done = mpiexec(5, "-m", "pytest", *flags, TESTS / "in_ranks" / "test_run.py")
    assert done.stdout.count(" passed") == 5
    assert "skipped" not in done.stdout


@both_transports
def test_frozen_workers(env):
    assert program("frozen", 9, env=env, seconds=240).stdout == "done\n"


@pytest.mark.parametrize("loss", ["freeze", "kill"])
def test_four_workers_are_lost_one_after_another(loss):
    if loss == "kill":
        require_ulfm()
    assert program("losses", 9, loss, flags=ULFM if loss == "kill" else []).stdout == "done\n"


def test_every_code_with_frozen_workers():
    done = program("every_code", 7)
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.real
def test_dense_forms_of_real_matrices(data):
    done = program("real_files", 9, data / "matrices", env=NO_SHARED_MEMORY, seconds=240)
    assert int(done.stdout) >= 18


@both_transports
def test_chaos(env):
    done = program("chaos", 9, 1000, 1, 0, env=env, seconds=240)
    assert done.stdout.startswith("1000 rounds")
    assert done.stderr.count("stall at") < 3  # the next test's fault, in one run of some dozens


def test_a_worker_frozen_in_a_shared_queue_stalls_the_root_until_it_wakes():
    if is_open_mpi() or platform.machine() != "x86_64":
        pytest.skip("it knows only MPICH's queue, on x86-64")
    if (verdict := program("shared_queue", 4).stdout) == "not allowed\n":
        pytest.skip("needs permission to trace a process")
    assert verdict == "stalled\n"


def test_no_freeze_stalls_a_root_that_shares_no_memory():
    done = program("chaos", 6, 500, 3, 0, env=NO_SHARED_MEMORY, seconds=240)
    assert done.stdout.startswith("500 rounds")
    assert "stall at" not in done.stderr


def test_chaos_with_kills():
    require_ulfm()
    assert "2 kills" in program("chaos", 9, 1000, 2, 2, flags=ULFM, seconds=240).stdout


@both_transports
def test_a_guest_never_aborts(env):
    assert program("guest", 3, env=env).stdout == "done\n"


@pytest.mark.real
def test_many_pools_and_matrices_leak_nothing():
    assert program("churn", 3, seconds=240).stdout == "done\n"


@pytest.mark.skipif(psutil.virtual_memory().available < 8 * 2**30, reason="needs 8 GiB")
def test_blocks_over_2_gib():
    assert program("huge", 2, seconds=240).stdout == "done\n"


def assert_whole(done, folder, ranks):
    assert done.stdout.split()[:20_000] == list(map(str, range(20_000)))
    assert gzip.decompress((folder / "unclosed.gz").read_bytes()) == b"whole"
    assert all((folder / f"atexit-{rank}").exists() for rank in ranks)
    assert all((folder / f"after-{rank}").exists() for rank in ranks if rank)


@pytest.mark.parametrize(
    ("end", "ulfm"),
    [("returns", False), ("exit-0", False), ("slow-worker", False), ("returns", True)],
)
def test_a_good_job_exits_0_without_its_frozen_worker(tmp_path, end, ulfm):
    if ulfm:
        require_ulfm()
    done = program("ending", 5, tmp_path, "frozen", end, flags=ULFM * ulfm)
    assert_whole(done, tmp_path, [0, 1, 3, 4])
    assert "worker 1 (rank 2" in done.stderr


@pytest.mark.parametrize("end", ["returns", "finalize"])
def test_a_worker_that_wakes_late_needs_no_abort(tmp_path, end):
    done = program("ending", 5, tmp_path, "wakes", end)
    assert_whole(done, tmp_path, range(5))
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("fault", "end", "status", "message"),
    [
        ("frozen", "exit-3", 3, ""),
        ("frozen", "main-exits", 3, ""),
        ("frozen", "raises", 1, "the script gave up"),
        ("frozen", "main-raises", 1, "main gave up"),
        ("frozen", "worker-raises", 1, "a worker gave up"),
        ("none", "main-exits", 3, ""),
        ("none", "main-raises", None, "main gave up"),  # while the rest wait in a barrier
        ("kill-1", "returns", None, ""),
    ],
)
def test_a_failed_job_never_exits_0(tmp_path, fault, end, status, message):
    assert message in program("ending", 5, tmp_path, fault, end, status=status).stderr


def test_killed_workers_are_erasures_under_ulfm(tmp_path):
    require_ulfm()
    done = program("ending", 5, tmp_path, "kill-2", "returns", flags=ULFM)
    assert_whole(done, tmp_path, [0, 3, 4])


@pytest.mark.parametrize(
    ("fault", "end", "message"),
    [
        ("kill-3", "returns", "died, which is more than the code can do without"),
        ("root-killed", "returns", "the root died"),
        ("frozen", "exit-3", ""),
        ("kill-1", "exit-3", ""),
        ("frozen", "main-raises", "main gave up"),
        ("frozen", "worker-raises", "a worker gave up"),
        ("none", "main-raises", "main gave up"),
    ],
)
def test_failures_under_ulfm(tmp_path, fault, end, message):
    require_ulfm()
    assert (
        message
        in program("ending", 5, tmp_path, fault, end, flags=ULFM, status=None, seconds=40).stderr
    )


def test_the_wrong_launcher_is_refused():
    # What each of two ranks sees when its MPI library cannot reach the launcher.
    stranger = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}
    done = run([sys.executable, "-m", "codedla", "doctor"], env=stranger, status=1)
    assert f"srun --mpi={'pmix' if is_open_mpi() else 'pmi2'}" in done.stderr
