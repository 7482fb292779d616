"""The examples in the docstrings and the manual run."""

import doctest
import gzip
import importlib.util
import os
import pkgutil
import re
import runpy
import signal

import numpy as np
import pyarrow.parquet
import pytest
import scipy.io
from launching import NO_SHARED_MEMORY, in_process, mpiexec, unlaunched
from support import ROOT, normal

import codedla

HAS_TORCH = importlib.util.find_spec("torch") is not None
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.parent.name}/{page.stem}-{number}".removeprefix(f"{ROOT.name}/"): (page, code)
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}
# A program that opens with its file's name is started by its page's own mpiexec line.
NAMED = {
    found[1] + "-" + page.stem: (page, found[1], code)
    for page, code in EXAMPLES.values()
    if (found := re.match(r"# (\w+\.py)\n", code))
}
UNNAMED = {name: code for name, (_, code) in EXAMPLES.items() if not re.match(r"# \w+\.py", code)}
# The commands that a page shows, in order, without their launchers.
COMMAND = r"^    (?:(?:mpiexec|srun) -n \d+ (?:--\S+ )?)?codedla (.*)"
COMMANDS = {
    page.stem: found
    for page in PAGES
    if (found := re.findall(COMMAND, page.read_text().replace("\\\n", ""), re.M))
}
LOCAL_LITHOPS = "lithops: {backend: localhost, storage: localhost, monitoring_interval: 0.1}"


def test_docstrings():
    tried = 0
    for module in pkgutil.walk_packages(codedla.__path__, "codedla."):
        # Importing the first two would start something.
        if not re.search("mpi|__main__" + "|torch" * (not HAS_TORCH), module.name):
            failed, attempted = doctest.testmod(importlib.import_module(module.name))
            assert not failed
            tried += attempted
    assert tried > 20


@pytest.mark.parametrize("name", UNNAMED)
def test_manual(tmp_path, request, name):
    if "import torch" in UNNAMED[name] and not HAS_TORCH:
        pytest.skip("needs the torch extra")
    if "ServerlessPool" in UNNAMED[name]:
        request.getfixturevalue("lithops")
    (tmp_path / "lithops.yaml").write_text(LOCAL_LITHOPS)
    (tmp_path / "job.py").write_text(UNNAMED[name])
    unlaunched("job.py", cwd=tmp_path)


def saved(name, folder):
    """Write a named program, and return the ranks that its page starts it on, and its file."""
    page, file, code = NAMED[name]
    (folder / file).write_text(code)
    return re.search(rf"^    mpiexec -n (\d+) python {file}", page.read_text(), re.M)[1], file


@pytest.mark.launches
@pytest.mark.parametrize("name", sorted(set(NAMED) - {"watch.py-tutorial"}))
@pytest.mark.real
def test_manual_under_mpiexec(tmp_path, name):
    if "import torch" in NAMED[name][2] and not HAS_TORCH:
        pytest.skip("needs the torch extra")
    assert "False" not in mpiexec(*saved(name, tmp_path), cwd=tmp_path).stdout


@pytest.mark.launches
def test_the_tutorial_goes_on_while_a_worker_is_stopped(tmp_path):
    lines = []

    def stop_until_the_report(job):
        pid = int(job.stdout.readline().split("kill -STOP")[1])
        os.kill(pid, signal.SIGSTOP)
        try:
            for line in job.stdout:
                lines.append(line)
                if line.split()[:2] == ["1", "2"]:  # the report's row for that worker and rank
                    break
        finally:
            os.kill(pid, signal.SIGCONT)

    env = {**NO_SHARED_MEMORY, "CODEDLA_GRACE": "30", "PYTHONUNBUFFERED": "1"}
    options = {"env": env, "during": stop_until_the_report}
    mpiexec(*saved("watch.py-tutorial", tmp_path), 2, 1, cwd=tmp_path, **options)
    assert re.fullmatch(r"second 2: [1-9]\d* right products\n", lines[1])
    late_rounds = int(lines[-1].split()[3])
    assert late_rounds > 0


