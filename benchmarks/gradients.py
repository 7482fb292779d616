"""Tandon and others' gradient-coding experiment, on 12 emulated workers with a share of 0.1 s.

Nesterov's method fits a logistic regression to the one-hot Amazon employee access table. It
rewrites docs/gradients.png.
"""

import sys
import time
from typing import Any, NamedTuple

import numpy as np
from harness import (
    DATA,
    DOCS,
    at_least,
    at_most,
    header,
    overruns,
    require_data,
    row,
    under_mpiexec,
)

import codedla

WORKERS, SHARE, SHORT_SHARE = 12, 0.1, 0.01
PARTS = 8 * WORKERS
STEPS, LONG_STEPS, WARM_UP = 6, 28, 2
ALPHA = 1e-4
CLASSIC = ("fractional", "cyclic", "partial")
EXACT = ("repetition", *CLASSIC)
CODES = (*EXACT, "uncoded", "approximate", "ignore")
TABLE = DATA / "tables" / "csv" / "amazon_employee_access_train.csv"


class Case(NamedTuple):
    s: int
    slow: int = 0  # how many workers
    slowdown: int = 1
    moving: bool = True  # other workers are the slow ones in each round

    def __str__(self) -> str:
        who = f"{self.slow} {'random' if self.moving else 'fixed'}, {self.slowdown} times"
        return who if self.slow else "none"

    def paces(self, share: float) -> np.ndarray:
        paces = np.full((997, WORKERS), share)
        paces[:, : self.slow] *= self.slowdown
        return np.random.default_rng(0).permuted(paces, axis=1) if self.moving else paces

    def ideals(self, share: float) -> tuple[float, float]:
        """Return the seconds of an uncoded step, and of a perfectly balanced one."""
        speed = WORKERS - self.slow + self.slow / self.slowdown
        return share * self.slowdown, share * WORKERS / speed


CASES = [
    Case(1),
    Case(1, 1, 2),
    Case(1, 1, 8),
    Case(1, 1, 8, moving=False),
    Case(2),
    Case(2, 2, 2),
    Case(2, 2, 8),
    Case(2, 1, 8, moving=False),
]
SHORT_CASES = [case for case in CASES if case != Case(2, 2, 8)]  # 2 cores cannot pace that one
LONG_CASE = Case(2, 2, 4)


class Run(NamedTuple):
    step: float  # mean seconds
    megabytes: float  # to and from the root, in a step
    overruns: str
    times: list[float]  # since before the set-up
    coefs: list[np.ndarray]


def amazon() -> tuple[list[Any], Any, np.ndarray]:
    """Return the training parts, and the test rows with their labels."""
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import OneHotEncoder

    table = np.loadtxt(TABLE, delimiter=",", skiprows=1)
    X = OneHotEncoder().fit_transform(table[:, 1:])
    X, X_test, y, y_test = train_test_split(X, table[:, 0], train_size=26_208, random_state=0)
    cuts = np.array_split(np.arange(len(y)), PARTS)
    return [(X[rows], X[rows].T / len(y), y[rows]) for rows in cuts], X_test, y_test


def gradient(coef: np.ndarray, part: Any) -> np.ndarray:
    X, scaled_transpose, y = part
    return scaled_transpose @ (1 / (1 + np.exp(-(X @ coef))) - y)


def train(parts: Any, case: Case, code: str, steps: int, share: float = SHARE) -> Run | None:
    def traffic(pool: Any) -> int:
        report = pool.report().to_dict()
        return report["bytes_sent"] + report["bytes_received"]

    def main(pool: Any) -> Run:
        # No entry is negative, so the Hessian's row sums bound it.
        curvature = ALPHA + sum(T @ (X @ np.ones(X.shape[1])) for X, T, _ in parts) / 4
        start = time.perf_counter()
        # The partial scheme is told the true slowdown, which is the best case for it.
        options = {"code": code, "stragglers": case.s, "slowdown": case.slowdown}
        f = codedla.CodedSum(pool, gradient, parts, **options)
        coef = ahead = np.zeros(parts[0][0].shape[1])
        times, coefs = [], []
        for number in range(WARM_UP + steps):
            if number == WARM_UP:
                before = traffic(pool)
            last, coef = coef, ahead - (f(ahead) + ALPHA * ahead) / curvature
            ahead = coef + number / (number + 3) * (coef - last)
            times.append(time.perf_counter() - start)
            coefs.append(coef)
        step = (times[-1] - times[WARM_UP - 1]) / steps
        return Run(step, (traffic(pool) - before) / steps / 1e6, overruns(pool), times, coefs)

    return codedla.run(main, emulate=case.paces(share))


