"""Threads change no bit of a result, and stay within what the process is allowed."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from support import normal

from codedla import DecodeError, fwht, ifwht
from codedla.codes import LDPC, LT, FiniteReedSolomon, Polar, RandomMDS, ReedSolomon, Repetition
from codedla.kernels import dots, rows, threads


@pytest.fixture
def allow(monkeypatch):
    """Set the allowance, and let even small arrays use all of it."""
    monkeypatch.setattr(threads, "_BYTES_PER_THREAD", 1)
    return lambda count: monkeypatch.setattr(threads, "_allowance", lambda unknown: count)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_transforms(isa, allow, dtype):
    allow(3)
    for shape in [(1, 2, 1), (1, 2**15, 1), (37, 256, 3), (3, 512, 40), (1, 4, 9001), (2, 8, 5000)]:
        x = normal(shape, dtype)
        expected = ifwht(x, 1)
        for workers in (2, 7, 64, -1):
            np.testing.assert_array_equal(ifwht(x, 1, workers=workers), expected)
        np.testing.assert_array_equal(ifwht(x, 1, out=x, workers=2), expected)


@pytest.mark.parametrize(
    "kind", [RandomMDS, ReedSolomon, FiniteReedSolomon, Polar, LT, LDPC, Repetition]
)
@pytest.mark.parametrize("length", [1, 127, 1001, 33003])
def test_encoding_and_decoding(allow, kind, length):
    code, data = kind(14, 5), np.random.default_rng(0).integers(0, 65537, (5, length))
    results = []
    for count in (1, 2, 5):
        allow(count)
        coded = code.encode(data)
        decoded = code.decode({index: coded[index] for index in range(14) if index not in (1, 3)})
        np.testing.assert_allclose(decoded, data, atol=1e-6)
        results.append(coded.tobytes() + decoded.tobytes())
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("kind", [ReedSolomon, FiniteReedSolomon])
def test_wrong_entries_in_the_columns_of_different_threads(allow, kind):
    allow(4)
    code, data = kind(11, 4), np.random.default_rng(0).integers(0, 65537, (4, 3000))
    coded = code.encode(data)
    coded[[2, 0, 7], [2999, 1500, 70]] += 1
    blocks = dict(enumerate(coded))
    del blocks[1]
    assert code.locate_errors(blocks) == [0, 2, 7]
    np.testing.assert_allclose(code.decode(blocks, errors=3), data, atol=1e-6)
    with pytest.raises(DecodeError, match="more than 2"):
        code.decode(blocks, errors=2)


@pytest.mark.parametrize("height", [1, 7, 203])
def test_dot_products(isa, allow, height):
    A, X, results = normal((height, 531), "f"), normal((531, 2), "f"), set()
    for count in (1, 2, 5):
        allow(count)
        results.add(dots.multiply(A, X).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("runs", [1, 3, 20])
def test_a_stack_of_weights(allow, runs):
    allow(3)
    weights, x, out = normal((runs, 2, 4)), normal((4, runs, 333)), np.empty((2, runs, 333))
    rows.combine(weights, out, x)
    np.testing.assert_allclose(out, np.einsum("rij,jrc->irc", weights, x), atol=1e-12)


def test_rows_that_differ_in_layout_or_dtype_are_converted(allow):
    allow(2)
    x, out = normal((2, 600)), np.zeros((2, 300))
    for given in (x[:, ::2], x[:, :300].astype(np.float32), (9 * x[:, :300]).astype(np.int64)):
        rows.copy(out, given)
        np.testing.assert_array_equal(out, given)


def test_several_callers_at_once(allow):
    arrays = [normal((2**12, 3), seed=seed) for seed in range(64)]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda x: fwht(x, 0, workers=3), arrays))
    np.testing.assert_array_equal(found, [fwht(x, 0) for x in arrays])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_does_not_wait_for_the_threads_of_its_parent():
    x = normal(2**18)
    expected = fwht(x, workers=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(fwht(x, workers=2), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_allowance_follows_blas():
    if not threads._blas():
        pytest.skip("threadpoolctl knows no BLAS here")
    for limit in (1, 2):
        with threadpoolctl.threadpool_limits(limit):
            assert threads.allowed(2**30) == threads.requested(-1) == limit
            assert threads.allowed(2**19) == threads.requested(None) == 1
            assert threads.requested(5) == 5


COUNT_THREADS = """
import os, numpy as np, codedla
x, count = np.ones((4, 2**18)), lambda: len(os.listdir("/proc/self/task"))
code = codedla.codes.ReedSolomon(6, 4)
before = count()
code.encode(x), codedla.fwht(x), codedla.fwht(x, workers=-1)
print(count() - before)
codedla.fwht(x, workers=3)
print(count() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_start_only_where_they_are_allowed_or_asked_for():
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", COUNT_THREADS]
    assert subprocess.check_output(command, env=environment, timeout=120).split() == [b"0", b"2"]


@pytest.mark.parametrize(
    ("workers", "error"), [(0, ValueError), (-(10**6), ValueError), (2.0, TypeError)]
)
def test_bad_workers(workers, error):
    with pytest.raises(error, match="workers must"):
        fwht(np.ones(4), workers=workers)
