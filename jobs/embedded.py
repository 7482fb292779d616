"""codedla as one step of a larger MPI program.

    mpiexec -n 9 python jobs/embedded.py

The ranks split into two groups. Each finds the largest eigenvalue of its own matrix on its own
communicator, and then all ranks go on together.
"""

from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.sparse.linalg import eigsh

import codedla

world = MPI.COMM_WORLD
colour = world.rank % 2
group = world.Split(colour)


def largest_eigenvalue(pool: Any) -> float:
    with codedla.CodedMatrix(pool, np.ones((500, 500)) + colour * np.eye(500)) as coded:
        return float(eigsh(coded, k=1)[0][0])


# Every rank of the group calls run. Its rank 0 gets the value or the exception, the rest None.
try:
    value = codedla.run(largest_eigenvalue, comm=group)
except (ValueError, codedla.CodedlaError) as error:
    print(f"group {colour} failed: {error}", flush=True)
    world.Abort(1)  # given a comm, ending the job is the caller's decision
values = world.gather(value)
if world.rank == 0:
    print("largest eigenvalues:", *(f"{value:.6f}" for value in values if value is not None))
