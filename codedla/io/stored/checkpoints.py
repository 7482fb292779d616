"""A solver's state on disk, tied to the problem that it belongs to."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from codedla.io.stored import archives

FORMAT_VERSION = 2
_SLAB_ENTRIES = 2**20


def identify(**problem: Any) -> dict[str, Any]:
    """Return a problem's settings as they are, and a digest of each of its arrays."""
    return {name: _digest(v) if hasattr(v, "ndim") else v for name, v in problem.items()}


def _digest(values: Any) -> str:
    """Stored checkpoints depend on every detail of this."""
    digest = hashlib.sha256(json.dumps(list(map(int, values.shape))).encode())
    wide = "<c16" if values.dtype.kind == "c" else "<f8"
    parts = [(values, wide)]
    if scipy.sparse.issparse(values):
        rows = scipy.sparse.csr_array(values)
        rows = rows if rows.has_canonical_format else rows.copy()
        rows.sum_duplicates()
        parts = [(rows.indptr, "<i8"), (rows.indices, "<i8"), (rows.data, wide)]
    for array, dtype in parts:
        height = max(1, _SLAB_ENTRIES * len(array) // max(1, array.size))
        for top in range(0, len(array), height):
            digest.update(np.ascontiguousarray(array[top : top + height], dtype).tobytes())
    return f"sha256:{digest.hexdigest()}"


def save(path: Path, problem: dict[str, Any], state: dict[str, Any]) -> None:
    archives.save(path, "checkpoint", FORMAT_VERSION, {"problem": problem}, state)


def load(path: Path, problem: dict[str, Any]) -> dict[str, Any]:
    about, state = archives.load(path, "checkpoint", FORMAT_VERSION)
    for name, value in problem.items():
        if (stored := about.get("problem", {}).get(name)) != value:
            was = "differs" if str(value).startswith("sha256:") else f"was {stored}, not {value}"
            raise ValueError(f"{path} is a checkpoint of another problem: its {name} {was}")
    return {name: value[()] for name, value in state.items()}
