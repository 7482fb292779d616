"""Seconds a round on emulated clusters: 10 workers, a share of 0.1 s, 3 stragglers."""

import time
from typing import Any

import numpy as np
from harness import DATA, at_least, at_most, check_product, header, paced, row, under_mpiexec

import codedla

WORKERS, SHARE, STRAGGLERS = 10, 0.1, 3
SCHEMES = ({"code": "uncoded"}, {"code": "mds", "pieces": 1}, {})
TRACE = DATA / "traces" / "alibaba_pai" / "job_4_norm.csv"


def measure(paces: np.ndarray) -> tuple[list[float], float] | None:
    """Return each scheme's mean round, and the largest share of pieces that overran."""

    def main(pool: Any) -> tuple[list[float], float]:
        random = np.random.default_rng(0)
        A, x = random.standard_normal((8400, 256)), random.standard_normal(256)
        means, overruns = [], 0.0
        for options in SCHEMES:
            with codedla.CodedMatrix(pool, A, stragglers=STRAGGLERS, **options) as coded:
                before, start = pool.report().to_dict(), time.perf_counter()
                products = [coded @ x for _ in paces]
                means.append((time.perf_counter() - start) / len(paces))
            after = pool.report().to_dict()
            late, pieces = (after[key] - before[key] for key in ("overruns", "pieces"))
            overruns = max(overruns, late / pieces)
            for y in products:
                check_product(y, A, x)
        return means, overruns

    return codedla.run(main, emulate=paces)


def main() -> None:
    under_mpiexec(WORKERS + 1)
    clusters = {
        "calm": np.full((40, WORKERS), SHARE),
        "one worker 8 times slower": np.tile([SHARE] * (WORKERS - 1) + [8 * SHARE], (20, 1)),
    }
    if TRACE.exists():
        clusters["Alibaba PAI job 4"] = paced(TRACE, 20, SHARE)
    for name, paces in clusters.items():
        if (result := measure(paces)) is None:
            continue
        (uncoded, classic, default), overruns = result
        perfect = float(np.mean(WORKERS / (1 / paces).sum(axis=1)))
        if name == "calm":
            header(
                "cluster",
                "uncoded",
                "classic MDS",
                "default",
                "perfect balance",
                "ratio",
                "overruns",
            )
            ratio = f"default / uncoded = {at_most(default / uncoded, 1.08)}"
        elif name.startswith("one"):
            ratio = f"default / perfect = {at_most(default / perfect, 1.15)}"
        else:
            ratio = f"uncoded / default = {at_least(uncoded / default, 2.3)}"
        void = ": VOID" * (overruns > 0.05)
        row(name, uncoded, classic, default, perfect, ratio, f"{overruns:.1%}{void}")


if __name__ == "__main__":
    main()
