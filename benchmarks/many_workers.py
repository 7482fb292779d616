"""The root's CPU time for a round, with the real driver and decoder on a simulated pool.

Workers' times are drawn from an AWS Lambda trace, and a tenth of the workers may never answer.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import threadpoolctl
from harness import DATA, at_most, check_product, header, require_data, row

import codedla

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulated import simulated_pool

SIZES, ROUNDS, ROWS, COLUMNS = (1250, 10_000), 7, 4, 16


def measure(code: str, workers: int, times: np.ndarray) -> tuple[str, float, float, float]:
    random, slowest = np.random.default_rng(0), []

    def draw(count: int) -> np.ndarray:
        slowest.append((drawn := random.choice(times, count)).max())
        return drawn

    pool, link = simulated_pool(workers, draw)
    A, seconds = random.standard_normal((ROWS * workers, COLUMNS)), []
    start = time.process_time() - link.seconds
    coded = codedla.CodedMatrix(pool, A, stragglers=workers // 10, code=code)
    setup = time.process_time() - link.seconds - start
    for x in random.standard_normal((ROUNDS, COLUMNS)):
        start = time.process_time() - link.seconds
        with link.clock():
            y = coded @ x
        seconds.append(time.process_time() - link.seconds - start)
        check_product(y, A, x)
    chosen = pool.report().to_dict()["codes"][0]
    return chosen["code"], setup, statistics.median(seconds), sum(slowest) / link.now


def main() -> None:
    require_data()
    times = codedla.stragglers.read_trace(DATA / "traces/lambda_sgc/cnn_load0_500.csv").ravel()
    header(
        "code on a simulated pool",
        *(f"root's CPU s a round, {size:,} workers" for size in SIZES),
        "ratio",
        "at 10,000: root's set-up, CPU s",
        "simulated speed-up over uncoded",
    )
    for code in ("polar", "lt", "ldpc", "auto"):
        small, large = (measure(code, size, times) for size in SIZES)
        name = f"auto: {small[0]}, then {large[0]}" if code == "auto" else code
        row(name, small[2], large[2], at_most(large[2] / small[2], 13), large[1], large[3])


if __name__ == "__main__":
    with threadpoolctl.threadpool_limits(1):
        main()
