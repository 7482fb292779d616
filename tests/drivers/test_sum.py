import itertools
import os
import threading
import time
import warnings

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from support import frozen, normal, silent, until, worker_pids

import codedla
from codedla import CodedSum
from codedla.codes.gradient import copies
from codedla.codes.layout import Demand
from codedla.drivers.sum import audit

EXACT = ["repetition", "fractional", "cyclic", "partial"]


@pytest.fixture(scope="module")
def six():
    with codedla.LocalPool(6, timeout=60) as pool:
        yield pool


def times():
    return lambda x, part: x * part


@pytest.mark.parametrize("code", EXACT)
@pytest.mark.parametrize("count", [1, 4, 6, 61])
def test_any_two_may_be_silent(six, code, count):
    parts, x = normal((count, 5)), normal(5, seed=1)
    with CodedSum(six, times(), parts, stragglers=2, code=code) as f:
        for lost in [(), *itertools.combinations(range(6), 2)]:
            with silent(six, lost):
                np.testing.assert_allclose(f(x), x * parts.sum(axis=0), rtol=0, atol=1e-11)
            assert f.error == 0


def test_the_default_gives_the_same_bits_whoever_answers(six):
    parts, x = normal((200, 50), np.float32), np.float32(3.3)
    with CodedSum(six, times(), parts, stragglers=2) as f:
        calm, pids = f(x), worker_pids(six)
        for lost in ([0, 1], [5], [2, 4]):
            with frozen([pids[w] for w in lost]):
                np.testing.assert_array_equal(f(x), calm)


def test_a_calm_round_is_one_vector_and_one_pass(six):
    def calls(x, part):
        counts = np.zeros(len(x))
        counts[part] = 1
        time.sleep(0.002)
        return counts

    def costs():
        report = six.report().to_dict()
        return np.array([report["bytes_received"] / 8e4, report["redundant_rounds"]])

    # With the default rule. A loaded machine makes some workers late, but not in every round.
    with CodedSum(six, calls, range(48), stragglers=2) as f:
        calm = 0
        for _ in range(200):
            before = costs()
            assert (f(np.ones(10**4))[:48] == 1).all()
            vectors, redundant = costs() - before
            calm = calm + 1 if (round(vectors), redundant) == (6, 0) else 0
            if calm == 5:
                break
        assert calm == 5


@pytest.mark.parametrize("code", [*EXACT, "uncoded"])
def test_tuples_and_dtypes(six, code):
    def func(x, part):
        return 1.5, np.full((2, 2), part, np.float32).T, np.int8(100), True, x["z"] * part, x["big"]

    with CodedSum(six, func, range(9), stragglers=2, code=code) as f:
        for big in (5, 2**58 + 1):
            with silent(six, [] if code == "uncoded" else [1, 2]):
                loss, matrix, small, flags, z, large = f({"z": 1j, "big": big})
            assert isinstance(loss, float)
            assert (loss, z) == pytest.approx((13.5, 36j))
            assert matrix.dtype == np.float32
            assert (matrix == 36).all()
            assert (small, flags, large) == (900, 9, 9 * big)
            assert large.dtype == np.int64


@pytest.mark.parametrize("code", EXACT)
def test_infinities_add_up_as_in_numpy(six, code):
    parts = np.ones((12, 3))
    parts[3, :2], parts[8, 1] = np.inf, -np.inf
    with CodedSum(six, times(), parts, code=code) as f, silent(six, [3]):
        before = six.report().to_dict()["rounds"]
        np.testing.assert_allclose(f(1.0), [np.inf, np.nan, 12])
        assert six.report().to_dict()["rounds"] == before + 1


@pytest.mark.parametrize("code", EXACT)
def test_func_may_reuse_or_expose_its_arrays(six, code):
    buffer = np.zeros(10**4)

    def func(x, part):
        buffer[:] = part
        return buffer, part

    with CodedSum(six, func, np.ones((20, 10**4)), code=code) as f:
        for lost in ([], [0], []):
            with silent(six, lost):
                np.testing.assert_allclose(f(None), 20)


def test_load_runs_once_on_each_holder(six, tmp_path):
    def load(part):
        (tmp_path / f"{part}-{os.getpid()}").touch(exist_ok=False)
        return part**2

    with CodedSum(six, times(), range(12), load=load, stragglers=2) as f:
        assert f(1) == f(2) / 2 == sum(part**2 for part in range(12))
    loads = [path.name.split("-") for path in tmp_path.iterdir()]
    assert sorted(int(part) for part, _ in loads) == sorted([*range(12)] * 3)
    assert str(os.getpid()) not in {pid for _, pid in loads}


