"""Workers read a file themselves if they all see it, also after the pool is resized."""

import os
import sys

import numpy as np
from support import Calls, assert_product, frozen, normal, worker_pids

import codedla


def moved(pool):
    report = pool.report().to_dict()
    return report["bytes_sent"] + report["bytes_received"]


def main(pool):
    path = os.path.join(sys.argv[1], "A.npy")
    cases = [
        normal((3001, 700)),
        normal((11, 200_001), "f"),
        np.asfortranarray(normal((900, 1500))),
    ]
    for A in cases:
        np.save(path, A)
        before, x, z = moved(pool), normal(A.shape[1]), normal(len(A))
        with codedla.CodedMatrix(pool, path, adjoint=len(A) > 11) as coded:
            for workers in (5, 3, 4):
                pool.resize(workers)
                assert moved(pool) - before < A.nbytes / 50
                with frozen(worker_pids(pool)[:1]):
                    assert_product(coded @ x, A, x)
                    if len(A) > 11:
                        assert_product(coded.T @ z, A.T, z)
                before = moved(pool)

    def go_blind(worker, request):
        from codedla.io.matrices.raw import RawFile

        if worker == 2:
            RawFile.is_here = lambda self: False

    Calls(pool, go_blind)()
    assert_product(codedla.CodedMatrix(pool, path) @ x, A, x)
    assert moved(pool) - before > A.nbytes
    print("done")


codedla.run(main, workers=4)
