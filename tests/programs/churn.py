"""More pools than MPICH has communicators, and as many matrices."""

import gc

import numpy as np
from mpi4py import MPI
from support import counting_plans, frozen, resident, worker_pids

import codedla

A = np.ones((8, 100))


def use(pool):
    with codedla.CodedMatrix(pool, A) as coded:
        for _ in range(2):  # the second is planned, and holds requests of its own
            assert abs(coded @ A[0] - 100).max() < 1e-8


def many_matrices(pool):
    with counting_plans() as plans:
        for _ in range(1000):
            use(pool)
    assert plans["launched"] > 100, plans
    kept = [codedla.CodedMatrix(pool, A) for _ in range(300)]
    with frozen(worker_pids(pool)[:1]):  # closing them must not pile up messages for it
        for coded in kept:
            for _ in range(3):
                np.testing.assert_allclose(coded @ A[0], 100)
            coded.close()
    assert len(pool.report().to_dict()["codes"]) == 1


def cycle(pools):
    for _ in range(pools):
        codedla.run(use)
    codedla.run(many_matrices)
    gc.collect()
    return resident([None])[0], len(gc.get_objects())


(memory, objects), (memory_after, objects_after) = cycle(100), cycle(2100)
assert memory_after - memory < 4, memory_after - memory
assert objects_after - objects < 200, objects_after - objects
if MPI.COMM_WORLD.rank == 0:
    print("done")
