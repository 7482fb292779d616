"""Sizes that a file may declare. They are checked before memory is taken."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

MOST_LINES = 2**31 - 1  # rows or columns
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory() -> tuple[int, str]:
    """Return the bytes that this process may take, and what sets that limit."""
    found = [(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine's memory")]
    for kind, flag in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            found.append((most, f"the memory that `ulimit {flag}` allows"))
    for path in _group_limits():
        with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
            found.append((int(path.read_text()), "the memory that the job's cgroup allows"))
    return min(found)


def _group_limits() -> Iterator[Path]:
    """Slurm limits a job's group, and puts the processes in groups below it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield _GROUPS / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / each / "memory.limit_in_bytes"


def check_bytes(count: float, what: str) -> None:
    most, limit = memory()
    if count > most / 2:
        raise ValueError(
            f"it declares {what}, which would take {count / 2**30:.3g} GiB; the limit is half of "
            f"{limit}, {most / 2**31:.3g} GiB"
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
