"""What the benchmarks share: timing side by side, starting MPI, and printing against targets."""

import contextlib
import importlib.util
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np

DATA = Path(os.environ.get("CODEDLA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
DOCS = Path(__file__).parents[1] / "docs"
_STOPPER = """
import os, signal, sys, time
print(flush=True)
while True:
    os.kill(int(sys.argv[1]), signal.SIGSTOP)
    time.sleep(0.08)
    os.kill(int(sys.argv[1]), signal.SIGCONT)
    time.sleep(0.02)
"""


def require_data(*modules: str) -> None:
    """End quietly, so that the docs keep their tables, without the real data or these modules."""
    lacking = [name for name in modules if not importlib.util.find_spec(name)]
    if lacking or not DATA.is_dir():
        print(f"skipped: it needs {', '.join(lacking) or DATA}", file=sys.stderr)
        sys.exit()


def is_rank() -> bool:
    return "PMI_RANK" in os.environ or "PMIX_RANK" in os.environ


def under_mpiexec(ranks: int, seconds: int = 600) -> None:
    """Start this script again under mpiexec and exit with its status, unless it is a rank."""
    if not is_rank():
        launch(ranks, sys.argv[1:], seconds)
        sys.exit()


def launch(ranks: int, arguments: Sequence[object], seconds: int = 600) -> None:
    """Run this script under mpiexec, and exit if that fails."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    launcher = shutil.which("mpiexec", path=path) or sys.exit("mpiexec was not found")
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    command = ["timeout", str(seconds), launcher, "-n", str(ranks), sys.executable, sys.argv[0]]
    if status := subprocess.call([*command, *map(str, arguments)], env=environment):
        sys.exit(status)


def mpi_name() -> str:
    """Return the MPI library's name, without starting it."""
    import mpi4py

    mpi4py.rc.initialize = is_rank()
    from mpi4py import MPI

    return MPI.get_vendor()[0]


@contextlib.contextmanager
def stopping(pid: int) -> Iterator[None]:
    """Have another process stop this one with SIGSTOP, for 80 ms in every 100."""
    with subprocess.Popen([sys.executable, "-c", _STOPPER, str(pid)], stdout=PIPE) as stopper:
        try:
            stopper.stdout.readline()
            yield
        finally:
            stopper.kill()
            stopper.wait()
            os.kill(pid, signal.SIGCONT)


def side_by_side(
    calls: Sequence[Callable[[], object]], turns: int = 9, repeat: int = 1
) -> list[float]:
    """Return each call's median seconds. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(turns):
        for call, seen in zip(calls, times, strict=True):
            start = time.perf_counter()
            for _ in range(repeat):
                call()
            seen.append((time.perf_counter() - start) / repeat)
    return [statistics.median(seen) for seen in times]


def paced(path: Path, stride: int, share: float) -> np.ndarray:
    """Return every so many complete rounds of a trace, with their median scaled to ``share``."""
    from codedla.stragglers import read_trace

    times = read_trace(path)[::stride]
    return times * share / np.median(times)


def check_product(y: np.ndarray, A: np.ndarray, x: np.ndarray) -> None:
    bound = 1e-10 * np.multiply.outer(np.linalg.norm(A, axis=1), np.linalg.norm(x, axis=0))
    if not (np.abs(y - A @ x) <= bound).all():
        raise SystemExit("a product is wrong")


def overruns(pool: Any, before: dict[str, Any] | None = None) -> str:
    """Return the share of pieces, since a report, whose real work took longer than its pace."""
    now = pool.report().to_dict()
    late, pieces = (now[key] - (before[key] if before else 0) for key in ("overruns", "pieces"))
    return f"{late / pieces:.1%}{': VOID' * (late > 0.05 * pieces)}"


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))


def _figure(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.2f}"


def at_most(value: float, target: float) -> str:
    return f"{_figure(value)} (at most {target:g}{'' if value <= target else ': MISSED'})"


def at_least(value: float, target: float) -> str:
    return f"{_figure(value)} (at least {target:g}{'' if value >= target else ': MISSED'})"
