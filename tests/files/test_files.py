import gzip
import io
import pickle
import re
import resource
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import dense, normal

from codedla.io import atomic, limits
from codedla.io.inputs import read_matrix, read_table
from codedla.io.matrices.matrix_market import mmread
from codedla.io.outputs import write_matrix
from codedla.io.sources import TextOptions

HEAD = "%%MatrixMarket matrix coordinate real general\n% note\n2 3 2\n"
GOOD = HEAD + "1 1 1.5\n2 3 -2e+03\n"
HARWELL_BOEING = f"""{"Title":72}key
{3:14}{1:14}{1:14}{1:14}
{"RUA":14}{2:14}{3:14}{2:14}{0:14}
{"(10I8)":16}{"(10I8)":16}{"(4E20.12)":20}
{1:8}{2:8}{2:8}{3:8}
{1:8}{2:8}
{1.5:20.12E}{-2000:20.12E}
"""


def with_values(form, line):
    """Return the Harwell-Boeing file with its values in another format."""
    return HARWELL_BOEING.replace("(4E20.12)", form).rsplit("\n", 2)[0] + f"\n{line}\n"


def market(kind, *entries, shape="2 2"):
    header = f"%%MatrixMarket matrix coordinate {kind}\n{shape} {len(entries)}\n"
    return header + "\n".join(entries)


def hb_written(A):
    scipy.io.hb_write(text := io.StringIO(), scipy.sparse.csc_matrix(A))
    return text.getvalue()


def saved(save, value):
    save(buffer := io.BytesIO(), value)
    return buffer.getvalue()


def read(tmp_path, content):
    (tmp_path / "m").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_matrix(tmp_path / "m")


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        GOOD.rstrip(),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\n\n"),
        GOOD.replace("1 1 1.5", " 1\t1  +1.5 "),
        GOOD.upper(),
        "\ufeff" + GOOD,
        gzip.compress(GOOD.encode()),
        saved(np.save, [[1.5, 0, 0], [0, 0, -2000]]),
        saved(scipy.sparse.save_npz, scipy.sparse.csc_array([[1.5, 0, 0], [0, 0, -2000]])),
        saved(np.savez_compressed, [[1.5, 0, 0], [0, 0, -2000]]),
        saved(scipy.io.savemat, {"A": scipy.sparse.csc_array([[1.5, 0, 0], [0, 0, -2000]])}),
        saved(scipy.io.savemat, {"s": {"title": "t", "A": [[1.5, 0, 0], [0, 0, -2000]]}}),
        saved(np.savetxt, [[1.5, 0, 0], [0, 0, -2000]]),
        "1,5;0;0\n0;0;-2000\n",
        "0 1:1.5\n1 3:-2e3\n",
        HARWELL_BOEING,
        HARWELL_BOEING.replace("\n", "\r\n"),
        HARWELL_BOEING.lower(),
        HARWELL_BOEING.replace("(4E20.12)", "(1P,4E20.12)"),
        HARWELL_BOEING.replace("(4E20.12)", "(1P4D20.12)").replace("E+", "D+"),
        with_values("(8F10.3)", f"{1.5:10.3f}{-2000:10.3f}"),
        with_values("(1P,8F10.3)", f"{15:10.3f}{-20000:10.3f}"),
        with_values("(2E9.3)", "0.150E+01-.200+004"),
        hb_written([[1.5, 0, 0], [0, 0, -2000]]),
    ],
    ids=range(25),
)
def test_forms_of_one_matrix(tmp_path, content):
    assert dense(read(tmp_path, content)).tolist() == [[1.5, 0, 0], [0, 0, -2000]]


SQUARE = HARWELL_BOEING.replace(f"{2:14}{3:14}{2:14}", f"{3:14}{3:14}{2:14}")


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (market("real symmetric", "1 1 3", "2 1 5"), [[3, 5], [5, 0]]),
        (market("real symmetric", "1 2 5"), [[0, 5], [5, 0]]),
        (market("integer skew-symmetric", "2 1 5", "1 1 0"), [[0, -5], [5, 0]]),
        (market("complex hermitian", "2 1 5 1"), [[0, 5 - 1j], [5 + 1j, 0]]),
        (market("pattern symmetric", "2 1", "1 3", shape="3 3"), [[0, 1, 1], [1, 0, 0], [1, 0, 0]]),
        (SQUARE.replace("RUA", "RSA"), [[1.5, 0, 0], [0, 0, -2000], [0, -2000, 0]]),
    ],
    ids=range(6),
)
def test_one_triangle_stands_for_both(tmp_path, content, values):
    assert dense(read(tmp_path, content)).tolist() == values


def repeated(kind, dtype):
    ones = scipy.sparse.csr_array((np.ones(200, dtype), np.zeros(200, int), [0, 200]), (1, 1))
    return saved(scipy.sparse.save_npz, ones.asformat(kind))


