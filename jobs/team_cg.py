"""Conjugate gradients on rows that the ranks own, with no root.

    mpiexec -n 5 python jobs/team_cg.py
    sbatch jobs/mpiexec.sbatch jobs/team_cg.py

Each rank builds its own rows of a Poisson problem on a square. Any one rank may then be slow or
frozen, and all ranks end with the same bits.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg

import codedla

SIDE = 60


def own_rows(rank: int, size: int) -> scipy.sparse.csr_array:
    """Return the equations of this rank's strip of the grid."""
    strip = slice(SIDE * rank // size, SIDE * (rank + 1) // size)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    same = scipy.sparse.eye_array(SIDE, format="csr")
    return scipy.sparse.kron(line.tocsr()[strip], same) + scipy.sparse.kron(same[strip], line)


with codedla.Team() as team:
    A = codedla.CodedMatrix.from_local(team, own_rows(team.rank, team.size), stragglers=1)
    b = np.ones(SIDE**2)
    x, _ = cg(A, b, rtol=1e-10)
    residual = np.linalg.norm(A @ x - b) / np.linalg.norm(b)

if team.rank == 0:
    print(f"residual {residual:.1e}, highest point {x.max():.4f}")
    print(team.report())
