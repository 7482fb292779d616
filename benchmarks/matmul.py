"""`matmul` of 2048 x 2048 matrices on 12 emulated workers, with a share of 1 s and 1 straggler."""

from typing import Any

import numpy as np
from harness import (
    at_least,
    at_most,
    check_product,
    header,
    overruns,
    row,
    side_by_side,
    under_mpiexec,
)

import codedla

WORKERS, SIZE, SHARE = 12, 2048, 1.0
CODES = ("uncoded", "auto", "polynomial", "polar", "matdot")


def measure(pool: Any, name: str, turns: int) -> None:
    A, B = np.random.default_rng(0).standard_normal((2, SIZE, SIZE))
    products = {}

    def multiply(code: str) -> None:
        products[code] = codedla.matmul(pool, A, B, stragglers=1, code=code)

    seconds = side_by_side([lambda code=code: multiply(code) for code in CODES], turns)
    for C in products.values():
        check_product(C, A, B)
    if name == "calm":
        header("matmul's cluster", *CODES, "ratio", "overruns")
        ratio = f"auto / uncoded = {at_most(seconds[1] / seconds[0], 1.15)}"
    else:
        ratio = f"uncoded / auto = {at_least(seconds[0] / seconds[1], 3)}"
    row(name, *seconds, ratio, overruns(pool))


if __name__ == "__main__":
    under_mpiexec(WORKERS + 1)
    codedla.run(lambda pool: measure(pool, "calm", 3), emulate=[SHARE] * WORKERS)
    slow = [8 * SHARE] + [SHARE] * (WORKERS - 1)
    codedla.run(lambda pool: measure(pool, "one worker 8 times slower", 1), emulate=slow)
