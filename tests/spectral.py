"""Matrices whose singular values or eigenvalues are known. The benchmarks use them too."""

import numpy as np
import scipy.spatial


def orthonormal(rows, columns, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, rows, columns))
    return np.linalg.qr(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real)[0]


def with_spectrum(values, dtype=float):
    V = orthonormal(len(values), len(values), dtype)
    A = V * values @ V.conj().T
    return (A + A.conj().T) / 2


def with_singular_values(rows, values, dtype=float):
    count = len(values)
    return orthonormal(rows, count, dtype, 1) * values @ orthonormal(count, count, dtype, 2)


def conditioned(rows, columns, condition, misfit, sides=None):
    """Return A, b and the least-squares solution x, whose residual has norm ``misfit``.

    With ``sides``, b and x have so many columns.
    """
    count = sides or 1
    away, U = np.hsplit(orthonormal(rows, count + columns, seed=1), [count])
    x = orthonormal(columns, count, seed=3)
    if sides is None:
        x, away = x[:, 0], away[:, 0]
    A = U * np.geomspace(1, 1 / condition, columns) @ orthonormal(columns, columns, seed=2)
    return A, A @ x + misfit * away, x


def kernel(size, ridge=1e-4):
    """Return a Gaussian kernel's matrix on random points in a cube, plus a ridge."""
    points = np.random.default_rng(0).uniform(size=(size, 3))
    distances = scipy.spatial.distance.cdist(points, points, "sqeuclidean")
    return np.exp(-2 * distances) + ridge * np.eye(size)


def nist(path):
    """Return a NIST regression's design matrix, responses and certified coefficients."""
    lines = path.read_text().splitlines()
    rows = [line.split() for line in lines[30:60]]
    certified = np.array([float(row[1]) for row in rows if row and row[0][1:].isdigit()])
    table = np.loadtxt(lines[60:])
    if table.shape[1] == 2:
        return np.vander(table[:, 1], len(certified), increasing=True), table[:, 0], certified
    return np.column_stack([np.ones(len(table)), table[:, 1:]]), table[:, 0], certified
