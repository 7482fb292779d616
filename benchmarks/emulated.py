"""Rounds on emulated clusters of 10 workers with 3 stragglers, beside the ideal times.

It rewrites docs/products.png.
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
    check_product,
    header,
    overruns,
    paced,
    require_data,
    row,
    under_mpiexec,
)

import codedla

WORKERS, STRAGGLERS, WARM_UP = 10, 3, 4
SHARES = (0.1, 0.01)  # the targets are for the first
CALM_ROUNDS = {0.001: 2000, 0.01: 500, 0.1: 100}  # by share
COLUMNS = ("ideal uncoded", "classic MDS", "codedla", "perfect balance")
TRACE = DATA / "traces" / "alibaba_pai" / "job_4_norm.csv"


class Run(NamedTuple):
    seconds: float  # the mean round
    redundant: float  # the share of rounds that started redundant work
    overruns: str


def measure(paces: np.ndarray, columns: int = 256, **options: Any) -> Run | None:
    def main(pool: Any) -> Run:
        random = np.random.default_rng(0)
        A, x = random.standard_normal((8400, columns)), random.standard_normal(columns)
        coded = codedla.CodedMatrix(pool, A, **{"stragglers": STRAGGLERS, **options})
        for _ in range(WARM_UP):
            coded @ x
        start = time.perf_counter()
        products = [coded @ x for _ in paces]
        seconds = (time.perf_counter() - start) / len(paces)
        check_product(np.transpose(products), A, x[:, None])
        report = pool.report().to_dict()
        return Run(seconds, report["redundant_rounds"] / report["rounds"], overruns(pool))

    return codedla.run(main, emulate=np.roll(paces, WARM_UP, axis=0))


def compare(name: str, share: float, paces: np.ndarray, **options: Any) -> list[float]:
    classic, ours = measure(paces, code="mds", pieces=1, **options), measure(paces, **options)
    if classic is None or ours is None:
        return []
    uncoded = paces.max(axis=1).mean()
    perfect = np.mean(WORKERS / (1 / paces).sum(axis=1))
    if name.startswith("Alibaba"):
        label, ratio, judge, target = "uncoded / codedla", uncoded / ours.seconds, at_least, 3
    else:
        label, ratio, judge = "codedla / perfect", ours.seconds / perfect, at_most
        target = 1.02 if name == "calm" else 1.07
    verdict = judge(ratio, target) if share == SHARES[0] and not options else f"{ratio:.2f}"
    seconds = [uncoded, classic.seconds, ours.seconds, perfect]
    cells = (f"{1e3 * each:.1f}" for each in seconds)
    row(name, f"{1e3 * share:g}", *cells, f"{label} = {verdict}", ours.overruns)
    return seconds


def clusters() -> None:
    on_root(header, "cluster", "share", *COLUMNS, "ratio", "overruns")
    for share in SHARES:
        even = np.full((30, WORKERS), share)
        cases = {
            "calm": even,
            "one worker 8 times slower": even * ([1] * (WORKERS - 1) + [8]),
            "Alibaba PAI job 4": paced(TRACE, 40, share),
        }
        results = {name: compare(name, share, paces) for name, paces in cases.items()}
        if share == SHARES[0]:
            compare("Alibaba, stragglers=4", share, cases["Alibaba PAI job 4"], stragglers=4)
            on_root(plot, results)


def calm() -> None:
    on_root(header, "share, ms", "calm rounds", "% that start redundant work")
    for share, rounds in CALM_ROUNDS.items():  # with so few columns, the work fits in 1 ms
        if run := measure(np.full((rounds, WORKERS), share), columns=16):
            row(f"{1e3 * share:g}", rounds + WARM_UP, at_most(100 * run.redundant, 2))


def on_root(function: Any, *arguments: Any) -> None:
    codedla.run(lambda pool: function(*arguments))


def plot(results: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.2), layout="constrained").subplots()
    colours = "0.65", "tab:orange", "tab:blue", "0.2"
    for place, seconds in enumerate(np.array(list(results.values())).T):
        centres = np.arange(len(results)) + (place - 1.5) / 5
        bars = axes.bar(centres, seconds, 0.19, label=COLUMNS[place], color=colours[place])
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(results)), results)
    axes.set(ylabel="seconds a round (emulated)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    axes.figure.savefig(DOCS / "products.png", dpi=90)


if __name__ == "__main__":
    require_data()
    under_mpiexec(WORKERS + 1)
    for name in sys.argv[1:] or ("clusters", "calm"):
        globals()[name]()
