"""The solvers on a team whose last rank answers no round. Each rank has a folder of its own."""

import os
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from spectral import conditioned, kernel

import codedla
from codedla import CodedMatrix, linalg

comm = MPI.COMM_WORLD
os.mkdir(str(comm.rank))
os.chdir(str(comm.rank))
A, b, x = conditioned(900, 12, 1e8, 0)
K = kernel(60, 1e-2)

with codedla.Team(emulate=[0, 0, np.inf], timeout=60) as team:
    tall = CodedMatrix.from_local(team, np.array_split(A, 3)[team.rank], adjoint=True)
    square = CodedMatrix(team, K)
    fit, (U, s, Vh), (Q, R) = linalg.lstsq(tall, b), linalg.svd(tall, 3), linalg.qr(tall)
    w, V = linalg.eigh(square, 2)
    with pytest.raises(linalg.NotConverged):
        linalg.solve(2 * square, K[0], method="cg", maxiter=3, checkpoint="c")
    with pytest.raises(ValueError, match="its B differs"):
        linalg.solve(2 * square, K[1], method="cg", checkpoint="c")
    steps = []
    found = linalg.solve(2 * square, K[0], method="cg", checkpoint="c", callback=steps.append)

assert len(steps) == found.iterations - 3
assert Path("c").exists() == (comm.rank == 0)
np.testing.assert_allclose(found.x, np.eye(60)[0] / 2, atol=1e-5)
np.testing.assert_allclose(fit.x, x, atol=1e-6)
np.testing.assert_allclose(s, np.linalg.svd(A, compute_uv=False)[:3])
np.testing.assert_allclose(w, np.linalg.eigvalsh(K)[:-3:-1])
np.testing.assert_allclose(Q @ R, A, atol=1e-13)
bits = b"".join(each.tobytes() for each in (fit.x, U, s, Vh, R, w, V, found.x))
assert len(set(comm.allgather(bits))) == 1
print("agreed")
