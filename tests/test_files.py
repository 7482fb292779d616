import gzip
import io
import re

import numpy as np
import pytest
import scipy.sparse
from support import dense, normal

from codedla.io import atomic
from codedla.io.matrices import read_matrix, write_matrix
from codedla.io.matrix_market import mmread
from codedla.io.traces import read_times

HEAD = "%%MatrixMarket matrix coordinate real general\n% note\n2 3 2\n"
GOOD = HEAD + "1 1 1.5\n2 3 -2e+03\n"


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
    ],
    ids=range(10),
)
def test_forms_of_one_matrix(tmp_path, content):
    assert dense(read(tmp_path, content)).tolist() == [[1.5, 0, 0], [0, 0, -2000]]


def bad_indices():
    A = scipy.sparse.csr_array(np.eye(2))
    A.indices[1] = 99
    return saved(scipy.sparse.save_npz, A)


BAD = {
    "it is empty": "",
    "not a .npy, sparse .npz or Matrix Market": "1,2\n3,4\n",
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
    "ended before": gzip.compress(GOOD.encode())[:-12],
    "promises more data": saved(np.save, np.eye(9))[:-8],
    "array header": saved(np.save, np.eye(9))[:20],
    "Python objects": saved(np.save, np.array([[None]])),
    "no index": saved(scipy.sparse.save_npz, scipy.sparse.eye_array(9))[:-30],
    "no sparse matrix": saved(np.savez, np.eye(2)),
    "must be <": bad_indices(),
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


@pytest.mark.parametrize("name", ["y.npy", "y.mtx", "y.mtx.gz"])
@pytest.mark.parametrize(
    "values", [normal((5, 2)), normal((3, 3), complex), np.array([[2**62 + 1]])]
)
def test_written_values_come_back_exactly(tmp_path, name, values):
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


def test_traces(tmp_path):
    path, good = (
        tmp_path / "t.csv",
        "Round,host,worker,seconds\r\n2,a,1,4\n2,a,0,inf\n\n1,a,0,1\n1,a,1,2\n",
    )
    for delimiter in ",;\t":
        path.write_text("\ufeff" + good.replace(",", delimiter))
        assert read_times(path).tolist() == [[1, 2], [np.inf, 4]]
    for text, message in [
        ("a,b\n", "column names"),
        (good + "3,a,0,1\n", "round 3 lacks worker 1"),
        (good + "1,a,0,1\n", "line 7: worker 0 appears twice"),
        (good + "3,a,0,1,5\n", "line 7: it needs 4 fields"),
        (good + "3,a,0,fast\n", "line 7: .*fast"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_times(path)
