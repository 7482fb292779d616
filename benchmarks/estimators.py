"""The estimators beside scikit-learn on the covtype sample, and the root's memory. Linux only."""

import contextlib
import os
import signal
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, at_most, header, require_data, row, side_by_side, under_mpiexec
from memory import private_bytes, status

import codedla

WORKERS = 3
PARTS, PART_ROWS, FEATURES = 50, 25_000, 100  # 1 GB of float64
TRUTH = np.linspace(-0.2, 0.2, FEATURES)


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def load(part: int, rows: int = PART_ROWS, dtype: str = "f8") -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(part)
    X = random.standard_normal((rows, FEATURES), dtype)
    return X, X @ TRUTH.astype(dtype) > random.logistic(size=rows)


def memory(pool: Any, pid: int) -> None:
    from codedla.models import LogisticRegression

    def measure(fit: Any, *arguments: Any) -> tuple[float, float, float]:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = status(os.getpid(), "VmRSS")
        with frozen(pid), private_bytes() as seen:
            model = fit(*arguments)
        if np.abs(model.coef_ - TRUTH).max() > 0.05:
            raise SystemExit("a fit is wrong")
        peak = status(os.getpid(), "VmHWM")
        return max(seen) / 1e6, peak / 1e6, (peak - before) / 1e6

    header("fit, a worker frozen", "root's peak private MB", "resident MB", "added by the fit")
    private, resident, added = measure(LogisticRegression(pool).fit_parts, range(PARTS), load)
    row("`fit_parts` on 1 GB", private, at_most(resident, 200), added)
    row("`fit` on 40 MB of float32", *measure(LogisticRegression(pool).fit, *load(0, 10**5, "f4")))


def covtype(pool: Any, pid: int) -> None:
    from sklearn import linear_model, metrics, preprocessing
    from threadpoolctl import threadpool_limits

    from codedla.models import LogisticRegression

    table = np.loadtxt(DATA / "tables/csv/covtype_sample.csv", delimiter=",", skiprows=1)
    X, y = preprocessing.scale(table[:, :-1]), table[:, -1]
    warnings.filterwarnings("ignore", module="sklearn")  # its default does not converge

    def fit(model: Any, setting: Any = contextlib.nullcontext) -> None:
        with setting():
            model.fit(X, y)

    threaded = partial(threadpool_limits, os.cpu_count())
    plain = partial(linear_model.LogisticRegression, C=np.inf)
    peers = {
        "scikit-learn, one thread": [plain()],
        "scikit-learn, all threads": [plain(), threaded],
        "scikit-learn, `max_iter=10_000`": [plain(max_iter=10_000)],
    }
    ours = {
        "codedla, no pool": [LogisticRegression()],
        "codedla, calm": [LogisticRegression(pool)],
        "codedla, a worker frozen": [LogisticRegression(pool), partial(frozen, pid)],
    }
    fits = peers | ours
    times = side_by_side([partial(fit, *each) for each in fits.values()], turns=5)
    quickest = min(times[: len(peers)])
    losses = [metrics.log_loss(y, each[0].predict_proba(X)) for each in fits.values()]
    if max(losses[len(peers) :]) > min(losses[: len(peers)]):
        raise SystemExit("scikit-learn's objective is better")
    header("covtype, no penalty", "seconds", "over the quickest", "iterations", "mean log loss")
    for (name, (model, *_)), seconds, loss in zip(fits.items(), times, losses, strict=True):
        ratio = at_most(seconds / quickest, 2) if name in ours else f"{seconds / quickest:.2f}"
        row(name, seconds, ratio, int(np.max(model.n_iter_)), f"{loss:.7f}")


def main() -> None:
    require_data("sklearn")
    under_mpiexec(WORKERS + 1, seconds=100)
    from mpi4py import MPI

    pid = MPI.COMM_WORLD.allgather(os.getpid())[-1]
    for measure in (memory, covtype):
        codedla.run(partial(measure, pid=pid))


if __name__ == "__main__":
    main()
