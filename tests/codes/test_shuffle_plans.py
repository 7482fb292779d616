"""Coded shuffling's plans and packets, with the workers played in this process."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codedla.codes.shuffling import Dealer


@given(st.integers(1, 9) | st.sampled_from([64, 65, 130]), st.integers(1, 400), st.data())
def test_every_worker_can_decode_its_batch_within_its_cache(n, rows, data):
    least = -(-rows // n)
    capacity = data.draw(st.sampled_from([least, rows]) | st.integers(least, rows))
    dealer = Dealer(rows, n, capacity, data.draw(st.integers(0, 9)))
    for _ in range(3):
        before = [set(cache.tolist()) for cache in dealer.caches]
        epoch = dealer.deal(coded=True)
        assert sorted(np.concatenate(epoch.batches)) == list(range(rows))
        assert np.ptp([len(batch) for batch in epoch.batches]) <= 1
        known, recipes = copy.deepcopy(before), epoch.recipes
        for start, size in zip(recipes.starts, recipes.sizes, strict=True):
            members = recipes.rows[start : start + size].tolist()
            for row, worker in zip(members, recipes.workers[start : start + size], strict=True):
                assert set(members) - before[worker] == {row}
                known[worker].add(row)
        for worker, batch in enumerate(map(set, epoch.batches)):
            assert known[worker] == before[worker] | batch
            assert batch <= set(dealer.caches[worker].tolist()) <= known[worker]
            assert len(dealer.caches[worker]) == capacity


@pytest.mark.parametrize(("n", "rows", "gain"), [(4, 10**5, 2.4), (10, 10**3, 3.2), (20, 10**4, 5)])
def test_the_saving(n, rows, gain):
    dealer = Dealer(rows, n, rows // 2, 0)
    recipes = [dealer.deal(coded=True).recipes for _ in range(10)]
    assert sum(len(r.rows) for r in recipes) >= gain * sum(len(r.sizes) for r in recipes)


def test_partitions_are_uniform():
    dealer = Dealer(4, 2, 3, 0)
    _, counts = np.unique(
        [dealer.deal(True).batches[0] for _ in range(1200)], axis=0, return_counts=True
    )
    assert len(counts) == 12
    assert np.sum((counts - 100) ** 2 / 100) < 31.3  # chi-squared at 99.9%