@pytest.mark.parametrize(
    ("content", "values", "note"),
    [
        (repeated("csr", np.int8), [200], "added up 199 repeated entries"),
        (repeated("coo", bool), [200], "added up 199 repeated entries"),
        (market("real general", "1 1 2", "1 1 3", shape="1 1"), [5], "added up 1 repeated entry"),
        (market("integer general", *[f"1 1 {2**62}"] * 2, shape="1 1"), [2**63], "added up 1"),
        (saved(np.save, [1, 2]) * 2, [1, 2], "left out 144 bytes after the array"),
    ],
    ids=range(5),
)
def test_what_a_header_does_not_foresee_is_reported(tmp_path, content, values, note):
    (tmp_path / "m").write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    assert (
        dense(read_matrix(tmp_path / "m", TextOptions(), notes.append)).ravel().tolist() == values
    )
    assert [note in each for each in notes] == [True]


def test_right_hand_sides_are_left_out(tmp_path):
    lines = HARWELL_BOEING.replace("1\nRUA", f"1{1:14}\nRUA").split("\n")
    (tmp_path / "m").write_text("\n".join([*lines[:4], "F 1 0", *lines[4:-1], "7.0 8.0"]))
    table = read_table(tmp_path / "m")
    assert dense(table.values).tolist() == [[1.5, 0, 0], [0, 0, -2000]]
    assert table.notes == [f"{tmp_path}/m: left out its right-hand sides"]


def bad_indices():
    A = scipy.sparse.csr_array(np.eye(2))
    A.indices[1] = 99
    return saved(scipy.sparse.save_npz, A)


BAD = {
    "it is empty": "",
    "it is a pickle": pickle.dumps([1.0]),
    "line 1 is not UTF-8 text": bytes(range(256)),
    "a compressed npy file": gzip.compress(saved(np.save, np.eye(2))),
    "the limit is half of": GOOD.replace("2 3 2", "2147483647 2147483647 2"),
    "line 4 is '1 1 1,5'": GOOD.replace("1.5", "1,5"),
    "line 5 is '2 3 -2D+03'": GOOD.replace("e+", "D+"),
    "line 4 is '1 1 1.5 7'": GOOD.replace("1.5", "1.5 7"),
    "3 whole number": GOOD.replace("real", "integer"),
    "line 5 is '2 3'": GOOD[:-8],
    "truncated: its header declares 2 entries, but it has 1": HEAD + "1 1 1\n",
    "declares 2 entries, but it has 3": GOOD + "1 2 3\n",
    "declares 10000000000 entries": "%%MatrixMarket matrix array real general\n100000 100000\n1\n",
    "past the limit": GOOD.replace("2 3 2", "99999999999 3 2"),
    "declared symmetric": GOOD.replace("general", "symmetric"),
    "Line 5": GOOD.replace("2 3 -", "2 4 -"),
    "header is incomplete": GOOD[:30],
    "header is incomplete, misplaced": "% made by hand\n" + GOOD,
    "ended before": gzip.compress(GOOD.encode())[:-12],
    "promises more data": saved(np.save, np.eye(9))[:-8],
    "array header": saved(np.save, np.eye(9))[:20],
    "Python objects": saved(np.save, np.array([[None]])),
    "no index": saved(scipy.sparse.save_npz, scipy.sparse.eye_array(9))[:-30],
    "it holds A, b; choose one": saved(lambda file, A: np.savez(file, A=A, b=A), np.eye(2)),
    "not numbers": saved(np.save, np.array(["1"])),
    "must be <": bad_indices(),
    "type RUE, which is not assembled": HARWELL_BOEING.replace("RUA", "RUE"),
    "declared symmetric, but is 2 x 3": HARWELL_BOEING.replace("RUA", "RSA"),
    "line 7 does not fit the format (4E20.12)": HARWELL_BOEING.replace("1.5", "1,5"),
    "line 7 does not fit the format (8F10.3)": with_values("(8F10.3)", f"{1500:10}{-2000:10}"),
    "line 7 has more numbers": HARWELL_BOEING.rstrip() + " 7.0",
    "line 8 comes after the 2 entries": HARWELL_BOEING + "7.0",
    "line 4 has the format '(4A20)'": with_values("(4A20)", "a b"),
    "truncated: line 3 declares more": HARWELL_BOEING[:-21],
    "lists both (1, 2) and (2, 1)": market("real symmetric", "1 2 5", "2 1 5"),
    "hermitian, but lists both": market("complex hermitian", "1 2 5 1", "2 1 5 -1"),
    "skew-symmetric, but lists both": market("real skew-symmetric", "1 2 5", "2 1 -5"),
    "symmetric, but lists both (1, 2)": market("pattern symmetric", "1 2", "2 1"),
    "its diagonal is not zero": market("real skew-symmetric", "1 1 5"),
    "its diagonal is not real": market("complex hermitian", "1 1 5 1"),
    "hermitian, but its diagonal": "%%MatrixMarket matrix array complex hermitian\n1 1\n5 1\n",
    "declares 140000000 x 3": GOOD.replace("2 3 2", "140000000 3 2"),
    "damaged MATLAB": saved(scipy.io.savemat, {"A": np.eye(9)})[:128] + bytes(range(1, 99)),
    "line 2 has '2:x'": "0 1:1\n1 2:x\n",
    "line 3 does not list": "0 1:1\n\n1 2:1 2:1\n",
    "line 1 has feature 99999999999": "0 99999999999:1\n",
}


