"""The checkpoints of a library call. They go by iterations, so all ranks of a team agree."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from codedla import _checks
from codedla.io import atomic
from codedla.io.stored import checkpoints
from codedla.linalg.control import Control
from codedla.linalg.method import State
from codedla.linalg.operators import Operator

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
    atomic.check_writable(path)
    atomic.remove_leftovers(path)
    witness = A.probed[1][:, :1]
    if path.exists():
        control.state = {k: v[()] for k, v in checkpoints.load(path, problem).items()}
        if (np.abs(control.state.pop("witness") - witness) > _AGREEMENT * A.row_norms).any():
            raise ValueError(f"{path} is a checkpoint of another problem: its matrix differs")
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
