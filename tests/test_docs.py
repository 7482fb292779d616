"""The examples in the docstrings and the manual run."""

import doctest
import importlib.util
import pkgutil
import re

import numpy as np
import pytest
from launching import mpiexec, unlaunched
from support import ROOT, normal

import codedla

HAS_TORCH = importlib.util.find_spec("torch") is not None
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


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
    np.save(tmp_path / "A.npy", normal((60, 9)))
    np.save(tmp_path / "b.npy", normal(60))
    (tmp_path / "job.py").write_text(EXAMPLES[name])
    unlaunched("job.py", cwd=tmp_path)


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
