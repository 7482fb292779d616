"""Silent corruption is caught, named and corrected, and rounding raises no alarm."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from support import FLOAT_CODES, assert_product, column, corrupt, normal, silent

import codedla
from codedla import CodedMatrix, DecodeError
from codedla.drivers.matrix.checksum import Checksum, Sampler, row_weights
from codedla.io.inputs import read_matrix


@pytest.fixture(scope="module")
def five():
    with codedla.LocalPool(5, timeout=60) as pool:
        yield pool


def by(amount):
    def damage(result):
        result.flat[0] += amount

    return damage


def caught(pool, matrix, A, x, names):
    """Multiply until the faulty workers' replies are used. Each answer must be right."""
    before = column(pool, "wrong_rounds")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(500):
            assert_product(matrix @ x, A, x)
            if (column(pool, "wrong_rounds") - before)[names].all():
                break
    assert np.flatnonzero(column(pool, "wrong_rounds") - before).tolist() == names
    text = " ".join(str(each.message) for each in seen)
    assert all(f"worker {worker} (rank" in text for worker in names)


@pytest.mark.parametrize("code", FLOAT_CODES)
@pytest.mark.parametrize(("dtype", "amount"), [(float, 1e-3), (complex, np.nan), (np.float32, 1e4)])
def test_a_wrong_reply_is_corrected(five, code, dtype, amount):
    A, x = normal((60, 20), dtype), normal((20, 2), dtype)
    with CodedMatrix(five, A, code=code, check="always") as matrix:
        corrupt(matrix, [1], by(amount))
        caught(five, matrix, A, x, [1])
        for _ in range(5):  # and now without a warning
            assert_product(matrix @ x, A, x)


def test_one_wrong_entry_in_memory_is_caught_by_default(five):
    A, x = normal((600, 200)) * np.logspace(-30, 30, 600)[:, None], normal(200)

    def flip(block):
        block.pieces[0][3, 7] *= 1.001
        return block

    with CodedMatrix(five, A) as matrix:
        matrix._products[0]._crew.store([{2: flip}])
        caught(five, matrix, A, x, [2])


def test_a_fault_that_happens_once_is_named(five, tmp_path):
    def once(result):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            result += 1

    A, x = normal((60, 20)), normal(20)
    with CodedMatrix(five, A, check="always") as matrix:
        corrupt(matrix, [3], once)
        caught(five, matrix, A, x, [3])


@pytest.mark.parametrize("source", ["sparse", "function", "transposed function"])
def test_other_sources_are_checked(five, source):
    A, x = normal((50, 50)), normal(50)
    given, options = scipy.sparse.csr_array(A), {}
    if source != "sparse":
        given, options = (lambda start, stop: A[start:stop]), {"shape": A.shape}
    with CodedMatrix(five, given, stragglers=2, adjoint=True, check="always", **options) as matrix:
        assert_product(matrix.T @ x, A.T, x)
        if source == "transposed function":
            matrix._products.reverse()
            A = A.T
        corrupt(matrix, [0, 4], by(1e-3))
        caught(five, matrix, A, x, [0, 4])


@pytest.mark.parametrize(("code", "faulty"), [("uncoded", [1]), ("repetition", range(5))])
def test_what_cannot_be_corrected_is_an_error(five, code, faulty):
    with CodedMatrix(five, normal((60, 20)), code=code) as matrix:
        corrupt(matrix, faulty, by(1.0))
        with pytest.raises(DecodeError, match="failed its check"):
            matrix @ np.ones(20)


def test_the_check_can_be_turned_off(five):
    with CodedMatrix(five, np.zeros((10, 2)), code="uncoded", check=False) as matrix:
        corrupt(matrix, [0], by(1.0))
        assert (matrix @ np.ones(2)).sum() == 1
    with pytest.raises(ValueError, match="unknown check"):
        CodedMatrix(five, np.eye(5), check="yes")


@pytest.mark.parametrize("code", ["mds", "repetition"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ends_of_the_range_raise_no_alarm(five, code, dtype):
    limits = np.finfo(dtype)
    scales = np.exp2(np.linspace(limits.minexp - 10, limits.maxexp - 8, 41)).astype(dtype)
    A = normal((41, 9), dtype) * scales[:, None]
    before = column(five, "wrong_rounds")
    with CodedMatrix(five, A, code=code, check="always") as matrix, silent(five, [2]):
        for scale in [0, *scales]:
            with np.errstate(all="ignore"):
                matrix @ (normal(9, dtype) * dtype(scale))
    assert (column(five, "wrong_rounds") == before).all()


@pytest.mark.real
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_matrices_raise_no_alarm(five, data, dtype):
    before = column(five, "wrong_rounds")
    for name in ("west0479", "well1850"):
        A = read_matrix(next(data.rglob(f"{name}.mtx*"))).astype(dtype)
        x = normal((A.shape[1], 50), dtype)
        with CodedMatrix(five, A, code="mds", check="always") as matrix, silent(five, [3]):
            assert_product(matrix @ x, A, x)
    assert (column(five, "wrong_rounds") == before).all()


def test_errors_that_keep_the_promise_pass_and_the_stated_size_fails():
    A, x = normal((400, 30)), normal((30, 1))
    norms = np.linalg.norm(A, axis=1)
    weights = row_weights(np.frexp(norms)[1], A.dtype)
    checksum, unit = Checksum(weights, weights @ A, A.dtype), 1e-10 * norms * np.linalg.norm(x)
    assert checksum.misfit(x, A @ x + unit[:, None]) < 1
    for row in range(400):
        assert checksum.misfit(x, A @ x + 33 * 20 * (unit * (np.arange(400) == row))[:, None]) > 1


def test_a_sample_of_quick_products_is_tested(monkeypatch):
    clock, tested = [0.0], []

    class Slow:
        def misfit(self, x, y):
            tested.append(clock[0])
            clock[0] += 1
            return 0.0

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    sampler, x = Sampler(always=False), np.ones((1, 1))
    for _ in range(1000):
        clock[0] += 10
        sampler.passes(Slow(), x, x)
    monkeypatch.undo()
    assert 0.015 < len(tested) / clock[0] <= 0.021
