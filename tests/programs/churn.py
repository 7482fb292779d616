"""More pools than MPICH has communicators left, and as many matrices. Nothing may keep growing."""

import gc
import sys

import numpy as np
import psutil
from mpi4py import MPI
from support import counting_plans, frozen, worker_pids

import codedla

A = np.ones((8, 100))
POOLS = 50  # in a cycle
TAKEN = 2000  # of MPICH's 2,048 communicators
# What a rank may gain for each pool. A leak shows in every cycle, and a table that grows in few.
ALLOWED = {"mapped bytes": 2000, "heap bytes": 1000, "Python's blocks": 10, "containers": 0.1}


def use(pool):
    with codedla.CodedMatrix(pool, A) as coded:
        for _ in range(2):  # the second is planned, and holds requests of its own
            assert abs(coded @ A[0] - 100).max() < 1e-8


def many_matrices(pool, together):
    with counting_plans() as plans:
        for _ in range(POOLS):
            use(pool)
    assert plans["launched"] > POOLS / 10, plans
    kept = [codedla.CodedMatrix(pool, A) for _ in range(together)]
    with frozen(worker_pids(pool)[:1]):  # closing them must not pile up messages for it
        for coded in kept:
            for _ in range(3):
                np.testing.assert_allclose(coded @ A[0], 100)
            coded.close()
    assert len(pool.report().to_dict()["codes"]) == 1


def cycle(pools, together):
    """Return what this rank holds afterwards, in the order of ALLOWED."""
    for _ in range(pools):
        codedla.run(use)
    codedla.run(lambda pool: many_matrices(pool, together))
    gc.collect()
    # The heap is counted by what is in use, since its gaps come and go.
    heap = psutil.heap_info()
    mapped = sum(each.size for each in psutil.Process().memory_maps() if each.path != "[heap]")
    return mapped, heap.heap_used + heap.mmap_used, sys.getallocatedblocks(), len(gc.get_objects())


taken = [MPI.COMM_SELF.Dup() for _ in range(TAKEN)]
held = [cycle(5, 300)]
held += [cycle(POOLS, 20) for _ in range(3)]
for (name, allowed), gains in zip(ALLOWED.items(), np.diff(held, axis=0).T, strict=True):
    assert gains.min() < allowed * POOLS, (name, gains)
if MPI.COMM_WORLD.rank == 0:
    print("done")
