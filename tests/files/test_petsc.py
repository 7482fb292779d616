"""PETSc's binary files. The sample was written by PETSc 3.26: a Mat, a Vec, an IS and a Vec."""

import gzip

import numpy as np
import pytest
import scipy.sparse
from support import ROOT, assert_product, dense, normal

from codedla import CodedMatrix
from codedla.io.inputs import read_matrix
from codedla.io.sources import TextOptions

SAMPLE = ROOT / "tests" / "samples" / "system.petsc"
MATRIX = np.array([[4, -1, 0], [0, 0, 0], [2.5, 0, 3], [0, 7, 0]])
MAT, VEC = 1211216, 1211214


def encoded(integers, values, integer=">i4"):
    values = np.asarray(values)
    return np.array(integers, integer).tobytes() + values.astype(f">{values.dtype.char}").tobytes()


def sparse(A, integer=">i4"):
    A = scipy.sparse.csr_array(A)
    return encoded([MAT, *A.shape, A.nnz, *np.diff(A.indptr), *A.indices], A.data, integer)


def test_a_system_that_petsc_wrote(pool, tmp_path):
    notes = []
    assert (read_matrix(SAMPLE, note=notes.append).toarray() == MATRIX).all()
    assert notes[-1].endswith("system.petsc:Vec2")
    assert read_matrix(f"{SAMPLE}:Vec2", TextOptions(), notes.append).ravel().tolist() == [
        1,
        2,
        3,
        4,
    ]
    assert SAMPLE.read_bytes().startswith(sparse(MATRIX) + encoded([VEC, 4], [1.0, 2, 3, 4]))
    (packed := tmp_path / "system.gz").write_bytes(gzip.compress(SAMPLE.read_bytes()))
    with CodedMatrix(pool, packed) as coded:
        assert_product(coded @ MATRIX[0], MATRIX, MATRIX[0])


@pytest.mark.parametrize("integer", [">i4", ">i8"])
@pytest.mark.parametrize("dtype", "fdD")
def test_every_kind_of_number(tmp_path, integer, dtype):
    A, b = normal((4, 3), dtype) * (MATRIX != 0), normal(4, dtype)
    objects = {
        "Mat": (sparse(A, integer), A),
        "Vec": (encoded([VEC, 4], b, integer), b),
        "Mat2": (encoded([MAT, 4, 3, -1], A, integer), A),
    }
    (together := tmp_path / "all").write_bytes(b"".join(each for each, _ in objects.values()))
    for name, (content, expected) in objects.items():
        (alone := tmp_path / name).write_bytes(content)
        for found in (read_matrix(alone), read_matrix(f"{together}:{name}")):
            assert found.dtype == dtype
            assert np.array_equal(dense(found), expected)
    with pytest.raises(ValueError, match="it holds Mat, Vec, Mat2; choose one"):
        read_matrix(together)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (sparse(MATRIX)[:-3], "truncated"),
        (sparse(MATRIX)[:10], "truncated"),
        (sparse(MATRIX) + b"\r\n", "left over"),
        (encoded([MAT, 2**31 - 1, 2**31 - 1, -1], [1.0]), "truncated"),
        (encoded([MAT, 1, 2**40, 1, 1, 0], [1.0], ">i8"), "past the limit"),
        (encoded([VEC, -2], [1.0]), "negative size"),
        (encoded([MAT, 2, 2, 1, 1, 1, 0], [1.0]), "do not add up"),
        (encoded([MAT, 1, 2, 1, 1, 2**32], [1.0], ">i8"), "outside its 2 columns"),
    ],
    ids=range(8),
)
def test_damaged_files(tmp_path, content, message):
    (path := tmp_path / "A.bin").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read .*A.bin: .*{message}"):
        read_matrix(path)


def test_half_of_a_symmetric_matrix_is_reported(tmp_path):
    (path := tmp_path / "A.bin").write_bytes(sparse([[1.0, 2], [0, 3]]))
    notes = []
    read_matrix(path, note=notes.append)
    assert "SBAIJ" in notes[0]
