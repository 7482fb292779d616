"""Files that hold arrays by name: .npz, MATLAB and HDF5. Only the arrays asked for are read."""

import contextlib
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.io
import scipy.sparse

from codedla import _lazy
from codedla.io import limits
from codedla.io.matrices.entries import checked
from codedla.io.matrices.matrix_market import sparse_arrays

Members: TypeAlias = dict[str, Callable[[], Any]]


@contextlib.contextmanager
def members(path: str, kind: str) -> Iterator[Members]:
    """Yield a loader for each array."""
    if kind == "mat":
        yield _matlab(path)
    elif kind == "npz":
        with open_npz(path) as archive:
            if {"format", "shape", "data"} <= set(archive):
                yield {"matrix": partial(_sparse_npz, path)}
            else:
                yield {name: partial(archive.__getitem__, name) for name in archive}
    else:
        h5py = _lazy.optional("h5py", "learn", "reading HDF5")
        with h5py.File(path, "r") as file:
            yield _hdf5(file, h5py.Dataset)


def open_npz(path: str) -> Any:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated or damaged: the archive has no index")
    try:
        _check_members(path)
    except RuntimeError as error:  # zipfile's word for encryption, and for methods that it lacks
        raise ValueError(f"it is damaged, or is not packed as NumPy packs: {error}") from error
    return np.load(path, allow_pickle=False)


def _check_members(path: str) -> None:
    with zipfile.ZipFile(path) as archive:
        if not all(name.endswith(".npy") for name in archive.namelist()):
            raise ValueError("it is a zip archive or a workbook; unpack it, or save it as CSV")
        limits.check_bytes(sum(each.file_size for each in archive.infolist()), "arrays")
        for name in archive.namelist():
            with archive.open(name) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                header = getattr(np.lib.format, f"read_array_header_{1 if old else 2}_0")
                shape, _, dtype = header(file)
                limits.check_shape(shape, itemsize=dtype.itemsize)


def _sparse_npz(path: str) -> Any:
    return checked(scipy.sparse.load_npz(path))


def _matlab(path: str) -> Members:
    """SciPy reads a struct whole, so this loads all variables."""
    try:
        for _, shape, kind in scipy.io.whosmat(path, appendmat=False):
            limits.check_shape(shape, 0 if kind in ("sparse", "logical") else None)
        loaded = sparse_arrays(scipy.io.loadmat, path, appendmat=False, struct_as_record=False)
    except (scipy.io.matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(f"it is a damaged MATLAB file ({error})") from error
    found: Members = {}

    def visit(name: str, value: Any) -> None:
        if scipy.sparse.issparse(value):
            found[name] = partial(checked, value)
        elif value.dtype.kind in "biufc":
            found[name] = lambda: value
        elif value.size == 1 and isinstance(struct := value.item(), scipy.io.matlab.mat_struct):
            for field in struct._fieldnames:
                visit(f"{name}.{field}", getattr(struct, field))

    for name, value in loaded.items():
        if not name.startswith("__"):
            visit(name, value)
    return found


def _hdf5(file: Any, dataset: Any) -> Members:
    found: Members = {}

    def visit(name: str, item: Any) -> None:
        if "pandas_type" in item.attrs:
            raise ValueError("it is in pandas' own layout; save the table with to_parquet")
        matlab = item.attrs.get("MATLAB_class")
        if "MATLAB_sparse" in item.attrs:
            found[name.replace("/", ".")] = partial(_matlab_sparse, item)
        elif not isinstance(item, dataset) or "MATLAB_sparse" in item.parent.attrs:
            return
        elif matlab is None:
            found[name] = partial(_dataset, item)
        elif matlab not in (b"char", b"cell") and not name.startswith("#"):
            found[name.replace("/", ".")] = lambda: _dataset(item).T  # MATLAB stores by column

    file.visititems(visit)
    return found


def _dataset(item: Any) -> Any:
    if item.external or item.is_virtual:
        raise ValueError(f"{item.name} keeps its data in other files; copy it with h5repack")
    if item.shape is None or "MATLAB_empty" in item.attrs:
        raise ValueError(f"{item.name} is empty")
    limits.check_shape(item.shape, itemsize=item.dtype.itemsize)
    if item.dtype.kind in "OS":
        with contextlib.suppress(TypeError):
            return np.asarray(item.asstr("utf-8")[()], str)
    values = np.asarray(item[()])
    return (
        values["real"] + 1j * values["imag"] if values.dtype.names == ("real", "imag") else values
    )


def _matlab_sparse(group: Any) -> Any:
    starts = _dataset(group["jc"]).astype(np.int64)
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    limits.check_shape(shape, 0)
    if "data" not in group:
        return scipy.sparse.csc_array(shape)
    entries = _dataset(group["data"]), _dataset(group["ir"]).astype(np.int64), starts
    return checked(scipy.sparse.csc_array(entries, shape))
