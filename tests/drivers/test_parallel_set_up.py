"""Matrices that the workers read and encode, and pools of thousands."""

import os
import signal

import numpy as np
import pytest
from launching import NO_SINGLE_COPY, program
from simulated import simulated_pool
from support import FLOAT_CODES, assert_product, normal, silent, worker_pids

import codedla
from codedla import CodedMatrix
from codedla.codes import schemes
from codedla.codes.layout import Demand
from codedla.drivers.matrix.parallel import product as parallel_product
from codedla.io.matrices.raw import RawFile


def rows_of(A):
    root = os.getpid()

    def rows(start, stop):
        assert os.getpid() != root
        return A[start:stop]

    return rows


@pytest.mark.parametrize("code", [*FLOAT_CODES, "uncoded"])
@pytest.mark.parametrize(("shape", "dtype"), [((203, 31), "d"), ((3, 50), "F"), ((64, 1), "f")])
def test_a_function_of_rows(pool, code, shape, dtype):
    A = normal(shape, dtype) * np.logspace(-8, 8, shape[0], dtype="f")[:, None]
    A[1], x, z = 0, normal(shape[1]), normal(shape[0], dtype)
    options = {"shape": shape, "dtype": dtype, "code": code, "adjoint": True, "stragglers": 2}
    with (
        CodedMatrix(pool, rows_of(A), **options) as coded,
        silent(pool, [] if code == "uncoded" else [0, 4]),
    ):
        assert_product(coded @ x, A, x)
        assert_product(coded.T @ z, A.T, z)


def test_rows_near_the_ends_of_the_range_and_wrong_replies(pool):
    A, x, powers = normal((50, 4)), normal(4), np.linspace(-1000, 1000, 50).astype(int)
    with (
        CodedMatrix(pool, rows_of(np.ldexp(A, powers[:, None])), shape=A.shape, errors=1) as coded,
        silent(pool, [3]),
    ):
        assert_product(np.ldexp(coded @ x, -powers), A, x)


def test_workers_take_turns_over_many_slabs(pool, monkeypatch):
    monkeypatch.setattr(parallel_product, "_SLAB_BYTES", 2**10)
    monkeypatch.setattr(parallel_product, "_LETTER_BYTES", 1)
    A, x = normal((1501, 5)) * np.logspace(-20, 20, 1501)[:, None], normal(5)
    with CodedMatrix(pool, rows_of(A), shape=A.shape) as coded, silent(pool, [2]):
        assert_product(coded @ x, A, x)
        dealt = coded._products[0]._slabs(coded._source, 7)
    starts = [slab.rows.start for turn in zip(*dealt, strict=False) for slab in turn]
    assert len(starts) > 14
    assert starts == sorted(starts)


def test_the_root_calls_it_for_an_exact_matrix(pool):
    A = np.arange(12).reshape(4, 3)
    with CodedMatrix(pool, lambda a, b: A[a:b], shape=(4, 3), dtype=int, code="exact") as coded:
        assert (coded @ A[1] == A @ A[1]).all()


def test_bad_functions(pool):
    A = normal((40, 3))
    with pytest.raises(ValueError, match="needs shape"):
        CodedMatrix(pool, rows_of(A))
    with pytest.raises(codedla.WorkerError, match=r"has shape \(\d+, 3\), not \(\d+, 4\)"):
        CodedMatrix(pool, rows_of(A), shape=(40, 4))
    with pytest.raises(codedla.WorkerError, match="returns complex128"):
        CodedMatrix(pool, rows_of(A * 1j), shape=A.shape)
    A[17, 1] = np.inf
    with pytest.raises(ValueError, match="first in row 17"):
        CodedMatrix(pool, rows_of(A), shape=A.shape)


@pytest.mark.parametrize("stage", ["reading", "dealing"])
def test_a_worker_that_freezes_is_named(monkeypatch, stage):
    monkeypatch.setattr("codedla.pools.root.patience.LEAST_SETUP_TIMEOUT", 1.0)
    with codedla.LocalPool(3, timeout=60, grace=0.1) as pool:
        victim = worker_pids(pool)[1]
        CodedMatrix(pool, rows_of(np.eye(9)), shape=(9, 9))  # so that imports are done
        pool._root.settings = pool._root.settings._replace(timeout=1.0)

        def rows(start, stop):
            if os.getpid() == victim and stage == "reading":
                os.kill(victim, signal.SIGSTOP)
            return np.ones((stop - start, 2**10))

        def progress(done):
            if 0.3 < done < 1:
                os.kill(victim, signal.SIGSTOP)

        with pytest.raises(codedla.RoundTimeout, match=r"set-up timed out.* worker 1 ") as caught:
            CodedMatrix(pool, rows, shape=(4000, 2**10), progress=progress)
        assert caught.value.workers == [1]


@pytest.mark.parametrize("order", "CF")
def test_a_raw_file(tmp_path, order):
    A = np.arange(35, dtype=">i2").reshape(5, 7).copy(order)
    np.save(path := tmp_path / "A.npy", A)
    file = RawFile.of(mapped := np.load(path, mmap_mode="r"))
    for rows, columns in [(range(1, 4), range(7)), (range(5), range(2, 3)), (range(2), range(6))]:
        assert (file.read(rows, columns) == A[np.ix_(rows, columns)]).all()
        assert (file.transposed().read(columns, rows) == A[np.ix_(rows, columns)].T).all()
    np.save(tmp_path / "other.npy", A + 1)
    (tmp_path / "other.npy").replace(path)
    assert not file.is_here()
    assert RawFile.of(mapped) is None


@pytest.mark.launches
@pytest.mark.parametrize("env", [{}, NO_SINGLE_COPY], ids=["default", "two-copy"])
def test_files_under_mpi(tmp_path, env):
    done = program("shared_file", 6, tmp_path, env=env)
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.launches
@pytest.mark.real
def test_65_ranks_with_8_frozen():
    assert program("many_ranks", 65, seconds=280).stdout == "done\n"


@pytest.mark.parametrize("code", ["polar", "lt", "ldpc"])
def test_a_thousand_workers_take_a_few_plans(monkeypatch, code):
    random = np.random.default_rng(0)
    pool, link = simulated_pool(
        1000, lambda n: np.where(random.permutation(n) < 100, np.inf, random.uniform(1, 1.5, n))
    )
    A, x = normal((1000, 4)), normal(4)
    coded = CodedMatrix(pool, A, stragglers=100, code=code)
    with link.clock():
        for _ in range(2):
            assert_product(coded @ x, A, x)
    assert coded._products[0]._decoder.codec.plan.cache_info().misses <= 2 * 4


def test_auto_leaves_the_dense_code_when_its_solve_would_dominate():
    assert schemes.for_dense(Demand((0,) * 1000, 100), 0.01) == "mds"
    assert schemes.for_dense(Demand((0,) * 10_000, 1000), 0.01) == "lt"
