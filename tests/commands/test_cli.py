import json
import os
import re
import subprocess
import sys

import click
import numpy as np
import pytest
import scipy.sparse
from launching import in_process, mpiexec, unlaunched
from support import assert_product, normal

from codedla.cli import _codedla, progress
from codedla.io.matrices.matrix_market import mmread

A, X = normal((30, 8)), normal((8, 2))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", A)
    np.save("X.npy", X)
    np.save("nan.npy", A * np.nan)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "A.npy").read_bytes()[:-9])
    (tmp_path / "trace.csv").write_text("round,worker,seconds\n0,0,0\n0,1,inf\n")
    return tmp_path


def test_multiply_with_a_trace_and_a_report(files):
    done = in_process(
        "multiply A.npy X.npy -o Y.mtx.gz --emulate trace.csv --report r.json --code rs"
    )
    assert "Wrote Y.mtx.gz: 30 x 2" in done.output
    assert "; 1 straggler skipped in 1 round (1 late reply)." in done.output
    assert_product(mmread("Y.mtx.gz"), A, X)
    report = json.loads((files / "r.json").read_text())
    assert (report["rounds"], report["codes"][0]["code"]) == (1, "rs")
    assert [worker["late_rounds"] for worker in report["workers"]] == [0, 1]


def test_the_summary_counts_stragglers_apart_from_their_replies(files):
    np.save("b.npy", A[:, 0])
    output = in_process("solve A.npy b.npy -o x.npy --emulate trace.csv").output
    assert re.search(r"; 1 straggler skipped in (\d\d+) rounds \(\1 late replies\)", output)


NEEDS = {
    "fit": "A --model linear -o m",
    "multiply": "A X -o Y",
    "plan": "t",
    "predict": "m A -o Y",
    "profile": "-o t",
    "solve": "A X -o Y",
    "svd": "A -k 1 -o S",
}
REAL_OPTIONS = [
    (name, option.opts[0])
    for name, command in _codedla.commands.items()
    for option in command.params
    if isinstance(option.type, click.types.FloatParamType)
]


@pytest.mark.parametrize(("command", "option"), REAL_OPTIONS)
def test_no_option_takes_nan(command, option):
    done = in_process(f"{command} {NEEDS.get(command, '')} {option} nan")
    assert done.exit_code == 2
    assert f"{option} must be a number, not nan" in done.output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A.npy A.npy -o Y.npy", "cannot multiply A.npy, of shape (30, 8), by A.npy"),
        ("nan.npy X.npy -o Y.npy", "NaN or infinity"),
        ("absent.npy X.npy -o Y.npy", "absent.npy: No such file"),
        ("cut.npy X.npy -o Y.npy", "cut.npy: it is truncated"),
        ("A.npy X.npy -o Y.xlsx", "must end in .npy"),
        ("A.npy X.npy -o absent/Y.npy", "does not exist"),
        ("absent.npy X.npy -o /proc/Y.npy", "cannot write /proc/Y.npy: no file can be made in"),
        ("absent.npy X.npy -o Y.npy --trace /proc/t", "cannot write /proc/t: no file can be"),
        ("A.npy X.npy -o Y.npy --report A.npy", "would overwrite"),
        ("A.npy X.npy -o Y.npy --code turbo", "unknown code"),
        ("A.npy X.npy -o Y.npy -s 2", "less than the 2 workers"),
        ("A.npy X.npy -o Y.npy --slow-nodes 1", "1 host"),
        ("A.npy X.npy -o Y.npy --emulate absent.csv", "absent.csv: No such file"),
        ("A.npy X.npy -o Y.npy --emulate trace.csv -s 0 --timeout 0.5", "waiting for worker 1"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(files, line, message):
    before = {path: path.read_bytes() for path in files.iterdir()}
    done = in_process(f"multiply {line} --workers 2")
    assert (done.exit_code, len(done.output.splitlines())) == (1, 1)
    assert message in done.output
    assert {path: path.read_bytes() for path in files.iterdir()} == before


@pytest.mark.launches
@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("multiply cut.npy X.npy -o Y.npy", 1, "truncated"),
        ("multiply A.npy X.npy -o Y.npy --emulate absent.csv", 1, "No such file"),
        ("multiply A.npy X.npy -o Y.npy --workers 9", 1, "needs 10 ranks"),
        ("multiply A.npy", 2, "Missing argument"),
        ("--help", 0, "Usage"),
    ],
)
def test_only_the_root_speaks(files, line, status, message):
    done = mpiexec(3, "-m", "codedla", *line.split(), status=status, cwd=files)
    assert (done.stdout + done.stderr).count(message) == 1
    assert "Traceback" not in done.stderr


@pytest.mark.launches
@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "ranks"), [("west0479.mtx", 9), ("e05r0200.mtx.gz", 4), ("converted/well1850.npz", 3)]
)
def test_multiply_real_files_under_mpiexec(files, data, name, ranks):
    path = data / "matrices" / name
    matrix = scipy.sparse.load_npz(path) if path.suffix == ".npz" else mmread(path)
    np.save("x.npy", x := normal(matrix.shape[1]))
    done = mpiexec(ranks, "-m", "codedla", "multiply", path, "x.npy", "-o", "y.npy", "-q")
    assert done.stdout == ""
    assert_product(np.load("y.npy"), matrix, x)


@pytest.mark.launches
@pytest.mark.real
def test_demo():
    lines = mpiexec(5, "-m", "codedla", "demo").stdout.splitlines()
    assert (
        sum(line.startswith(("uncoded", "mds", "rs", "polar", "repetition")) for line in lines) == 6
    )
    assert lines[-1].startswith("Every answer agrees")


@pytest.mark.launches
def test_doctor():
    for done in (mpiexec(3, "-m", "codedla", "doctor"), unlaunched("-m", "codedla", "doctor")):
        facts = dict(line.split(":", 1) for line in done.stdout.splitlines())
        assert {"MPI library", "launcher", "ranks per host", "BLAS threads"} < facts.keys()
        assert facts["self-test"].strip().startswith("passed")


def test_no_mpi_library_is_explained():
    env = {"MPI4PY_LIBMPI": "absent", "PMI_RANK": "0", "PMI_SIZE": "2"}
    assert (
        "`mpich` or `openmpi` extra"
        in unlaunched("-m", "codedla", "demo", env=env, status=1).stderr
    )


def test_progress_is_plain_lines_in_a_log(monkeypatch, capsys):
    for seconds, quiet, lines in [(0, False, 2), (0, True, 0), (1000, False, 0)]:
        monkeypatch.setattr(progress, "LINE_SECONDS", seconds)
        with progress.progress("set-up", quiet) as advance:
            advance(0.25)
            advance(0.5)
        text = capsys.readouterr().err
        assert [line[:11] for line in text.split("\n")[:-1]] == ["set-up: 25%", "set-up: 50%"][
            :lines
        ]


def test_progress_is_a_bar_on_a_terminal():
    script = (
        "import termios, fcntl, struct, time; from codedla.cli import progress\n"
        "fcntl.ioctl(2, termios.TIOCSWINSZ, struct.pack('4H', 24, 80, 0, 0))\n"
        "with progress.progress('set-up', False) as advance: time.sleep(0.6); advance(0.5)"
    )
    ours, theirs = os.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=theirs, check=True, timeout=60)
    shown = os.read(ours, 9999)
    os.close(ours)
    os.close(theirs)
    assert b"\rset-up:  50%|" in shown
