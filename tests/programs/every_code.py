"""Each code, and error correction, with workers stopped by SIGSTOP."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import lsqr
from support import FLOAT_CODES, column, corrupt, frozen, normal, product_check, worker_pids

import codedla


def main(pool):
    pids = worker_pids(pool)
    A, X = (normal((1201, 301)) * 1e6).astype(int), (normal((301, 500)) * 1e6).astype(int)
    expected, check = A @ X, product_check(A, X)
    matrices = [codedla.CodedMatrix(pool, A, stragglers=2, code=code) for code in FLOAT_CODES]
    matrices.append(
        codedla.CodedMatrix(pool, scipy.sparse.csr_array(A), stragglers=2, adjoint=True)
    )
    exact = codedla.CodedMatrix(pool, A, stragglers=2, code="exact")
    checked = codedla.CodedMatrix(pool, A, stragglers=2, errors=1)
    corrupt(checked, [1], lambda values: values.fill(np.nan))
    with frozen([pids[0], pids[-1]]):
        np.testing.assert_array_equal(exact @ X, expected)
        for coded in (*matrices, checked):
            check(coded @ X)
        x = lsqr(matrices[-1], expected[:, 0], atol=1e-12, btol=1e-12)[0]
        np.testing.assert_allclose(x, X[:, 0], atol=0.01)
    assert np.flatnonzero(column(pool, "wrong_rounds")).tolist() == [1]
    print("done")


codedla.run(main)
