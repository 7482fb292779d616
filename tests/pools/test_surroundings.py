"""Users' code finds the root's working folder, module path and environment on the workers."""

import importlib
import os
import sys

import numpy as np
import pytest

import codedla
from codedla import CodedMatrix, CodedSum


@pytest.fixture(scope="module")
def three():
    with codedla.LocalPool(3, timeout=60) as pool:
        yield pool


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """``enter(n)`` goes to a folder whose part.npy holds n."""

    def change(number):
        (folder := tmp_path / str(number)).mkdir()
        np.save(folder / "part.npy", [number])
        monkeypatch.chdir(folder)
        return folder

    return change


def test_every_driver_works_in_the_present_folder(three, enter):
    def part(*ignored):
        return float(np.load("part.npy")[0])

    f = CodedSum(three, part, [0])
    scale = codedla.CodedMap(three, lambda xs: xs * part())
    slope = codedla.CodedDifferences(three, lambda x: x[0] * part(), 1)
    shuffle = codedla.CodedShuffle(three, np.arange(3), cache=1)
    calls = [
        lambda: f(np.zeros(1)),
        lambda: scale([1])[0],
        lambda: slope([0.0])[0],
        lambda: shuffle.map(part)[0],
        lambda: CodedSum(three, np.multiply, ["part.npy"], load=np.load)(1)[0],
        lambda: (CodedMatrix(three, lambda a, b: [[part()]][a:b], shape=(1, 1)) @ [1])[0],
    ]
    for number, call in enumerate([calls[0]] * 5 + calls):  # the sum's rounds come to be planned
        enter(number)
        assert call() == pytest.approx(number)


def test_later_modules_and_variables(three, tmp_path, monkeypatch):
    (tmp_path / "latecomer.py").write_text(
        "import os\ndef get(name, part): return float(os.environ.get(name, -1))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    f = CodedSum(three, importlib.import_module("latecomer").get, [0])
    del sys.modules["latecomer"]
    with monkeypatch.context() as patch:
        patch.setenv("SCALE", "2")
        patch.setenv("OWN_VISIBLE_DEVICES", "2")
        assert (f("SCALE"), f("OWN_VISIBLE_DEVICES")) == (2, -1)
    assert f("SCALE") == -1


def test_a_resize_loads_from_where_it_did_at_first(three, enter):
    def rows(start, stop):
        return np.load("part.npy")[start:stop, None]

    enter(1)
    f = CodedSum(three, np.multiply, ["part.npy"], load=np.load)
    codes = ["mds", "exact"]  # the root itself calls the function for the latter
    matrices = [CodedMatrix(three, rows, shape=(1, 1), dtype=int, code=code) for code in codes]
    enter(2)
    g = CodedSum(three, np.multiply, ["part.npy"], load=np.load)
    for workers in (2, 3):
        three.resize(workers)
        answers = [f(1), g(1), *(coded @ [1] for coded in matrices)]
        assert np.ravel(answers) == pytest.approx([1, 2, 1, 1])


def test_a_missing_folder_is_loud_and_no_other_stands_in(three, enter, caplog):
    folder = enter(1)
    f = CodedSum(three, np.multiply, ["part.npy"], load=np.load)
    enter(2)
    assert f(1) == 1
    folder.rename(folder.with_name("moved"))
    with pytest.raises(codedla.WorkerError, match="FileNotFoundError"):
        three.resize(2)
    assert caplog.text.count(f"cannot enter the root's working folder, {folder}.") == 1


def test_code_that_needs_no_folder_runs_without_one(three, enter, caplog):
    folder = enter(1)
    os.remove("part.npy")
    folder.rmdir()
    assert CodedSum(three, np.multiply, range(4))(1) == 6
    assert "which was deleted" in caplog.text