@pytest.mark.parametrize("message", BAD)
def test_bad_files_name_themselves_and_the_cause(tmp_path, message):
    with pytest.raises(ValueError, match=f"cannot read {tmp_path}/m: .*{re.escape(message)}"):
        read(tmp_path, BAD[message])


def test_real_files_read_as_scipy_reads_them(data):
    paths = sorted(data.glob("matrices/**/*.mtx*"))
    assert paths
    for path in paths:
        np.testing.assert_array_equal(dense(read_matrix(path)), dense(mmread(path)))


def test_real_matrices_in_other_formats(data):
    for name, other in [("494_bus.mtx", "494_bus.mat"), ("west0479.mtx", "west0479.rua")]:
        first, second = (dense(read_matrix(data / "matrices" / each)) for each in (name, other))
        np.testing.assert_array_equal(first, second)
    assert read_matrix(f"{data}/matrices/shaw_100.mat:Problem.b").shape == (100, 1)


def test_hdf5(tmp_path):
    path, A = tmp_path / "m.h5", normal((2, 3))
    with h5py.File(path, "w", userblock_size=512) as file:
        file["group/A"] = A
        file["turned"] = A.T
        file["turned"].attrs["MATLAB_class"] = np.bytes_("double")
        columns, group = scipy.sparse.csc_array(A), file.create_group("sparse")
        group.attrs["MATLAB_sparse"] = 2
        group.update(data=columns.data, ir=columns.indices, jc=columns.indptr)
        file.create_dataset("huge", (10**7, 10**7), float, chunks=(9, 9))
        file.create_dataset("outside", (1,), float, external=str(tmp_path / "other"))
    for name in ("/group/A", "turned", "sparse"):
        np.testing.assert_array_equal(dense(read_matrix(f"{path}:{name}")), A)
    for name, message in [("huge", "limit"), ("outside", "other files"), ("no", "choose one")]:
        with pytest.raises(ValueError, match=message):
            read_matrix(f"{path}:{name}")


@pytest.mark.parametrize(
    ("offset", "value", "cause"), [(6, 210, "version"), (8, 1, "encrypted"), (10, 9, "compression")]
)
def test_an_archive_that_zipfile_cannot_open(tmp_path, offset, value, cause):
    np.savez(path := tmp_path / "A.npz", np.eye(2))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value  # in the index's first entry
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"A.npz: it is damaged.*{cause}"):
        read_matrix(path)


def test_an_archive_that_declares_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive, archive.open("A.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="declares 10000000 x 10000000"):
        read_matrix(tmp_path / "m")


@pytest.mark.parametrize("name", ["y.npy", "y.mtx", "y.mtx.gz", "y.csv", "y.TXT"])
@pytest.mark.parametrize(
    "values", [normal((5, 2)), normal((3, 3), complex), np.array([[2**62 + 1, 0, 7]])]
)
def test_written_values_come_back_exactly(tmp_path, name, values):
    if values.dtype.kind == "c" and name in ("y.csv", "y.TXT"):
        with pytest.raises(ValueError, match="complex"):
            write_matrix(tmp_path / name, values)
        return
    write_matrix(tmp_path / name, values)
    assert read_matrix(tmp_path / name).tolist() == values.tolist()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write():
        with atomic.replacing(tmp_path / "y") as file:
            file.write(b"half")
            raise OSError("disk full")

    (tmp_path / "y").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y": "old"}


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Put this process into a made-up job of 16 MiB."""

    def join(line, limit):
        (tmp_path / "own").write_text(f"3:cpu:/other\n{line}/job/step\n")
        (tmp_path / limit).parent.joinpath("step").mkdir(parents=True)
        (tmp_path / limit).parent.joinpath("step", "memory.max").write_text("max\n")
        (tmp_path / limit).write_text(f"{2**24}\n")

    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    return join


@pytest.mark.parametrize(
    "content",
    [
        GOOD.replace("2 3 2", "1000000 3 2"),
        "0 1:1\n1 1000000:1\n",
        gzip.compress(b"1,2\n" * 2**22, 1),
        saved(np.savez_compressed, np.zeros(2**21)),
    ],
    ids=["mtx", "libsvm", "csv.gz", "npz"],
)
@pytest.mark.parametrize(
    "group", [("0::", "job/memory.max"), ("4:memory:", "memory/job/memory.limit_in_bytes")]
)
def test_sizes_are_held_to_the_jobs_cgroup(tmp_path, cgroup, content, group):
    cgroup(*group)
    with pytest.raises(ValueError, match="half of the memory that the job's cgroup allows"):
        read(tmp_path, content)


def test_sizes_are_held_to_ulimit(tmp_path, monkeypatch):
    def getrlimit(kind):
        return (2**30 if kind == resource.RLIMIT_AS else resource.RLIM_INFINITY,) * 2

    monkeypatch.setattr(resource, "getrlimit", getrlimit)
    with pytest.raises(ValueError, match=r"`ulimit -v` allows, 0\.5 GiB"):
        read(tmp_path, GOOD.replace("2 3 2", "30000000 3 2"))
