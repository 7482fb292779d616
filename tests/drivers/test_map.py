"""`CodedMap` with the codes that need no PyTorch, and privacy."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import column, corrupt, frozen, normal, settle, silent, worker_pids

import codedla
from codedla import CodedMap, CodedMatrix
from codedla.codes.masked import MaskedReedSolomon
from codedla.codes.nonlinear import lagrange
from codedla.codes.nonlinear.code import Inaccurate
from codedla.codes.nonlinear.interpolation import CURVES, Interpolation
from codedla.codes.nonlinear.private import PrivateLagrange
from codedla.drivers.map.worker import Batched, MapBlock, Queries
from codedla.pools.wire import payloads


def gram():
    return lambda xs: xs.swapaxes(1, 2) @ xs


@pytest.mark.parametrize("count", [1, 2, 3, 10, 101])
@pytest.mark.parametrize("stragglers", [1, 2])
def test_lagrange_whoever_is_silent(pool, count, stragglers):
    xs, decoded = normal((count, 4, 3)), 0
    with CodedMap(pool, gram(), degree=2, stragglers=stragglers) as m:
        for lost in itertools.combinations(range(7), stragglers):
            with silent(pool, lost):
                ys, reconstructed = m.call(xs)
            np.testing.assert_allclose(ys, gram()(xs), rtol=0, atol=1e-10)
            assert (ys == gram()(xs))[~reconstructed].all()
            decoded += reconstructed.sum()
    assert decoded


@pytest.mark.parametrize(
    ("dtype", "bound"), [("d", 1e-10), ("f", 1e-4), ("D", 1e-10), ("l", 1e-10)]
)
def test_lagrange_with_frozen_workers(pool, dtype, bound):
    xs = (10 * normal((50, 6), "D" if dtype == "D" else "d")).astype(dtype)
    expected = xs**3 - 2 * xs[:, ::-1] + 1
    with CodedMap(pool, lambda x: x**3 - 2 * x[:, ::-1] + 1, degree=3, stragglers=2) as m:
        pids = worker_pids(pool)
        for first in range(0, 6, 2):
            with frozen(pids[first : first + 2]):
                ys = m(xs)
            assert ys.dtype == dtype.replace("l", "d")
            assert (abs(ys - expected).max(1) <= bound * abs(expected).max(1)).all()


@pytest.mark.parametrize("odd", [1e12, np.nan, 0])
def test_large_inputs_do_not_drown_small_ones(pool, odd):
    xs = np.array([1e-3, odd, 2.0])
    with CodedMap(pool, np.square, degree=2) as m:
        for lost in range(7):
            with silent(pool, [lost]):
                np.testing.assert_allclose(m(xs), xs**2, rtol=1e-10)


@pytest.mark.parametrize("func", [np.sin, np.abs, lambda x: x**3])
def test_a_wrong_degree_is_noticed(pool, func):
    with (
        CodedMap(pool, func, degree=2) as m,
        pytest.raises(codedla.WorkerError, match="not a polynomial of degree 2"),
    ):
        m(normal((9, 20)))


@pytest.mark.parametrize("count", [0, 1, 3, 5, 40])
def test_the_default_is_exact_for_any_function(pool, count):
    xs = normal((count, 5))
    with CodedMap(pool, lambda x: x.argmax(1)) as m:
        for lost in range(7):
            with silent(pool, [lost]):
                ys, reconstructed = m.call(xs)
            assert (ys.tolist(), ys.dtype) == (xs.argmax(1).tolist(), np.int64)
            assert not reconstructed.any()


@pytest.mark.parametrize("code", CURVES)
def test_approximate_codes_say_what_they_guessed(pool, code):
    xs = np.linspace(0, 0.5, 10, dtype="f")[:, None]
    with CodedMap(pool, np.sin, code=code, k=2, deadline=60) as m:
        assert (m(xs) == np.sin(xs)).all()
    with CodedMap(pool, np.sin, code=code, k=2, deadline=0) as m:
        with silent(pool, [m._code(10).plain[1]]):
            ys, reconstructed = m.call(xs)
        assert reconstructed.tolist() == [False] * 5 + [True] * 5
        assert ys.dtype == np.float32
        assert 0 < abs(ys - np.sin(xs)).max() < 0.05
        with pytest.raises(ValueError, match="NaN"):
            m(xs * np.nan)


@pytest.mark.parametrize(("name", "most"), [("berrut", 0.03), ("spline", 1e-4)])
def test_more_workers_give_less_error(name, most):
    def error(n):
        code, xs = Interpolation(CURVES[name], n, 8, 5), normal((8, 50))
        answers = dict(enumerate(x * np.sin(x) for x in code.encode(xs)))
        for query in code.plain[1:6]:
            del answers[query]
        return np.median(abs(code.decode(answers, list(range(8))) - xs * np.sin(xs))[1:6])

    assert error(200) < min(most, error(20) / 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code": "lagrange"}, "give its degree"),
        ({"privacy": 1}, "give its degree"),
        ({"privacy": 1, "degree": 2, "code": "berrut"}, "privacy needs"),
        ({"privacy": 3, "degree": 2}, "needs 8 workers, not 7"),
        ({"code": "spline", "k": 7}, "needs 8 workers"),
        ({"k": 2}, "k is for"),
        ({"code": "mds"}, "unknown code"),
        ({"degree": 0}, "at least 1"),
    ],
)
def test_refusals(pool, options, message):
    with pytest.raises(ValueError, match=message):
        CodedMap(pool, np.square, **options)


def test_func_must_keep_the_batch(pool):
    with CodedMap(pool, np.sum) as m, pytest.raises(codedla.WorkerError, match="batch to a batch"):
        m(np.ones((9, 2)))


def views(code, data, masks):
    """Count, for each set of workers that may collude, all that it sees over all masks."""
    prime = getattr(code, "prime", None) or code._prime
    seen = {group: Counter() for group in itertools.combinations(range(5), masks)}
    for drawn in itertools.product(range(prime), repeat=2):
        code._draw = lambda shape, drawn=drawn: np.array(drawn, data.dtype).reshape(shape)
        shares = np.ravel(code.encode(data))
        for group, counts in seen.items():
            counts[tuple(shares[list(group)])] += 1
    return seen


@pytest.mark.parametrize(
    ("code", "dtype"),
    [(PrivateLagrange(5, 2, 1, 2, prime=11), object), (MaskedReedSolomon(5, 2, 2, 17), int)],
    ids=["map", "matrix"],
)
def test_two_workers_see_the_same_for_any_input_and_three_do_not(code, dtype):
    one, other = np.array([[0], [0]], dtype), np.array([[3], [7]], dtype)
    assert views(code, one, 2) == views(code, other, 2)
    assert all(set(counts.values()) == {1} for counts in views(code, other, 2).values())
    assert views(code, one, 3) != views(code, other, 3)


def test_masks_are_fresh_and_cover_the_field():
    drawn = MaskedReedSolomon(4, 1, 1, 17)._draw((2, 2000))
    assert set(drawn.ravel()) == set(range(17))
    code, zeros = PrivateLagrange(3, 1, 1, 1), np.zeros((1, 1), object)
    assert code.encode(zeros)[0] != code.encode(zeros)[0]


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_a_private_polynomial(pool, scale):
    def func(xs):
        return np.einsum("bi,bj->bij", xs, xs) / 3 - 0.1 * scale * xs[:, None] + scale**2

    xs = scale * normal((5, 3))
    with CodedMap(pool, func, degree=2, privacy=1, stragglers=2) as m:
        with frozen(worker_pids(pool)[2:4]):
            ys, reconstructed = m.call(xs)
        np.testing.assert_allclose(ys, func(xs), rtol=0, atol=1e-10 * scale**2)
        assert reconstructed.all()


def test_private_integers_are_exact_or_refused(pool):
    xs = np.array([[[2**30 + 1, -7]], [[0, 5]]])
    with CodedMap(pool, gram(), degree=2, privacy=2) as m:
        assert (m(xs).tolist(), m(xs).dtype) == (gram()(xs).tolist(), np.int64)
        with pytest.raises(ValueError, match="overflow int64"):
            m(xs * 2**20)


@pytest.mark.parametrize(
    ("func", "degree", "error", "message"),
    [
        (lambda x: x**5 * 0.1, 5, ValueError, "overflow the field"),
        (lambda x: x**3, 2, ValueError, "has degree 3"),
        (np.sin, 2, TypeError, "cannot run over a finite field"),
        (lambda x: np.maximum(x, 0), 2, TypeError, "only add"),
        (lambda x: x.astype(float) ** 2, 2, TypeError, "only add"),
    ],
)
def test_what_the_field_cannot_do_is_refused_before_sending(pool, func, degree, error, message):
    with CodedMap(pool, func, degree=degree, privacy=1, bits=50) as m:
        settle(pool)
        before = pool.report().to_dict()["bytes_sent"]
        with pytest.raises(error, match=message):
            m(normal((4, 2)))
        assert pool.report().to_dict()["bytes_sent"] == before


@pytest.mark.parametrize(("privacy", "errors"), [(1, 0), (5, 0), (2, 1)])
def test_a_private_matrix(pool, privacy, errors):
    A, X = (normal((23, 9)) * 1e9).astype(int), (normal((9, 2)) * 1e6).astype(int)
    wrong = column(pool, "wrong_rounds")
    with CodedMatrix(pool, A, code="exact", privacy=privacy, errors=errors, adjoint=True) as coded:
        corrupt(coded, [1] * errors, lambda values: values.fill(5))
        for lost in range(7):
            with silent(pool, [lost]):
                assert (coded @ X == A @ X).all()
        assert (coded.T @ np.ones(23, int) == A.sum(0)).all()
    assert np.flatnonzero(column(pool, "wrong_rounds") - wrong).tolist() == [1] * errors


def test_no_worker_holds_a_private_matrix_as_it_is(pool):
    def check(block):
        assert np.count_nonzero(block.pieces[0]) > 0.99 * block.pieces[0].size
        return block

    with CodedMatrix(pool, np.zeros((50, 50), int), code="exact", privacy=1) as coded:
        coded._crews[0].store([dict.fromkeys(range(7), check)])
    with pytest.raises(ValueError, match="privacy needs code='exact'"):
        CodedMatrix(pool, np.eye(3), privacy=1)
    with pytest.raises(ValueError, match="needs at least 8 workers"):
        CodedMatrix(pool, np.eye(3, dtype=int), code="exact", privacy=6)


def test_an_answer_outlasts_the_next_call_of_func():
    out = np.zeros(2)
    func = Batched(payloads.snapshot(lambda xs: np.negative(xs, out=out)))
    ones, zeros = (func.takes.unpack(np.full(2, value)) for value in (1.0, 0.0))
    block, request = MapBlock(func, func), Queries({0: ones}, {1: zeros}, None, 1.0)
    own, extra = *block.own(request), *block.extra(request, [1])
    assert [step.value.ys.value().tolist() for step in (own, extra)] == [[-1, -1], [0, 0]]


@pytest.mark.parametrize(
    "xs",
    [[[0.1, 32, "adam"]] * 9, [1] * 8 + ["one"], [[2**60 + 1, 0.5]] * 3, [2**63 + 1, -1]],
    ids=["records", "by block", "large", "signs"],
)
def test_mixed_values_stay_as_they_are(pool, xs):
    with CodedMap(pool, lambda batch: batch.tolist()) as m:
        assert m(xs).tolist() == xs


def test_values_that_share_a_dtype_still_get_it(pool):
    with CodedMap(pool, lambda xs: xs) as m:
        assert [m(xs).dtype for xs in ([1, 1e300], ["a", "bc"])] == ["d", "U2"]


def test_labels_are_not_dropped_in_silence(pool):
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    with CodedMap(pool, lambda xs: pd.DataFrame(xs, columns=["c", "d"])) as m:
        with pytest.warns(UserWarning, match="labels or units of xs"):
            assert m(frame).tolist() == [[1, 3], [2, 4]]
        assert m(pd.DataFrame(np.eye(2))).tolist() == [[1, 0], [0, 1]]
        with pytest.raises(ValueError, match="masked"):
            m([np.ma.masked_equal([1, 2], 2)])
    with CodedMap(pool, pd.get_dummies) as m, pytest.raises(ValueError, match="labels or units"):
        m(["x", "y"])


@pytest.mark.parametrize("code", CURVES)
def test_overflow_on_a_curve_does_not_reach_the_outputs(pool, code):
    with CodedMap(pool, lambda xs: np.where(xs < 0, np.inf, xs), code=code, k=2, deadline=0) as m:
        for xs in ([1.7e308, -1.7e308], [0.0, 1.0]):
            with silent(pool, [m._code(2).plain[0]]):
                assert m(xs)[0] == xs[0]


def test_a_complex_block_makes_all_outputs_complex(pool):
    with CodedMap(pool, np.emath.sqrt, code="berrut", k=2, deadline=60) as m:
        for xs in ([4, -4], [-4, 4]):
            assert m(xs).tolist() == np.emath.sqrt(xs).tolist()


def test_half_precision_is_not_decoded():
    code = lagrange.build(7, 1, 2, 3)
    with pytest.raises(Inaccurate):
        code.decode({query: np.ones((1, 1), np.float16) for query in range(6)}, [0])
