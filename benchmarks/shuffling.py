"""Coded shuffling: rows sent, the planner's growth, and epochs across network namespaces.

The last part needs root and iproute2, and uses the tests' private network.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import at_least, at_most, header, row, side_by_side

import codedla
from codedla.codes.shuffling import Dealer

WORKERS, SHAPE = 8, (20_000, 3072)  # bytes, as for CIFAR-10's images
LINKS = ("100mbit", "1gbit", None)


def rows_sent() -> None:
    header("workers", "rows", "cache", "times fewer rows", "the paper's limit for many rows")
    for n, rows, cache, target in [
        (4, 10**5, 0.5, 2.4),
        (10, 10**3, 0.5, 3.2),
        (20, 10**4, 0.5, 5),
    ]:
        with codedla.LocalPool(n) as pool:
            shuffle = codedla.CodedShuffle(pool, np.arange(rows), cache=cache, seed=0)
            epochs = [shuffle.reshuffle() for _ in range(10)]
            np.testing.assert_array_equal(
                np.sort(np.concatenate(shuffle.map(np.copy))), range(rows)
            )
        gain = sum(each.rows_uncoded for each in epochs) / sum(each.rows_sent for each in epochs)
        p = (cache - 1 / n) / (1 - 1 / n)
        limit = (1 - cache) * (n * p) ** 2 / ((1 - p) * (n * p - 1 + (1 - p) ** n))
        row(n, f"{rows:,}", cache, at_least(gain, target), f"{limit:.2f}")


def planning() -> None:
    dealers = [Dealer(rows, 16, rows // 2, 0) for rows in (10**5, 10**6)]
    small, large = side_by_side([lambda dealer=dealer: dealer.deal(True) for dealer in dealers], 5)
    header("planning for 16 workers: 10^5 rows, s", "10^6 rows, s", "ratio")
    row(small, large, at_most(large / small, 15))


def epochs(pool: Any) -> None:
    data = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    shuffles = [codedla.CodedShuffle(pool, data, cache=0.5, code=c) for c in ("uncoded", "auto")]
    header("the root's link", "uncoded, s an epoch", "coded", "times faster")
    for rate in LINKS:
        shaper = f"replace dev eth0 root tbf rate {rate} burst 256kb latency 200ms"
        subprocess.run(
            ["tc", "qdisc", *(shaper if rate else "delete dev eth0 root").split()], check=True
        )
        plain, coded = side_by_side([shuffle.reshuffle for shuffle in shuffles], 5)
        gain = at_least(plain / coded, 2) if rate == LINKS[0] else f"{plain / coded:.2f}"
        row(rate or "unlimited", plain, coded, gain)
    for shuffle in shuffles:
        if sum(shuffle.map(lambda batch: int(batch.sum()))) != data.sum():
            raise SystemExit("a batch is wrong")


def across_hosts() -> None:
    if os.geteuid():
        return print("skipped the epochs: network namespaces need root")
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from namespaces import cluster

    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(Path(folder), [1] * (WORKERS + 1)) as made,
    ):
        print(made[2](f"{Path(__file__).resolve()} in-a-namespace", seconds=400).stdout, end="")


if __name__ == "__main__":
    if sys.argv[1:] == ["in-a-namespace"]:
        codedla.run(epochs)
    else:
        rows_sent()
        planning()
        across_hosts()
