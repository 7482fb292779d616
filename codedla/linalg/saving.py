"""The checkpoints of a library call. On a team, rank 0 alone uses the file."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from codedla import _checks
from codedla.io import atomic
from codedla.io.stored import checkpoints
from codedla.linalg.control import Control
from codedla.linalg.method import State
from codedla.linalg.operators import Operator
from codedla.pools.runtime import Peers

_AGREEMENT = 1e-4  # of a product's entries with those of an earlier run, relative to their rows


@contextlib.contextmanager
def saving(
    checkpoint: str | os.PathLike[str] | None,
    every: int,
    A: Operator,
    control: Control,
    **settings: Any,
) -> Iterator[None]:
    """Go on from the file if it exists. Save to it at intervals, and however the body ends.

    An operator's entries cannot be read, so it is known by its product with a fixed vector.
    """
    every = _checks.integer("checkpoint_every", every, 1)
    if checkpoint is None:
        yield
        return
    path = Path(checkpoint)
    problem = checkpoints.identify(**settings, shape=list(A.shape))
    witness = A.probed[1][:, :1]
    control.state = _agreed(A.peers, partial(_read, path, problem))
    if control.state is not None:
        gaps = np.abs(control.state.pop("witness") - witness)
        if (gaps > _AGREEMENT * A.row_norms).any():
            raise ValueError(f"{path} is a checkpoint of another problem: its matrix differs")
    if A.peers is not None and A.peers.rank:
        yield
        return
    saved = control.iterations

    def save() -> None:
        nonlocal saved
        if control.state is not None and control.iterations > saved:
            saved = control.iterations
            checkpoints.save(path, problem, control.state | {"witness": witness})

    def seen(state: State) -> None:
        if control.iterations >= saved + every:
            save()

    control.seen = seen
    try:
        yield
    finally:
        save()


def _read(path: Path, problem: dict[str, Any]) -> State | None:
    atomic.check_writable(path)
    atomic.remove_leftovers(path)
    return checkpoints.load(path, problem) if path.exists() else None


def _agreed(peers: Peers | None, read: Callable[[], State | None]) -> State | None:
    """On a team rank 0 alone reads, since a later rank might find a newer file, or none."""
    if peers is None:
        return read()
    found: State | Exception | None = None
    try:
        found = None if peers.rank else read()
    except (ValueError, OSError) as error:
        found = error
    if isinstance(found := peers.broadcast(found), Exception):
        raise found
    return found
