"""Parallel SGD for least squares: workers pass over their batches, and the root averages.

mpiexec -n 9 python jobs/shuffled_sgd.py
"""

from functools import partial
from typing import Any

import numpy as np

import codedla


def one_pass(batch: tuple[np.ndarray, np.ndarray], weights: np.ndarray, rate: float) -> np.ndarray:
    weights = weights.copy()
    for row, target in zip(*batch, strict=True):
        weights -= rate * (row @ weights - target) * row
    return weights


def main(pool: Any) -> None:
    random = np.random.default_rng(0)
    X, truth = random.standard_normal((8000, 50)), random.standard_normal(50)
    y, weights = X @ truth + 0.1 * random.standard_normal(len(X)), np.zeros(50)
    with codedla.CodedShuffle(pool, (X, y), cache=max(0.5, 1 / pool.workers), seed=0) as shuffle:
        for epoch in range(1, 9):
            traffic = shuffle.reshuffle()
            step = partial(one_pass, weights=weights, rate=0.004 / epoch)
            weights = np.mean(shuffle.map(step), axis=0)
            print(
                f"epoch {epoch}: error {np.linalg.norm(weights - truth):.4f} after sending "
                f"{traffic.rows_sent} rows in place of {traffic.rows_uncoded}"
            )
    print(pool.report())


codedla.run(main, timeout=600)