def test_minimize(six):
    def func(x, part):
        residual = part[:, 1:] @ x - part[:, 0]
        return residual @ residual / 2, part[:, 1:].T @ residual

    table = normal((300, 5))
    with CodedSum(six, func, np.array_split(table, 17)) as f, silent(six, [4]):
        x = scipy.optimize.minimize(f, np.zeros(4), jac=True).x
    np.testing.assert_allclose(x, np.linalg.lstsq(table[:, 1:], table[:, 0], None)[0], atol=1e-6)


@pytest.mark.parametrize("code", ["approximate", "ignore"])
def test_estimates_report_their_error(six, code):
    parts = 1 + normal((6, 2000), np.float32)
    truth, totals, errors, reported = parts.sum(axis=0), [], [], []
    with CodedSum(six, times(), parts, stragglers=2, code=code) as f:
        for lost in itertools.combinations(range(6), 2):
            with silent(six, lost):
                totals.append(f(1.0))
            errors.append(np.linalg.norm(totals[-1] - truth) / np.linalg.norm(truth))
            reported.append(f.error)
    assert totals[0].dtype == np.float32
    np.testing.assert_allclose(reported, errors, rtol=0.15)
    share = 1 if code == "approximate" else 4 / 6
    np.testing.assert_allclose(np.mean(totals, axis=0), share * truth, atol=1e-4)


@pytest.mark.parametrize(
    ("func", "text"),
    [
        (lambda x, part: 1 / (part - 3), "ZeroDivisionError"),
        (lambda x, part: None, "must return numbers"),
        (lambda x, part: {"loss": 1}, "must return numbers"),
        (lambda x, part: scipy.sparse.eye(2), "toarray"),
        (lambda x, part: np.ones(1 + part % 2), "same shapes"),
    ],
)
def test_a_bug_is_no_straggler(six, func, text):
    with CodedSum(six, func, range(24)) as f, pytest.raises(codedla.WorkerError, match=text):
        f(0)


def test_shapes_must_agree_between_workers(six):
    f = CodedSum(six, lambda x, part: np.ones(1 + (part == 5)), range(6))
    with pytest.raises(ValueError, match="same shapes"):
        f(0)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"parts": []}, ValueError, "empty"),
        ({"parts": "data.csv"}, TypeError, "iterable"),
        ({"parts": 4}, TypeError, "iterable"),
        ({"parts": [threading.Lock()]}, TypeError, "cannot be sent"),
        ({"func": 3}, TypeError, "func"),
        ({"load": lambda part: 1 / 0}, codedla.WorkerError, "ZeroDivisionError"),
        ({"code": "mds"}, ValueError, "unknown code"),
        ({"code": "fractional", "stragglers": 3}, ValueError, "cyclic"),
        ({"stragglers": 6}, ValueError, "less than"),
        ({"slowdown": 0.5}, ValueError, "slowdown"),
    ],
)
def test_bad_arguments(six, options, error, text):
    with pytest.raises(error, match=text):
        CodedSum(six, **{"func": times(), "parts": range(6), **options})


def test_bad_calls(six):
    with CodedSum(six, times(), range(6)) as f:
        with pytest.raises(TypeError, match="cannot be sent"):
            f(threading.Lock())
        assert f(1) == 15
    with pytest.raises(ValueError, match="closed"):
        f(1)


@pytest.mark.parametrize("code", ["repetition", "fractional"])
def test_a_function_that_differs_by_worker_is_reported_once(six, code):
    f = CodedSum(six, lambda x, part: os.getpid() * x, range(48), stragglers=2, code=code)
    with warnings.catch_warnings(record=True) as seen, silent(six, [0]):
        warnings.simplefilter("always")
        until(lambda: f(1.0) and seen)
        for _ in range(20):
            f(1.0)
    assert [str(each.message)[:20] for each in seen] == ["two workers disagree"]


def test_the_audit_compares_a_share_with_its_chunks_and_allows_rounding():
    code = copies.streamed(Demand((0, 0), 1), 4)
    singles = [audit.Heard(1, piece, np.array([1.0, 1e-9])) for piece in code.duties[1].extra]
    for total, expected in ([2 + 1e-12, 3e-9], None), ([2.001, 2e-9], range(1)):
        assert audit.dispute(code, [audit.Heard(0, 0, np.array(total)), *singles]) == expected
