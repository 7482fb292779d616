import os
import re
import shutil
import signal

import numpy as np
import psutil
import pytest
from launching import in_process, mpiexec, unlaunched
from stopping import stop
from support import ROOT, normal, until

from codedla.io.inputs import read_matrix
from codedla.io.stored import checkpoints
from codedla.linalg import adapters, least_squares, systems
from codedla.linalg.control import Control
from codedla.linalg.problem import Problem

SAMPLES = ROOT / "tests" / "samples"
KEEP = ["--checkpoint", "c", "--resume"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", np.diag(np.arange(1.0, 13)) + 1)
    np.save("b.npy", np.arange(12) % 5)
    shutil.copy(SAMPLES / "pets.csv", tmp_path)
    return tmp_path


def local(line, **options):
    return unlaunched("-m", "codedla", *line.split(), "--workers", 2, **options)


def here(line, status=0):
    """Run the command in this process, which has its imports already, and return its output."""
    done = in_process(f"{line} --workers 2")
    assert done.exit_code == status, done.output
    return done.output


def iterations():
    return int(checkpoints.load("c", {})["iterations"]) if os.path.exists("c") else 0


def ranks(job):
    """Return the job's Python processes, the root first."""
    found = [p for p in psutil.Process(job.pid).children(True) if p.name().startswith("python")]
    return sorted(
        found, key=lambda p: int(p.environ().get("PMI_RANK", p.environ().get("PMIX_RANK", 0)))
    )


@pytest.mark.launches
@pytest.mark.real
def test_illc1033_killed_and_resumed(data):
    A, b = (data / f"matrices/converted/illc1033{part}.mtx" for part in ("", "_b"))
    command = ["-m", "codedla", "solve", A, b, "-o", "x.npy", *KEEP]
    for number, victims, status in [
        (signal.SIGKILL, lambda job: ranks(job)[:1], None),
        (signal.SIGTERM, ranks, 4),  # as Slurm does at the time limit
        (signal.SIGUSR1, lambda job: psutil.Process(job.pid).children(), 4),  # to the launcher
    ]:

        def interrupt(job, number=number, victims=victims, goal=iterations() + 300):  # noqa: B008
            until(lambda: iterations() > goal, 60, pause=0.02)
            for process in victims(job):
                process.send_signal(number)

        mpiexec(3, *command, "--checkpoint-every", 0.02, during=interrupt, status=status)
        assert not os.path.exists("x.npy")
    output = mpiexec(3, *command).stdout
    assert int(re.search(r"Going on from iteration (\d+)", output)[1]) > 900
    assert int(re.search(r"Solved in (\d+)", output)[1]) < 4500
    residual = read_matrix(A) @ np.load("x.npy") - read_matrix(b).ravel()
    assert np.linalg.norm(residual) == pytest.approx(0.7521578687, abs=1e-10)


def test_a_kill_in_the_middle_of_a_write(files):
    script = """if True:
        import os, numpy, codedla.cli
        def savez(file, real=numpy.savez, **state):
            real(file, **state)
            if state["iterations"] == 5:
                file.truncate(200), file.flush(), os.kill(os.getpid(), 9)
        numpy.savez = savez
        codedla.cli.main()"""
    line = "solve A.npy b.npy -o x.npy --checkpoint c --checkpoint-every 0"
    unlaunched("-c", script, *line.split(), "--workers", 2, status=None)
    assert len(list(files.glob(".c.*"))) == 1
    assert "Going on from iteration 4" in local(f"{line} --resume").stdout
    np.testing.assert_allclose(np.load("A.npy") @ np.load("x.npy"), np.load("b.npy"), atol=1e-9)
    assert not list(files.glob(".c.*"))


def test_a_signal_ends_a_round_that_is_stuck():
    np.save("A.npy", normal((300, 300)) / np.arange(1, 301) ** 2)
    np.save("b.npy", np.ones(300))

    def interrupt(job):
        until(iterations)
        root, *workers = ranks(job)
        stop([worker.pid for worker in workers])
        until(lambda: root.status() == psutil.STATUS_SLEEPING)
        root.terminate()

    line = "solve A.npy b.npy -o x.npy --checkpoint c --checkpoint-every 0.05"
    done = local(line, during=interrupt, status=4, env={"CODEDLA_GRACE": "0.1"})
    assert f"Stopped after {iterations()} iterations" in done.stderr


@pytest.mark.parametrize("method", ["lsqr", "lsmr", "cg", "gmres"])
def test_stored_checkpoints_resume(method):
    shutil.copy(SAMPLES / f"checkpoint-1-{method}.npz", "c")
    output = here(f"solve A.npy b.npy -o x.npy --method {method} --checkpoint c --resume")
    assert "Going on from iteration 3" in output
    np.testing.assert_allclose(np.load("A.npy") @ np.load("x.npy"), np.load("b.npy"), atol=1e-9)


@pytest.mark.parametrize("method", ["lsqr", "lsmr", "cg", "gmres"])
def test_the_first_formats_recurrences_are_kept(method):
    A, b = np.load("A.npy"), np.load("b.npy")
    stored = checkpoints.load(SAMPLES / f"checkpoint-1-{method}.npz", {})
    found = []
    for state in (None, stored):
        problem, control = Problem(adapters.of(A), b), Control(None, maxiter=6, state=state)
        if "ls" in method:
            found.append(least_squares.run(problem, method, 0, control).x)
        else:
            found.append(systems.run(problem, method, None, None, control).x)
    np.testing.assert_allclose(*found, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "line"),
    [("auto", "solve A.npy B.npy --method auto"), ("svd", "svd wide.npy -k 2 --rtol 1e-12")],
)
def test_checkpoints_of_the_second_format_resume(name, line):
    np.save("B.npy", np.load("A.npy")[:, :2])
    np.save("wide.npy", wide := np.eye(40, 50) * np.arange(1.0, 51) + 1)
    shutil.copy(SAMPLES / f"checkpoint-2-{name}.npz", "c")
    assert "Going on from iteration 1" in local(f"{line} -o x.npy --checkpoint c --resume").stdout
    expected = np.eye(12, 2) if name == "auto" else np.linalg.svd(wide)[1][:2]
    np.testing.assert_allclose(np.load("x.npy"), expected, atol=1e-9)


def test_a_fit_resumes():
    line = "fit pets.csv --model logistic --one-hot coat --drop name --alpha 0.01 -o m"
    shutil.copy(SAMPLES / "checkpoint-1-fit.npz", "c")
    refusal = here(f"{line} --alpha 0.5 --checkpoint c --resume", status=1)
    assert "its alpha was 0.01, not 0.5" in refusal
    output = here(f"{line} --checkpoint c --resume")
    assert "Going on from iteration 3" in output
    first = iterations()
    assert first > 3
    here(f"{line} --checkpoint c --resume")  # from the optimum
    assert iterations() <= first + 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A.npy b.npy", "c exists"),
        ("A.npy b.npy --resume --method cg", "its method was lsqr, not cg"),
        ("A.npy other.npy --resume", "its vector differs"),
    ],
)
def test_another_problem_is_refused(files, line, message):
    shutil.copy(SAMPLES / "checkpoint-1-lsqr.npz", "c")
    np.save("other.npy", np.ones(12))
    assert message in here(f"solve {line} -o x.npy --checkpoint c", status=1)
    assert (files / "c").read_bytes() == (SAMPLES / "checkpoint-1-lsqr.npz").read_bytes()
