"""`CodedMap` with dicts and tuples, and with calls from several threads."""

import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import normal, silent, until

from codedla import CodedMap, WorkerError

A, B = normal((9, 2, 3)), normal((9, 3), seed=1)
PRODUCT = np.einsum("nij,nj->ni", A, B)


def product():
    return lambda a, b, scale=1: {"y": scale * (a * b[:, None]).sum(2), "more": (a, None)}


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"degree": 2, "privacy": 1}], ids=str)
def test_several_arrays_in_and_out(pool, options):
    with CodedMap(pool, product(), **options) as m, silent(pool, [0]):
        for ys in (m(A, B), m((A, B)), m({"b": B, "a": A}), m(A, b=B / 2, scale=2)):
            np.testing.assert_allclose(ys["y"], PRODUCT, atol=1e-9)
            np.testing.assert_allclose(ys["more"][0], A, atol=1e-9)
            assert (type(ys["more"]), ys["more"][1]) == (tuple, None)
        assert m(A[:0], B[:0])["y"].shape == (0, 2)


def test_a_function_of_one_argument_gets_it_whole(pool):
    with CodedMap(pool, lambda batch: batch) as m:
        ys = m({"text": ["a", "bc"], "pair": (A[:2], B[:2])})
        assert (ys["text"].tolist(), ys["pair"][1].tolist()) == (["a", "bc"], B[:2].tolist())
        assert m((A, B))[0].tolist() == A.tolist()
    Pair = namedtuple("Pair", "a b")
    with CodedMap(pool, lambda pair: Pair(pair.b, pair.a)) as m:
        ys = m(Pair(B, -B))
    assert (type(ys), ys.b.tolist()) == (Pair, B.tolist())


def test_calls_mean_what_they_did_in_the_first_release(pool):
    with CodedMap(pool, np.negative) as m:
        assert m((1, 2)).tolist() == m(xs=[1, 2]).tolist() == [-1, -2]
        with pytest.warns(UserWarning, match="each is taken as one input") as seen:
            assert m((B, B)).shape == (2, 9, 3)
        assert seen[0].filename == __file__
        outputs = pickle.loads(pickle.dumps(m.call([1, 2])))
    assert (len(outputs), outputs.confidence.tolist()) == (2, [1, 1])


@pytest.mark.parametrize(
    ("func", "xs", "error", "message"),
    [
        (product(), {"a": A, "b": B[:8]}, ValueError, r"xs\['a'\] has 9, xs\['b'\] has 8"),
        (product(), {"a": 1, "b": 2}, ValueError, "has no array"),
        (lambda x: {"y": x, "loss": x.sum()}, B, WorkerError, r"\['loss'\] is a single float64"),
        (lambda x: {x[0, 0]: x}, B, ValueError, "differ in their keys"),
    ],
)
def test_what_is_no_batch_is_refused(pool, func, xs, error, message):
    with CodedMap(pool, func) as m, pytest.raises(error, match=message):
        m(xs)


def together(pool, m, batches):
    """Make these calls wait for the pool at the same time. Return them, and count their rounds."""
    before = pool.report().to_dict()["rounds"]
    with ThreadPoolExecutor(len(batches)) as threads, pool._runtime.turn:
        calls = [threads.submit(m.call, xs) for xs in batches]
        until(lambda: len(m._sharing._waiting) == len(batches))
    return calls, pool.report().to_dict()["rounds"] - before


@pytest.mark.parametrize(
    ("options", "widths", "rounds"),
    [({}, [3, 3, 4, 3, 5], 1), ({}, range(1, 10), 2), ({"degree": 2}, [3, 3, 3, 4], 2)],
)
def test_calls_that_wait_share_rounds(pool, options, widths, rounds):
    batches = [normal((1 + seed, width), seed=seed) for seed, width in enumerate(widths)]
    with CodedMap(pool, np.square, **options) as m, silent(pool, [1]):
        calls, counted = together(pool, m, batches)
    assert counted == rounds
    for xs, call in zip(batches, calls, strict=True):
        np.testing.assert_allclose(call.result().ys, xs**2, atol=1e-9)
        assert len(call.result().reconstructed) == len(call.result().confidence) == len(xs)


def test_a_bad_input_fails_only_its_own_call(pool):
    with CodedMap(pool, lambda xs: [1 // int(x) for x in xs]) as m:
        (first, bad, last), _ = together(pool, m, [[1], [1, 0], [-1]])
    assert (first.result().ys.tolist(), last.result().ys.tolist()) == ([1], [-1])
    assert isinstance(bad.exception(), WorkerError)


def test_a_failure_of_only_the_shared_round_is_not_hidden(pool):
    with (
        CodedMap(pool, lambda xs: xs[:1]) as m,
        pytest.warns(RuntimeWarning, match="2 calls shared failed.*batch to a batch"),
    ):
        calls, _ = together(pool, m, [range(7), range(7)])
    assert calls[1].result().ys.tolist() == list(range(7))


def test_threads_in_a_loop_get_their_own_outputs(pool):
    with CodedMap(pool, np.negative) as m, ThreadPoolExecutor(6) as threads:
        found = list(threads.map(lambda x: m([x, 0]).tolist(), range(120)))
    assert found == [[-x, 0] for x in range(120)]