@pytest.mark.parametrize("page", COMMANDS)
def test_commands(tmp_path, monkeypatch, request, page):
    monkeypatch.chdir(tmp_path)
    A, b = np.eye(6) + 0.1, np.arange(6.0)
    np.save("A.npy", A)
    np.savetxt("b.csv", b)
    scipy.io.mmwrite("A.mtx", A)
    (tmp_path / "A.mtx.gz").write_bytes(gzip.compress((tmp_path / "A.mtx").read_bytes()))
    scipy.io.savemat("shaw.mat", {"Problem": {"A": A, "b": b[:, None]}})
    (tmp_path / "data.svm").write_text("1 1:2 2:1\n-1 1:1 2:3\n1 2:1\n")
    people = "".join(f"{i},r{i % 3},t{i % 4},{i % 5 % 2}\n" for i in range(40))
    for name in ("train", "test", "new"):
        (tmp_path / f"{name}.csv").write_text(f"id,role,team,action\n{people}")
    (tmp_path / "logs").mkdir()
    for day in range(2):
        clicks = pyarrow.table({"hour": b + day, "clicks": [1, 0, 2, 1, 3, 2]})
        pyarrow.parquet.write_table(clicks, tmp_path / "logs" / f"{day}.parquet")
    (tmp_path / "lithops.yaml").write_text(LOCAL_LITHOPS)
    for line in COMMANDS[page]:
        if "--serverless" in line:
            request.getfixturevalue("lithops")
        line = line.replace("logs/*.parquet", "logs/0.parquet logs/1.parquet")  # as a shell does
        done = in_process(line + " --rounds 3" * line.startswith("profile"))
        assert done.exit_code == 0, (line, done.output)


@pytest.mark.parametrize("package", ["", ".codes", ".linalg", ".models", ".stragglers", ".torch"])
def test_the_reference_has_every_public_name(package):
    if package == ".torch" and not HAS_TORCH:
        pytest.skip("needs the torch extra")
    page = ROOT / "docs" / "reference" / f"api{package.replace('.', '-')}.md"
    listed = re.findall(rf"^::: codedla{package}\.(\w+)$", page.read_text(), re.M)
    assert set(listed) == set(importlib.import_module(f"codedla{package}").__all__) - {"codes"}


def test_a_benchmark_replaces_its_own_table_or_nothing(tmp_path):
    publish = runpy.run_path(str(ROOT / "benchmarks" / "run.py"))["publish"]
    (page := tmp_path / "page.md").write_text(
        "| a |\n|---|\n| 1 |\n\ntext\n\n| b |\n|---|\n| 2 |\n"
    )
    publish("noise\n| a |\n|---|\n| 3 (at most 2: MISSED) |\n| 4 (within 10) |\n", [page])
    for output in ("| b |\n|---|\n| 9: VOID |\n", "| b |\n|---|\n| 9 |\n\n| c |\n|---|\n| 9 |\n"):
        with pytest.raises(SystemExit):
            publish(output, [page])
    assert page.read_text() == "| a |\n|---|\n| 3 |\n| 4 |\n\ntext\n\n| b |\n|---|\n| 2 |\n"


@pytest.mark.launches
@pytest.mark.real
def test_example_programs(tmp_path):
    A, b = normal((60, 9)), normal(60, seed=1)
    np.save(tmp_path / "A.npy", A)
    np.save(tmp_path / "b.npy", b)
    mpiexec(5, ROOT / "jobs/least_squares.py", "A.npy", "b.npy", "x.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.linalg.lstsq(A, b, rcond=None)[0])
    assert "500.000000 501.000000" in mpiexec(7, ROOT / "jobs/embedded.py").stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


def test_the_files_that_pages_name_exist():
    folders = "|".join(path.name for path in (ROOT / "codedla").glob("[a-z]*") if path.is_dir())
    for page in PAGES:
        pattern = rf"`((?:{folders}|benchmarks|csrc|jobs|tests)/[\w/.]*)`"
        for name in re.findall(pattern, page.read_text()):
            assert (ROOT / name).exists() or (ROOT / "codedla" / name).exists(), (page.name, name)


def test_no_page_holds_a_target():
    for page in PAGES:
        assert not re.search(r"\((at most|at least|within) [\d.]+\)|MISSED", page.read_text()), page
