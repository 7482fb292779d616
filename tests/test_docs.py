"""The examples in the docstrings and the manual run."""

import doctest
import gzip
import importlib.util
import pkgutil
import re
import runpy

import numpy as np
import pytest
import scipy.io
from launching import in_process, mpiexec, unlaunched
from support import ROOT, normal

import codedla

HAS_TORCH = importlib.util.find_spec("torch") is not None
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}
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


@pytest.mark.parametrize("name", EXAMPLES)
def test_manual(tmp_path, name):
    if "import torch" in EXAMPLES[name] and not HAS_TORCH:
        pytest.skip("needs the torch extra")
    if "ServerlessPool" in EXAMPLES[name]:
        pytest.importorskip("lithops", reason="needs the serverless extra")
    (tmp_path / "lithops.yaml").write_text(LOCAL_LITHOPS)
    np.save(tmp_path / "A.npy", normal((60, 9)))
    np.save(tmp_path / "b.npy", normal(60))
    (tmp_path / "job.py").write_text(EXAMPLES[name])
    unlaunched("job.py", cwd=tmp_path)


@pytest.mark.parametrize("page", COMMANDS)
def test_commands(tmp_path, monkeypatch, page):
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
    (tmp_path / "lithops.yaml").write_text(LOCAL_LITHOPS)
    for line in COMMANDS[page]:
        if "--serverless" in line:
            pytest.importorskip("lithops", reason="needs the serverless extra")
        done = in_process(line + " --rounds 3" * line.startswith("profile"))
        assert done.exit_code == 0, (line, done.output)


@pytest.mark.skipif(not HAS_TORCH, reason="needs the torch extra")
def test_the_reference_is_up_to_date():
    writers = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    for name in ("api", "options"):
        assert (ROOT / "docs" / f"{name}.md").read_text() == writers[name](), "run reference.py"


def test_a_benchmark_replaces_its_own_table_or_nothing(tmp_path):
    publish = runpy.run_path(str(ROOT / "benchmarks" / "run.py"))["publish"]
    (page := tmp_path / "page.md").write_text(
        "| a |\n|---|\n| 1 |\n\ntext\n\n| b |\n|---|\n| 2 |\n"
    )
    publish("noise\n| a |\n|---|\n| 3 |\n| 4 |\n", [page])
    for output in ("| b |\n|---|\n| 9: VOID |\n", "| b |\n|---|\n| 9 |\n\n| c |\n|---|\n| 9 |\n"):
        with pytest.raises(SystemExit):
            publish(output, [page])
    assert page.read_text() == "| a |\n|---|\n| 3 |\n| 4 |\n\ntext\n\n| b |\n|---|\n| 2 |\n"


@pytest.mark.launches
def test_example_programs(tmp_path):
    A, b = normal((60, 9)), normal(60, seed=1)
    np.save(tmp_path / "A.npy", A)
    np.save(tmp_path / "b.npy", b)
    mpiexec(5, ROOT / "jobs/least_squares.py", "A.npy", "b.npy", "x.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), np.linalg.lstsq(A, b, rcond=None)[0])
    assert "500.000000 501.000000" in mpiexec(7, ROOT / "jobs/embedded.py").stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
