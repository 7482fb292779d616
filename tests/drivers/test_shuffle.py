import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import mpiexec, program
from support import ROOT, frozen, normal, silent, worker_pids

import codedla
from codedla import CodedShuffle


def assert_holds_at_most(shuffle, rows):
    def check(block):
        if len(block.rows) > rows:
            raise AssertionError(f"it holds {len(block.rows)} rows")
        return block

    shuffle._crew.store([dict.fromkeys(range(shuffle._pool.workers), check)])


@settings(max_examples=25)
@given(st.integers(1, 300), st.sampled_from([1 / 7, 1.0]) | st.floats(1 / 7, 1), st.integers(0, 9))
def test_every_worker_gets_exactly_its_batch(pool, rows, cache, seed):
    values = np.random.default_rng(seed).integers(0, 256, (rows, 13), np.uint8)
    with CodedShuffle(pool, (np.arange(rows), values), cache=cache, seed=seed) as shuffle:
        for _ in range(3):
            batches = shuffle.map(lambda batch: batch)
            numbers, found = map(np.concatenate, zip(*batches, strict=True))
            assert sorted(numbers) == list(range(rows))
            np.testing.assert_array_equal(found, values[numbers])
            assert_holds_at_most(shuffle, np.ceil(cache * rows))
            traffic = shuffle.reshuffle()
            assert traffic.rows_sent <= traffic.rows_uncoded <= (rows if cache < 1 else 0)


def test_any_dtype_comes_back_bit_for_bit(pool):
    noise = np.random.default_rng(0).integers(0, 256, (50, 96), np.uint8)
    records = [("a", "u1"), ("b", ">f2"), ("c", "S5")]
    data = [noise.view(dtype) for dtype in ("f4", ">c16", "M8[ns]", records)]
    data += [np.array(["ä" * i for i in range(50)]), noise.reshape(50, 8, 12)[:, ::-2], noise > 9]
    data += [np.asfortranarray(noise), np.empty((50, 0))]
    with CodedShuffle(pool, (np.arange(50), *data), cache=0.4) as shuffle:
        shuffle.reshuffle()
        for numbers, *arrays in shuffle.map(lambda batch: batch):
            for found, source in zip(arrays, data, strict=True):
                assert (found.dtype, found.shape) == (source.dtype, source[numbers].shape)
                assert found.tobytes() == source[numbers].tobytes()


def test_seeds_copies_and_the_report(pool):
    def epochs(code):
        data = normal((700, 200))
        with CodedShuffle(pool, data, cache=0.5, seed=3, code=code) as shuffle:
            data[...] = 0
            shuffle.map(lambda batch: batch.fill(0))
            first, before = shuffle.map(np.sum), pool.report().to_dict()
            traffic, after = shuffle.reshuffle(), pool.report().to_dict()
            moved = [(after[key] - before[key]) / 1600 for key in ("bytes_sent", "bytes_on_wire")]
            assert moved == pytest.approx([traffic.rows_sent, traffic.rows_uncoded], rel=0.25)
            return first, shuffle.map(np.sum), traffic

    coded, plain = epochs("auto"), epochs("uncoded")
    assert coded[:2] == plain[:2]
    assert coded[0] != coded[1]
    assert sum(coded[1]) == pytest.approx(normal((700, 200)).sum())
    assert 2 * coded[2].rows_sent < plain[2].rows_sent == coded[2].rows_uncoded
    assert "bytes on the wire" in str(pool.report())


def test_a_silent_worker_is_named(monkeypatch):
    monkeypatch.setattr("codedla.pools.root.patience.LEAST_SETUP_TIMEOUT", 1.5)
    with codedla.LocalPool(3, timeout=60) as pool:
        shuffles = [CodedShuffle(pool, np.arange(300), cache=0.5) for _ in range(3)]
        faults = silent(pool, [1]), frozen(worker_pids(pool)[1:2])
        pool._root.settings = pool._root.settings._replace(timeout=1.5)
        for shuffle, fault in zip(shuffles, faults, strict=False):
            with fault, pytest.raises(codedla.RoundTimeout, match="timed out") as caught:
                shuffle.reshuffle()
            assert caught.value.workers == [1]
            with pytest.raises(ValueError, match="closed"):
                shuffle.map(len)
        pool._root.settings = pool._root.settings._replace(timeout=60)
        shuffles[2].reshuffle()
        assert sum(shuffles[2].map(np.sum)) == 299 * 150


def test_an_error_in_func_leaves_it_usable(pool):
    with CodedShuffle(pool, np.arange(7), cache=1) as shuffle:
        with pytest.raises(codedla.WorkerError, match="ZeroDivisionError"):
            shuffle.map(lambda batch: 1 / int(batch[0]))
        assert shuffle.map(len) == [1] * 7


@pytest.mark.parametrize(
    ("data", "cache", "message"),
    [
        (np.ones(70), 0.1, "too small for a batch of 10"),
        (np.ones(70), 2, "at most 1"),
        ((np.ones(7), np.ones(8)), 1, "same number of rows"),
        (np.ones(0), 1, "above 0"),
        (np.array([None]), 1, "Python objects"),
        (scipy.sparse.eye(9), 1, "dense"),
    ],
)
def test_bad_arguments(pool, data, cache, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CodedShuffle(pool, data, cache=cache)


@pytest.mark.launches
def test_large_rows_and_a_failure_under_mpi():
    assert program("shuffling", 6).stdout.split() == ["done"]


@pytest.mark.launches
@pytest.mark.real
def test_the_sgd_job():
    assert (
        float(mpiexec(4, ROOT / "jobs/shuffled_sgd.py").stdout.split("error ")[-1].split()[0])
        < 0.02
    )


def test_values_do_not_change_their_meaning_in_silence(pool):
    with pytest.raises(TypeError, match="mixed types"):
        CodedShuffle(pool, [(0.1, 32, "adam")] * 7, cache=1)
    with pytest.warns(UserWarning, match="labels or units of data"):
        shuffle = CodedShuffle(pool, (np.ones(7), pd.DataFrame({"a": range(7)})), cache=1)
    assert sum(shuffle.map(lambda batch: batch[1].sum())) == 21