def milliseconds(run: Run) -> str:
    return f"{1e3 * run.step:.1f}{' VOID' * ('VOID' in run.overruns)}"


def steps(data: Any) -> None:
    if data:
        header("s", "slow workers", "ideal uncoded", "perfect balance", *EXACT, "ratio", "lead")
    for case in CASES:
        runs = {code: train(data and data[0], case, code, STEPS) for code in EXACT}
        if not data:
            continue
        ours, (uncoded, perfect) = runs["repetition"], case.ideals(SHARE)
        for run in runs.values():  # exact codes take the same steps
            np.testing.assert_allclose(run.coefs, ours.coefs, atol=1e-9)
        ratio, lead = ours.step / perfect, min(runs[code].step for code in CLASSIC) / ours.step
        row(
            *(case.s, case, f"{1e3 * uncoded:.1f}", f"{1e3 * perfect:.1f}"),
            *map(milliseconds, runs.values()),
            f"{ratio:.2f}" if case.slow else at_most(ratio, 1.15),
            at_least(lead, 1.4) if (case.slow, case.slowdown) == (1, 8) else f"{lead:.2f}",
        )


def short_steps(data: Any) -> None:
    """The real gradient would overrun so short a share, so each part is one dense row."""
    parts = [(np.ones((1, 64)), np.ones((64, 1)) / PARTS, 1.0)] * PARTS
    if data:
        header("s", "slow workers, at 10 ms", "ideal uncoded", "perfect balance", EXACT[0], "ratio")
    for case in SHORT_CASES:
        if run := train(parts, case, EXACT[0], 5 * STEPS, SHORT_SHARE):
            uncoded, perfect = case.ideals(SHORT_SHARE)
            ideals = f"{1e3 * uncoded:.1f}", f"{1e3 * perfect:.1f}"
            row(case.s, case, *ideals, milliseconds(run), f"{run.step / perfect:.2f}")


def job(data: Any) -> None:
    train(data and data[0], Case(1), "uncoded", 1)  # so that no code pays for the workers' imports
    runs = {code: train(data and data[0], LONG_CASE, code, LONG_STEPS) for code in CODES}
    if not data:
        return
    from sklearn.metrics import roc_auc_score

    _, X, y = data
    aucs = {code: [roc_auc_score(y, X @ coef) for coef in run.coefs] for code, run in runs.items()}
    header(f"s = {LONG_CASE.s}; slow: {LONG_CASE}", *CODES)
    row("ms a step", *map(milliseconds, runs.values()))
    row("the root's MB a step", *(run.megabytes for run in runs.values()))
    row("seconds for the job", *(run.times[-1] for run in runs.values()))
    row("its test AUC", *(each[-1] for each in aucs.values()))
    plot(runs, aucs)


def plot(runs: dict[str, Any], aucs: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.6), layout="constrained").subplots()
    for code, marker in zip(CODES, "osv^D<x", strict=True):
        style = {"color": "black", "linewidth": 2.2} if code == "repetition" else {}
        label = "repetition (default)" if code == "repetition" else code
        points = runs[code].times, aucs[code]
        axes.plot(*points, marker=marker, fillstyle="none", markevery=5, label=label, **style)
    axes.set(xlabel="seconds (emulated)", ylabel="test AUC")
    axes.legend(frameon=False)
    axes.figure.savefig(DOCS / "gradients.png", dpi=90)


def main() -> None:
    require_data("sklearn")
    under_mpiexec(WORKERS + 1)
    data = codedla.run(lambda pool: amazon())  # None on the workers
    for name in sys.argv[1:] or ("steps", "short_steps", "job"):
        globals()[name](data)


if __name__ == "__main__":
    main()
