"""The simulator against the closed forms, the planner on real traces, and the planner's speed.

All round times here are simulated. It rewrites docs/speedup.png and docs/plan.png.
"""

import time

import numpy as np
from harness import DATA, DOCS, at_most, header, row

from codedla import stragglers
from codedla.stragglers import plots

LIMITS = {"memory": 2, "max_pieces": 16, "message_cost": 0}
TARGETS = 1.02, 1.15  # over uncoded, and over a perfect balance


def theory() -> None:
    from matplotlib.figure import Figure

    header("workers", "best k", "speed-up, closed form", "simulated", "worst error of a mean, %")
    sizes, simulated = (10, 25, 100, 1000, 10_000), []
    for n in sizes:
        k, times = (
            stragglers.best_k(n),
            stragglers.shifted_exponential(max(3000, 10**6 // n), n, 1, 0),
        )
        means = [
            stragglers.simulate(times, code, stragglers=n - k, pieces=1, message_cost=0).mean()
            for code in ("uncoded", "mds")
        ]
        exact = stragglers.expected_time("uncoded", n), stragglers.expected_time("mds", n, k)
        simulated.append(means[0] / means[1])
        error = 100 * np.abs(np.divide(means, exact) - 1).max()
        row(n, k, f"{exact[0] / exact[1]:.3f}", f"{simulated[-1]:.3f}", at_most(error, 1))
    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    grid = np.unique(np.geomspace(2, 10_000, 80).round().astype(int)).tolist()
    for mu in (0.5, 1, 4):
        best = [stragglers.expected_time("mds", n, stragglers.best_k(n, mu), mu) for n in grid]
        uncoded = [stragglers.expected_time("uncoded", n, mu=mu) for n in grid]
        axes.semilogx(grid, np.divide(uncoded, best), label=f"closed form, μ = {mu}")
    axes.plot(sizes, simulated, "ko", label="simulated, μ = 1")
    axes.set(xlabel="workers", ylabel="uncoded round over the best MDS code's")
    axes.legend()
    axes.figure.savefig(DOCS / "speedup.png", dpi=90)


def real_traces() -> None:
    if not DATA.is_dir():
        return
    header(
        "trace",
        "rounds x workers",
        "recommended",
        "speed-up",
        "of the 99th percentile",
        "best classic MDS: speed-up",
        "over uncoded",
        "over perfect",
    )
    sources = [(path, None) for path in sorted(DATA.glob("traces/*/*.csv"))]
    sources += [(log, stage) for log in DATA.glob("traces/spark/*.gz") for stage in (45, 47, 50)]
    for path, stage in sources:
        times = stragglers.read_trace(path, stage=stage)
        seen, unseen = np.array_split(times, 2) if len(times) > 1 else (times, times)
        found = stragglers.plan(seen, **LIMITS)
        classic = next(r for r in found.to_dict()["schemes"] if r["scheme"] == "classic MDS")
        plain, ours, theirs, perfect = (
            stragglers.simulate(unseen, **arguments, message_cost=0)
            for arguments in (
                {"code": "uncoded"},
                found.arguments,
                classic["arguments"],
                {"code": "perfect"},
            )
        )
        ratios = ours.mean() / plain.mean(), ours.mean() / perfect.mean()
        row(
            f"{path.parent.name}/{path.stem}" + (f", stage {stage}" if stage else ""),
            " x ".join(map(str, times.shape)),
            "{code}, s = {stragglers}, {pieces} pieces".format(**found.arguments)
            if "pieces" in found.arguments
            else "do not code",
            f"{1 / ratios[0]:.2f}",
            f"{np.quantile(plain, 0.99) / np.quantile(ours, 0.99):.2f}",
            f"{plain.mean() / theirs.mean():.2f}",
            *(
                at_most(ratio, target) if len(times) > 1 else f"{ratio:.2f}"
                for ratio, target in zip(ratios, TARGETS, strict=True)
            ),
        )
        if "job_4" in path.name:
            times = times * 0.1 / np.median(times)
            plots.draw(DOCS / "plan.png", times, stragglers.plan(times))


def speed() -> None:
    seconds = []
    for rounds in (2000, 20_000):
        times = stragglers.shifted_exponential(rounds, 256, 1, 0) * 256
        start = time.process_time()
        stragglers.plan(times)
        seconds.append(time.process_time() - start)
    header("planning for 256 workers", "measured")
    row("CPU seconds for 2,000 rounds", at_most(seconds[0], 10))
    row("20,000 rounds, over that", at_most(seconds[1] / seconds[0], 10))


if __name__ == "__main__":
    import sys

    for name in sys.argv[1:] or ("theory", "real_traces", "speed"):
        globals()[name]()
