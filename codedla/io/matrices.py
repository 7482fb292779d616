"""Matrix files: .npy, sparse .npz, and Matrix Market. Nothing is unpickled."""

import gzip
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.io import atomic, matrix_market

_OUTPUT_SUFFIXES = (".npy", ".mtx", ".mtx.gz")
_DAMAGE = (
    ValueError,
    EOFError,
    KeyError,
    OverflowError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
)


def read_matrix(path: str | os.PathLike[str]) -> Any:
    """Return an array or a sparse matrix, by the file's content. A .npy file is mapped."""
    with open(path, "rb") as file:
        magic = file.read(6)
    try:
        if magic == b"\x93NUMPY":
            return _read_npy(path)
        if magic.startswith(b"PK"):
            return _read_npz(path)
        if not magic:
            raise ValueError("it is empty")
        return matrix_market.read(path, compressed=magic.startswith(b"\x1f\x8b"))
    except _DAMAGE as error:
        raise ValueError(f"cannot read {os.fspath(path)}: {error}") from error


def _read_npy(path: str | os.PathLike[str]) -> Array:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "mmap length" in str(error) or "mmap offset" in str(error):
            raise ValueError("it is truncated: its header promises more data") from error
        raise


def _read_npz(path: str | os.PathLike[str]) -> Any:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated or damaged: the archive has no index")
    with np.load(path, allow_pickle=False) as archive:
        if "format" not in archive:
            raise ValueError(
                f"it holds the arrays {', '.join(archive)}, and no sparse matrix; write it with "
                "scipy.sparse.save_npz, or a dense one with numpy.save"
            )
    matrix = scipy.sparse.load_npz(path)
    if hasattr(matrix, "check_format"):  # SciPy's kernels trust the indices
        matrix.check_format(full_check=True)
    return matrix


def check_output(path: Path) -> None:
    if not path.name.lower().endswith(_OUTPUT_SUFFIXES):
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(_OUTPUT_SUFFIXES)}")
    atomic.check_writable(path)


def write_matrix(path: Path, values: Array) -> None:
    """Write a dense array, in the format that the name says."""
    check_output(path)
    with atomic.replacing(path) as file:
        if path.name.lower().endswith(".npy"):
            np.save(file, values, allow_pickle=False)
        elif path.name.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", fileobj=file) as packed:
                matrix_market.write(packed, values)
        else:
            matrix_market.write(file, values)
