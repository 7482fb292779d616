"""The rounds that the solvers need beside SciPy's, and their accuracy beside LAPACK's.

codedla runs on four local workers, of which one is stopped throughout. SciPy's solvers run here on
an operator that counts its products, since each would be a round.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, at_least, at_most, header, require_data, row
from scipy.sparse import linalg as theirs

import codedla
from codedla import linalg
from codedla.io.inputs import read_matrix

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from spectral import conditioned, kernel, nist
from support import frozen, worker_pids

RTOL = 1e-8
norm = np.linalg.norm


def their_rounds(A: Any, call: Callable[[Any], Any]) -> tuple[int, Any]:
    count = 0

    def counted(M: Any) -> Callable[[np.ndarray], np.ndarray]:
        def times(x: np.ndarray) -> np.ndarray:
            nonlocal count
            count += 1
            return M @ x

        return times

    forward, backward = counted(A), counted(A.conj().T)
    found = call(theirs.LinearOperator(A.shape, forward, backward, forward, A.dtype, backward))
    return count, found


def our_rounds(pool: Any, A: Any, call: Callable[[Any], Any], **options: Any) -> tuple[int, Any]:
    with codedla.CodedMatrix(pool, A, **options) as coded:
        before = pool.report().to_dict()["rounds"]
        found = call(coded)
        return pool.report().to_dict()["rounds"] - before, found


def require(condition: Any, what: str) -> None:
    if not np.all(condition):
        raise SystemExit(f"{what} is wrong")


def compare(problem: str, peer: str, slow: int, method: str, few: int, target: int = 0) -> None:
    ratio = at_least(slow / few, target) if target else f"{slow / few:.2f}"
    row(problem, peer, slow, method, few, ratio)


def title(found: linalg.Solution) -> str:
    return f"{found.method}, {found.preconditioner}" if found.preconditioner else found.method


def least_squares(pool: Any) -> None:
    A, b = (read_matrix(DATA / f"matrices/converted/illc1033{part}.mtx") for part in ("", "_b"))
    b = b.ravel()
    few, found = our_rounds(pool, A, lambda A: linalg.lstsq(A, b), adjoint=True)
    slow, peer = their_rounds(A, lambda A: theirs.lsqr(A, b, 0, RTOL, RTOL, 0, 10**5))
    require(abs(norm(A @ found.x - b) - 0.7521578687) < 1e-10, "the fit")
    require(abs(norm(A @ peer[0] - b) - 0.7521578687) < 1e-8, "SciPy's fit")
    compare("illc1033, least squares", "lsqr", slow, title(found), few, 10)


def kernel_ridge(pool: Any) -> None:
    K, B = kernel(4000, 1e-3), np.random.default_rng(1).standard_normal((4000, 16))
    require(linalg.eigh(K, 1)[0] >= 1e6 * 1e-3, "the kernel's condition")
    few, found = our_rounds(pool, K, lambda A: linalg.solve(A, B))
    slow, _ = their_rounds(K, lambda A: theirs.cg(A, B[:, 0], rtol=RTOL))
    require(norm(K @ found.x - B, axis=0) <= RTOL * norm(B, axis=0), "the ridge regression")
    compare("kernel ridge, 16 right-hand sides", "cg, for one", slow, title(found), few, 5)


def system(pool: Any, name: str, definite: bool) -> None:
    A = read_matrix(DATA / f"matrices/{name}.mtx").tocsr()
    b = np.ones(A.shape[0])
    few, found = our_rounds(pool, A, lambda A: linalg.solve(A, b))
    require(norm(A @ found.x - b) <= RTOL * norm(b), name)
    peer, options = (theirs.cg, {}) if definite else (theirs.gmres, {"restart": 500, "maxiter": 5})
    slow, (_, status) = their_rounds(A, lambda A: peer(A, b, rtol=RTOL, **options))
    require(status == 0, f"SciPy's {name}")
    compare(name, peer.__name__, slow, title(found), few)


def singular_values(pool: Any) -> None:
    A = np.load(DATA / "images/mnist_train60k_test3k.npz")["x_train"].reshape(60_000, -1) / 255
    A -= A.mean(axis=0)
    exact = np.sqrt(np.linalg.eigvalsh(A.T @ A)[:-21:-1])
    start = np.random.default_rng(0).standard_normal(A.shape[1])
    slow, _ = their_rounds(A, lambda A: theirs.svds(A, 20, tol=RTOL**0.5, v0=start))  # it squares
    for code in ("mds", "repetition"):
        few, (U, s, Vh) = our_rounds(pool, A, lambda A: linalg.svd(A, 20), adjoint=True, code=code)
        misfits = abs(s - exact), norm(A @ Vh.T - U * s, axis=0), norm(A.T @ U - Vh.T * s, axis=0)
        require(np.max(misfits, axis=0) <= RTOL * s, "a singular triplet")
        compare("centred MNIST, 20 triplets", "svds", slow, f"svd, {code}", few, 5)


def eigenvalues(pool: Any) -> None:
    A = read_matrix(DATA / "matrices/bcsstk09.mtx").tocsr()
    start = np.random.default_rng(0).standard_normal(A.shape[1])
    few, (w, V) = our_rounds(pool, A, lambda A: linalg.eigh(A, 10))
    slow, _ = their_rounds(A, lambda A: theirs.eigsh(A, 10, which="LA", tol=RTOL, v0=start))
    misfits = abs(w - np.linalg.eigvalsh(A.toarray())[:-11:-1]), norm(A @ V - V * w, axis=0)
    require(np.max(misfits, axis=0) <= RTOL * w, "an eigenpair")
    compare("bcsstk09, 10 eigenpairs", "eigsh", slow, "eigh", few, 5)


def accuracy(pool: Any) -> None:
    def line(what: str, lapack: float, ours: float, target: float = 10) -> None:
        row(what, f"{lapack:.1e}", f"{ours:.1e}", at_most(float(ours / lapack), target))

    header("error", "LAPACK", "codedla", "codedla / LAPACK")
    for misfit in (0, 1e-10, 1e-6):
        A, b, x = conditioned(20_000, 200, 1e10, misfit)
        with codedla.CodedMatrix(pool, A, adjoint=True) as coded:
            errors = norm(np.linalg.lstsq(A, b, 0)[0] - x), norm(linalg.lstsq(coded, b).x - x)
        line(f"x, at condition 1e10 with a residual of {misfit:g}", *errors)
    for name in ("Longley", "Norris", "Wampler1"):
        A, b, x = nist(DATA / f"tables/nist_strd/{name}.dat")
        with codedla.CodedMatrix(pool, A, adjoint=True) as coded:
            both = np.linalg.lstsq(A, b, 0)[0], linalg.lstsq(coded, b).x
        line(f"the worst coefficient of NIST's {name}", *(abs(y / x - 1).max() for y in both))
    A, eye = conditioned(20_000, 200, 1e12, 0)[0], np.eye(200)
    with codedla.CodedMatrix(pool, A, adjoint=True) as coded:
        Q, R = linalg.qr(coded)
    pairs = np.linalg.qr(A), (Q @ eye, R)
    lapack, ours = (norm(Q.T @ Q - eye, 2) for Q, _ in pairs)
    line("Q'Q - I, at condition 1e12", lapack, ours, round(1e-13 / lapack))
    lapack, ours = (norm(A - Q @ R) / norm(A) for Q, R in pairs)
    line("A - QR, likewise", lapack, ours, round(1e-13 / lapack))


def main() -> None:
    require_data()
    with codedla.LocalPool(4) as pool, frozen(worker_pids(pool)[:1]):
        header("problem", "SciPy", "its rounds", "codedla", "our rounds", "SciPy / codedla")
        least_squares(pool)
        kernel_ridge(pool)
        for name in ("bcsstk09", "494_bus", "young1c", "west0479"):
            system(pool, name, definite=name in ("bcsstk09", "494_bus"))
        singular_values(pool)
        eigenvalues(pool)
        accuracy(pool)


if __name__ == "__main__":
    main()
