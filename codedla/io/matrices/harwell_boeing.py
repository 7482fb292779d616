"""Harwell-Boeing files, as far as SciPy reads them."""

import io
import re
import warnings
from typing import Any

import scipy.io

from codedla.io import limits
from codedla.io.matrices.containers import checked_sparse
from codedla.io.matrices.matrix_market import sparse_arrays

_ADVICE = "convert it to Matrix Market"


def read(content: bytes) -> Any:
    lines = [line.rstrip("\r") for line in content.decode("latin-1").split("\n")]
    kind, rows, columns, entries = lines[2].split()[:4]
    if kind.upper() not in ("RUA", "IUA"):
        raise ValueError(
            f"line 3 gives the Harwell-Boeing type {kind}, and SciPy reads only real or integer "
            f"unsymmetric assembled ones (RUA); {_ADVICE}"
        )
    if any(map(int, lines[1].split()[4:])):
        raise ValueError(f"line 2 announces right-hand sides, which SciPy cannot read; {_ADVICE}")
    limits.check_shape((int(rows), int(columns)), int(entries))
    if int(entries) + int(columns) > len(content):
        raise ValueError(f"it is truncated: line 3 declares {entries} entries")
    for number, line in enumerate(lines[4:], 5):
        if re.search(r"[^-+.\dEe\s]|[\d.][-+]", line):
            raise ValueError(
                f"line {number} has Fortran numbers that SciPy cannot read, with a D exponent or "
                f"no space between them; {_ADVICE}"
            )
    lines[:4] = [line.ljust(80) for line in lines[:4]]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", DeprecationWarning)  # NumPy's word for a short read
            matrix = checked_sparse(sparse_arrays(scipy.io.hb_read, io.StringIO("\n".join(lines))))
    except (ValueError, SyntaxError, DeprecationWarning) as error:
        raise ValueError(f"SciPy cannot read this Harwell-Boeing file ({error})") from error
    if matrix.nnz != int(entries):
        raise ValueError(f"line 3 declares {entries} entries, but it has {matrix.nnz}")
    return matrix
