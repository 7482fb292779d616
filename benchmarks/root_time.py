"""The root's own time for a calm product under MPI: the whole call, less its wait for the replies.

It includes starting the sends, and putting the answer together.
"""

import statistics
import sys
import time
from typing import Any

import numpy as np
from harness import at_most, check_product, header, is_rank, launch, row

import codedla

WORKERS, ROWS, COLUMNS, ROUNDS = (8, 64), 100, 100, 2000


def measure(pool: Any) -> None:
    from codedla.pools.mpi.exchange import MpiExchange

    waits, wait = [], MpiExchange.wait

    def timed_wait(exchange: MpiExchange, until: float) -> bool:
        start = time.perf_counter()
        complete = wait(exchange, until)
        waits.append(time.perf_counter() - start)
        return complete

    MpiExchange.wait = timed_wait
    random = np.random.default_rng(0)
    A, x = random.standard_normal((ROWS * pool.workers, COLUMNS)), random.standard_normal(COLUMNS)
    matrix, own = codedla.CodedMatrix(pool, A, stragglers=2), []
    for _ in range(ROUNDS):
        waits.clear()
        start = time.perf_counter()
        y = matrix @ x
        own.append(time.perf_counter() - start - sum(waits))
    check_product(y, A, x)
    microseconds = 1e6 * statistics.median(own)
    row(pool.workers, microseconds, at_most(microseconds / pool.workers, 5))


def main() -> None:
    if is_rank():
        codedla.run(measure)
        return
    header("workers", "the root's microseconds a round", "for each worker")
    for workers in map(int, sys.argv[1:] or WORKERS):
        launch(workers + 1, [])


if __name__ == "__main__":
    main()
