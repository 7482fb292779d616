"""Serving MNIST over MPI, in calls of 10 images, with each worker paced by an AWS Lambda trace.

Each inference takes a time drawn from the trace, scaled to a median of 20 ms. The same draws serve
all schemes. A call's latency is that of its slowest image.
"""

import time
from typing import Any

import numpy as np
from harness import DATA, at_least, header, overruns, require_data, row, under_mpiexec

import codedla
from codedla.pools.pool import emulate

K, CALLS, MEDIAN, DEADLINE = 10, 2000, 0.02, 0.03
SCHEMES = {"uncoded": K, "replicated": 2 * K, "learned": K + 1}


def serve(pool: Any, task: Any, code: Any, paces: np.ndarray) -> list[Any]:
    latencies, right, guessed = [], 0, 0
    with codedla.CodedMap(pool, task.model, code=code, deadline=DEADLINE) as served:
        emulate(pool, np.zeros(pool.workers))
        for _ in range(20):  # until every worker has warmed up
            served(task.images[:K])
        before = pool.report().to_dict()
        shares = paces[:, : pool.workers] * K / pool.workers  # a share is 1/n of a call
        emulate(pool, np.roll(shares, before["rounds"], axis=0))  # from the first row
        for rows in np.arange(CALLS * K).reshape(-1, K) % len(task.images):
            start = time.perf_counter()
            ys, reconstructed = served.call(task.images[rows])
            latencies.append(1e3 * (time.perf_counter() - start))
            right += np.sum(ys.argmax(1) == task.classes[rows])
            guessed += reconstructed.sum()
    if right < 0.95 * CALLS * K:
        raise SystemExit("too many predictions are wrong")
    percents = (f"{100 * count / (CALLS * K):.2f}" for count in (right, guessed))
    return [np.quantile(latencies, [0.5, 0.99, 0.999]).tolist(), *percents, overruns(pool, before)]


def main(pool: Any) -> None:
    import classifiers

    from codedla.torch import learn_code

    task = classifiers.mnist()
    learned = learn_code(task.model, task.inputs, k=K, method="sketch", steps=1500)
    times = codedla.stragglers.read_trace(DATA / "traces/lambda_sgc/cnn_load0_500.csv").ravel()
    paces = np.random.default_rng(0).choice(times * MEDIAN / np.median(times), (CALLS, 2 * K))
    header(
        "serving",
        "workers",
        "median, ms",
        "99th",
        "99.9th",
        "uncoded's 99.9th over it",
        "right, %",
        "reconstructed, %",
        "overruns",
    )
    codes, tails = {"uncoded": "uncoded", "replicated": "repetition", "learned": learned}, []
    for name, workers in SCHEMES.items():
        pool.resize(workers)
        quantiles, *rest = serve(pool, task, codes[name], paces)
        tails.append(quantiles[2])
        gain = tails[0] / tails[-1]
        row(name, workers, *quantiles, at_least(gain, 3) if name == "learned" else gain, *rest)


if __name__ == "__main__":
    require_data("torch")
    under_mpiexec(2 * K + 1)
    codedla.run(main, grace=30)
