"""Least squares and a partial SVD beside Dask, PETSc and SLEPc: calm, and with a stopped worker.

Each has two processes that compute, and already holds the matrix. Each figure is the median of a
few runs after one to warm up, and every answer is checked.
"""

import contextlib
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from harness import DATA, at_most, header, is_rank, launch, require_data, row, stopping

import codedla

sys.modules["sparse"] = None  # Dask would take the benchmark of that name for a package

TURNS, K, RTOL = 3, 20, 1e-8
ROWS, COLUMNS = 100_000, 200
FITS = {"least squares, condition 1e6": 1e6, "least squares, condition 1e10": 1e10}
SVD = "20 singular triplets of MNIST"
HOW = """skipped: it needs Dask, and petsc4py and slepc4py built for the same MPI as mpi4py:
    micromamba create -n peers -c conda-forge slepc4py openmpi mpi4py dask psutil pip c-compiler
    micromamba run -n peers pip install .
    micromamba run -n peers python benchmarks/run.py solvers"""

Times = dict[str, list[float]]  # by problem: calm, and with the stopped worker


def write_problems(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from spectral import conditioned

    for name, condition in FITS.items():
        A, b, x = conditioned(ROWS, COLUMNS, condition, 1 / condition)
        np.savez(folder / name, A=A, b=b, answer=x, allowed=max(RTOL, 1e-16 * condition))
    A = np.load(DATA / "images/mnist_train60k_test3k.npz")["x_train"].reshape(60_000, -1) / 255
    A -= A.mean(axis=0)
    s = np.sqrt(np.linalg.eigvalsh(A.T @ A)[::-1][:K])
    np.savez(folder / SVD, A=A, answer=s, allowed=RTOL * s[-1])


def timed(call: Callable[[], np.ndarray], problem: Any, victim: int | None) -> list[float]:
    call()
    medians = []
    for stop in (False, True):
        seconds = []
        with stopping(victim) if stop and victim else contextlib.nullcontext():
            for _ in range(TURNS):
                start = time.perf_counter()
                found = call()
                seconds.append(time.perf_counter() - start)
                if not np.linalg.norm(found - problem["answer"]) <= problem["allowed"]:
                    raise SystemExit("an answer is wrong")
        medians.append(statistics.median(seconds))
    return medians


def load(folder: Path, name: str) -> dict[str, np.ndarray]:
    return dict(np.load(folder / f"{name}.npz"))


def with_codedla(folder: Path, code: str) -> Times | None:
    from mpi4py import MPI

    victim = MPI.COMM_WORLD.allgather(os.getpid())[-1]

    def one(pool: Any, name: str) -> list[float]:
        problem = load(folder, name)
        with codedla.CodedMatrix(pool, problem["A"], adjoint=True, code=code, adapt=False) as A:
            if name == SVD:
                return timed(lambda: codedla.linalg.svd(A, K)[1], problem, victim)
            return timed(lambda: codedla.linalg.lstsq(A, problem["b"]).x, problem, victim)

    return codedla.run(lambda pool: {name: one(pool, name) for name in (*FITS, SVD)})


def with_dask(folder: Path) -> Times:
    """Its own svd would factor the whole matrix, so this takes the Gram matrix's eigenvectors."""
    import dask
    import dask.array as da
    from distributed import Client, wait

    def svd(A: Any) -> np.ndarray:
        terms = [dask.delayed(lambda part: part.T @ part)(p) for p in A.to_delayed().ravel()]
        squares, V = scipy.linalg.eigh(
            -dask.delayed(sum)(terms).compute(), subset_by_index=[0, K - 1]
        )
        s = np.sqrt(-squares)
        A.map_blocks(np.dot, V / s, chunks=(A.chunks[0], K), dtype=float).compute()
        return s

    def spread(values: np.ndarray) -> Any:
        parts = np.array_split(values, 8)
        held = client.scatter(parts)
        blocks = (da.from_delayed(h, p.shape, float) for h, p in zip(held, parts, strict=True))
        wait(whole := da.concatenate(list(blocks)).persist())
        return whole

    def one(name: str) -> list[float]:
        problem = load(folder, name)
        A = spread(problem["A"])
        if name == SVD:
            return timed(lambda: svd(A), problem, victim)
        b = spread(problem["b"])
        return timed(lambda: da.linalg.lstsq(A, b)[0].compute(), problem, victim)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        victim = max(client.run(os.getpid).values())
        return {name: one(name) for name in (*FITS, SVD)}


class Cholesky:
    """PETSc's LSQR takes a preconditioner for the normal equations."""

    def __init__(self, comm: Any, rows: np.ndarray) -> None:
        self.comm = comm
        self.factor = scipy.linalg.cho_factor(comm.allreduce(rows.T @ rows))

    def apply(self, pc: Any, x: Any, y: Any) -> None:
        whole = np.concatenate(self.comm.allgather(x.array_r))
        y.array[:] = scipy.linalg.cho_solve(self.factor, whole)[slice(*y.getOwnershipRange())]


def with_petsc(folder: Path) -> Times | None:
    """At condition 1e10 the normal equations have no Cholesky factor, and PETSc has no QR."""
    from mpi4py import MPI
    from petsc4py import PETSc
    from slepc4py import SLEPc

    comm = MPI.COMM_WORLD
    victim = comm.allgather(os.getpid())[-1]

    def svd(A: Any) -> np.ndarray:
        solver = SLEPc.SVD().create(comm)
        solver.setOperators(A)
        solver.setImplicitTranspose(True)
        solver.setDimensions(K)
        solver.setTolerances(RTOL)
        solver.solve()
        v, u = A.createVecs()
        s = np.array([solver.getSingularTriplet(i, u, v) for i in range(K)])
        solver.destroy()
        return s

    def lstsq(A: Any, b: np.ndarray) -> np.ndarray:
        x, right = A.createVecs()
        right.array[:] = b[slice(*A.getOwnershipRange())]
        ksp = PETSc.KSP().create(comm)
        ksp.setOperators(A, PETSc.Mat().createNormal(A))
        ksp.setType("lsqr")
        ksp.getPC().setType("python")
        ksp.getPC().setPythonContext(Cholesky(comm, A.getDenseArray()))
        ksp.setTolerances(rtol=0, atol=0, max_it=2)  # the fewest that pass the check
        ksp.solve(right, x)
        ksp.destroy()
        return np.concatenate(comm.allgather(x.array))

    def one(name: str) -> list[float]:
        problem = load(folder, name)
        A = PETSc.Mat().createDense(problem["A"].shape, comm=comm)
        A.setUp()
        A.getDenseArray()[...] = problem["A"][slice(*A.getOwnershipRange())]
        A.assemble()
        call = (lambda: svd(A)) if name == SVD else (lambda: lstsq(A, problem["b"]))
        return timed(call, problem, None if comm.rank else victim)

    times = {name: one(name) for name in (next(iter(FITS)), SVD)}
    return None if comm.rank else times


def show(dask: Times, petsc: Times, copies: Times, mds: Times) -> None:
    peers = "Dask, s", "PETSc, s"
    header("problem", "workers", *peers, "mds, s", "repetition, s", "repetition / the faster peer")
    for name in dask:
        for case, label in enumerate(["calm", "one stopped"]):
            seconds = [
                each[name][case] if name in each else "-" for each in (dask, petsc, mds, copies)
            ]
            best = min(each[name][case] for each in (dask, petsc) if name in each)
            row(name, label, *seconds, at_most(copies[name][case] / best, 1))


def main() -> None:
    if is_rank():
        folder, kind = Path(sys.argv[1]), sys.argv[2]
        if times := with_petsc(folder) if kind == "petsc" else with_codedla(folder, kind):
            (folder / kind).write_text(json.dumps(times))
        return
    if not all(map(importlib.util.find_spec, ["slepc4py", "distributed"])):
        print(HOW, file=sys.stderr)
        return
    require_data()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        write_problems(folder := Path(name))
        launched = {"petsc": 2, "repetition": 3, "mds": 3}
        for kind, ranks in launched.items():
            launch(ranks, [folder, kind])
        show(with_dask(folder), *(json.loads((folder / kind).read_text()) for kind in launched))


if __name__ == "__main__":
    main()
