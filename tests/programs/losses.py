"""Of 8 workers, one misses the set-up and joins. Then four are lost, one after another."""

import contextlib
import os
import signal
import sys

import numpy as np
from support import assert_product, column, frozen, normal, until, worker_pids

import codedla


def main(pool):
    pids, A, x = worker_pids(pool), normal((2000, 300)), normal(300)
    source = A.copy()
    with frozen(pids[7:]):
        matrix = codedla.CodedMatrix(pool, source)
        total = codedla.CodedSum(pool, np.inner, np.split(source, 16))
        source[:] = 0
        first = total(x)
    np.testing.assert_allclose(first, (A @ x).reshape(16, -1).sum(axis=0))

    def serving(workers):
        assert_product(matrix @ x, A, x)
        np.testing.assert_array_equal(total(x), first)
        crews = [driver._crews[0].addresses for driver in (matrix, total)]
        return crews == [workers] * 2 and not column(pool, "joining")[workers].any()

    until(lambda: serving(list(range(8))))
    with contextlib.ExitStack() as freezes:
        for lost in range(4):
            if sys.argv[1] == "kill":
                os.kill(pids[lost], signal.SIGKILL)
            else:
                freezes.enter_context(frozen([pids[lost]]))
            until(lambda lost=lost: serving(list(range(lost + 1, 8))), 60)
    print("done")


codedla.run(main)
