"""Writes that fail part of the way. A limit on the size of files stands in for a full disk."""

import contextlib
import errno
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from launching import in_process
from support import normal

from codedla.io import atomic
from codedla.io.outputs import write_matrix
from codedla.io.stored import archives
from codedla.pools.report import WorkerTally
from codedla.pools.root.recorder import Recorder
from codedla.stragglers import plan, plots

VALUES = normal((700, 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # or a late import caches a cut module


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def record(path):
    with contextlib.closing(Recorder(path, [WorkerTally(0, 1, "host" * 20)])) as recorder:
        for serial in range(300):
            recorder.begin(serial, [0])


WRITERS = {
    **dict.fromkeys(
        ["y.npy", "y.mtx", "y.mtx.gz", "y.csv", "y.txt"], lambda path: write_matrix(path, VALUES)
    ),
    "model.npz": lambda path: archives.save(path, "model", 1, {}, {"coef": VALUES}),
    "trace.csv": record,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_disk_that_fills_at_any_point_keeps_the_old_file(name):
    path = Path(name)
    WRITERS[name](path)
    size = path.stat().st_size
    path.write_text("old")
    for room in [0, size - 1, *np.random.default_rng(0).integers(size, size=12).tolist()]:
        with pytest.raises(OSError, match="cannot write") as caught, room_for(room):
            WRITERS[name](path)
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, name)
        assert contents() == {name: b"old"}


def test_a_plot_that_does_not_fit():
    times = np.array([[1.0, 1.1, 3.0]])
    found = plan(times)
    import matplotlib.figure  # noqa: F401  # it may write its cache of fonts

    with pytest.raises(OSError, match=r"p\.png"), room_for(999):
        plots.draw(Path("p.png"), times, found)
    assert contents() == {}


def test_a_writer_that_swallows_the_error():
    def write():
        with atomic.replacing(Path("y")) as file, contextlib.suppress(OSError), room_for(10):
            file.write(bytes(2**20))

    with pytest.raises(OSError, match="File too large: 'y'"):
        write()
    assert contents() == {}


@pytest.mark.parametrize(
    ("line", "lost", "status", "message"),
    [
        ("multiply A.npy b.npy", "y.npy", 1, None),
        ("multiply A.npy b.npy", "r.json", 1, "what it wrote is whole"),
        ("multiply A.npy b.npy", "t.csv", 1, "what it wrote is whole"),
        ("solve A.npy b.npy --max-iter 1", "r.json", 3, "what it wrote is whole"),
        ("multiply b.npy b.npy", "r.json", 1, "cannot multiply"),
    ],
)
def test_a_command_says_which_file_it_lost(monkeypatch, line, lost, status, message):
    def fsync(descriptor):
        if lost in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    np.save("A.npy", VALUES[:3])
    np.save("b.npy", VALUES[3])
    Path(lost).write_text("old")
    monkeypatch.setattr(os, "fsync", fsync)
    done = in_process(f"{line} -o y.npy --report r.json --trace t.csv --workers 2")
    assert done.exit_code == status
    assert f"{lost}: cannot write it: No space left on device" in done.output
    assert message is None or message in done.output
    assert Path(lost).read_text() == "old"
    whole = message == "what it wrote is whole"
    assert ("Wrote y.npy" in done.output, "is whole" in done.output) == (whole, whole)
