"""The global generators of PyTorch, NumPy and Python, set so that any rank draws alike."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

SEEDINGS = ("independent", "consecutive")
_CPU = torch.device("cpu")


def mixed(*numbers: int) -> int:
    """Return a seed that is far from that of any other numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0]) >> 1


def first(seed: int, seeding: str) -> int:
    """Return the seed of the first part of step 0. The others count up from it."""
    return seed if seed == 0 or seeding == "consecutive" else mixed(seed)


def sow(seed: int) -> None:
    torch.default_generator.manual_seed(seed % 2**63)
    np.random.seed(seed % 2**32)
    random.seed(seed % 2**63)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed them, and afterwards give the rank's own program its random numbers back."""
    states = np.random.get_state(), random.getstate()
    gpus = [] if device == _CPU else [device]
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        if gpus:
            torch.manual_seed(seed % 2**63)
        sow(seed)
        try:
            yield
        finally:
            np.random.set_state(states[0])
            random.setstate(states[1])
