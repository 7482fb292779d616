"""Least squares that does not wait for two slow workers.

    mpiexec -n 9 python jobs/least_squares.py [A.npy b.npy x.npy]

Without files it makes up a problem.
"""

import sys
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr

import codedla


def main(pool: Any) -> None:
    if len(sys.argv) == 4:
        A, b = sys.argv[1], np.load(sys.argv[2])  # a path is read in slices
    else:
        A = np.random.default_rng(0).standard_normal((4000, 200))
        b = A @ np.ones(200)
    with codedla.CodedMatrix(pool, A, stragglers=2, adjoint=True) as coded:
        x, _, iterations, residual, *_ = lsqr(coded, b, atol=1e-12, btol=1e-12)
    if len(sys.argv) == 4:
        np.save(sys.argv[3], x)
    print(f"residual {residual:.3e} after {iterations} iterations")
    print(pool.report())


if len(sys.argv) not in (1, 4):
    sys.exit(__doc__)
codedla.run(main, timeout=600)
