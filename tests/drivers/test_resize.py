"""Growing and shrinking a pool, and restoring redundancy after a loss."""

import os
import signal

import numpy as np
import psutil
import pytest
import scipy.sparse
from support import assert_product, column, frozen, normal, silent, until, worker_pids

import codedla
from codedla import CodedMatrix, CodedSum


@pytest.fixture(scope="module")
def opened():
    with codedla.LocalPool(6, timeout=60, grace=0.2) as pool:
        yield pool


@pytest.fixture
def elastic(opened):
    yield opened
    opened._runtime._residents.clear()
    opened.resize(6)


def test_every_driver_follows(elastic):
    A, x = normal((41, 7)), normal(7)
    whole = (A * 100).astype(int)
    codes = ["mds", "polar", "rs", "short-dot", "repetition"]
    matrices = [CodedMatrix(elastic, A, code=code, adjoint=True) for code in codes]
    matrices.append(CodedMatrix(elastic, lambda start, stop: A[start:stop], shape=A.shape))
    exact = CodedMatrix(elastic, whole, code="exact", privacy=1)
    options = [{}, {"code": "cyclic"}, {"fanout": 2}, {"load": abs}, {"code": "approximate"}]
    sums = [CodedSum(elastic, np.multiply, range(30), **each) for each in options]
    square = codedla.CodedMap(elastic, np.square, degree=2)
    slope = codedla.CodedDifferences(elastic, lambda x: x @ x, 7)
    shuffle = codedla.CodedShuffle(elastic, np.arange(60), cache=0.5)
    for workers in (3, 5, 6):
        elastic.resize(workers)
        assert elastic.workers == len(shuffle.map(len)) == workers
        shuffle.reshuffle()
        assert sum(shuffle.map(np.sum)) == 59 * 30
        used = column(elastic, "used_pieces")
        with silent(elastic, [1]):
            for coded in matrices:
                assert_product(coded @ x, A, x)
            assert_product(matrices[0].T @ A[:, 0], A.T, A[:, 0])
            assert (exact @ whole[0] == whole @ whole[0]).all()
            assert [f(2) for f in sums] == pytest.approx([870] * len(sums))
            np.testing.assert_allclose(square(x), x**2)
            np.testing.assert_allclose(slope(x), 2 * x, atol=1e-7)
        working = np.flatnonzero(column(elastic, "used_pieces") > used)
        assert working.tolist() == [0, *range(2, workers)]


@pytest.mark.parametrize("kind", ["dense", "single", "sparse", "exact", "file"])
def test_a_source_that_was_changed_is_not_used(elastic, tmp_path, kind):
    first = (normal((30, 9)) * 1000).round().astype({"exact": int, "single": "f"}.get(kind, float))
    A = scipy.sparse.csr_array(first) if kind == "sparse" else first.copy()
    np.save(path := tmp_path / "A.npy", first)
    code = "exact" if kind == "exact" else "auto"
    coded = CodedMatrix(elastic, path if kind == "file" else A, code=code)
    (A.data if kind == "sparse" else A)[4] += 1
    np.save(path, np.zeros((2, 2)))
    elastic.resize(4)
    assert_product(coded @ np.arange(9), first, np.arange(9))


def test_parts_and_closures_that_were_changed_are_not_used(elastic):
    parts, factor = list(np.arange(20.0)[:, None]), [1]
    f = CodedSum(elastic, lambda x, part: factor[0] * x * part, parts)
    parts[3][...], factor[0] = 100, 2
    elastic.resize(4)
    assert f(1) == 190


def test_too_few_changes_nothing(elastic):
    coded = CodedMatrix(elastic, np.eye(5), stragglers=3)
    with pytest.raises(ValueError, match="stragglers=3 must be less than the 3"):
        elastic.resize(3)
    with pytest.raises(ValueError, match="6 were launched"):
        elastic.resize(7)
    assert elastic.workers == 6
    np.testing.assert_allclose(coded @ np.ones(5), 1)
    coded.close()
    elastic.resize(1)


def test_a_failed_move_leaves_everything_on_its_old_workers(elastic, tmp_path):
    (path := tmp_path / "part").write_text("3")
    shuffle = codedla.CodedShuffle(elastic, np.arange(60), cache=0.5)
    f = CodedSum(elastic, np.multiply, [path] * 6, load=lambda path: int(path.read_text()))
    path.unlink()
    with pytest.raises(codedla.WorkerError, match="FileNotFoundError"):
        elastic.resize(4)
    assert f(1) == 18
    assert elastic.workers == len(shuffle.map(len)) == 6
    path.write_text("3")
    elastic.resize(4)
    assert (f(1), len(f._held)) == (18, 4)


def test_an_unchanged_matrix_needs_none_of_its_old_workers():
    A, x = normal((41, 14))[:, ::2], np.arange(7)
    sources = [A, np.asfortranarray(A), scipy.sparse.csr_array(A)]
    with codedla.LocalPool(5, timeout=60, grace=0.2) as pool:
        pids, changed = worker_pids(pool), A.copy()
        matrices = [CodedMatrix(pool, source) for source in sources]
        exact = CodedMatrix(pool, np.eye(7, dtype=int), code="exact")
        lost = CodedMatrix(pool, changed, pieces=1)
        changed[[0, 1]] = changed[[1, 0]]
        for pid in pids[:2]:
            os.kill(pid, signal.SIGKILL)
        until(lambda: all(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE for pid in pids[:2]))
        with pytest.raises(codedla.WorkerError, match="died"):
            pool.resize(3)
        assert pool.workers == 5
        lost.close()
        pool.resize(3)
        for coded in matrices:
            assert_product(coded @ x, A, x)
        assert (exact @ x == x).all()

        def rows(start, stop):
            if os.getpid() == pids[4]:
                os.kill(os.getpid(), signal.SIGKILL)
            return A[start:stop]

        with pytest.raises(codedla.WorkerError, match=r"^worker 4 [^,]* died"):
            CodedMatrix(pool, rows, shape=A.shape)


def test_redundancy_is_restored_after_each_loss():
    A, x = normal((41, 7)), normal(7)
    with codedla.LocalPool(5, timeout=60, grace=0.2) as pool:
        pids = worker_pids(pool)
        coded, f = CodedMatrix(pool, A), CodedSum(pool, np.multiply, range(30), fanout=2)
        os.kill(pids[0], signal.SIGKILL)
        pool.resize(4)
        with frozen(pids[2:3]):
            assert_product(coded @ x, A, x)
            pool.resize(3)
            with frozen(pids[1:2]):
                assert_product(coded @ x, A, x)
                assert f(1) == 435
        assert pool._root.members.in_use == [1, 3, 4]
