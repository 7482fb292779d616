"""Sizes that a file may declare. They are checked before memory is taken."""

import math
import os
from collections.abc import Sequence

MOST_LINES = 2**31 - 1  # rows or columns


def check_bytes(count: float, what: str) -> None:
    most = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    if count > most:
        raise ValueError(
            f"it declares {what}, which would take {count / 2**30:.3g} GiB; the limit is half of "
            f"this machine's memory, {most / 2**30:.3g} GiB"
        )


def check_shape(shape: Sequence[int], entries: int | None = None, itemsize: int = 8) -> None:
    """Check a dense array, or a sparse one with so many ``entries``."""
    text = " x ".join(map(str, shape))
    if max(shape, default=0) > MOST_LINES:
        raise ValueError(f"it declares {text}, past the limit of {MOST_LINES} for each")
    if entries is None:
        check_bytes(math.prod(map(int, shape)) * itemsize, text)
    else:  # and a few vectors, without which there is no use for it
        check_bytes(16 * entries + 32 * sum(map(int, shape)), f"{text} with {entries} entries")
