"""codedla's own files: a .npz of plain arrays, one of which holds a JSON description."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.io import atomic
from codedla.io.matrices import containers
from codedla.io.sources import Source

_ABOUT = "about"


def save(
    path: Path, kind: str, version: int, about: dict[str, Any], arrays: dict[str, Any]
) -> None:
    text = json.dumps({"format": f"codedla-{kind}", "format_version": version, **about})
    with atomic.replacing(path) as file:
        np.savez(file, **{_ABOUT: np.frombuffer(text.encode(), np.uint8), **arrays})


def load(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the description and the arrays, from a file of this version or an older one."""
    source = Source(str(path))
    foreign = ValueError(f"it is not a codedla {kind}")
    with source.reading():
        if source.kind() != "npz":
            raise foreign
        with containers.open_npz(source.path) as archive:
            if _ABOUT not in archive:
                raise foreign
            about = json.loads(archive[_ABOUT].tobytes())
            if not isinstance(about, dict) or about.get("format") != f"codedla-{kind}":
                raise foreign
            if about["format_version"] not in range(1, version + 1):
                raise ValueError(
                    f"it has format version {about['format_version']}, and this codedla reads up "
                    f"to {version}; upgrade codedla"
                )
            return about, {name: archive[name] for name in archive if name != _ABOUT}
