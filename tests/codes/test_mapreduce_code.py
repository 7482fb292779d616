"""Who maps what, and the packets of one group."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codedla.codes.mapreduce import MOST_GROUPS, Packets, Placement


@given(st.lists(st.integers(0, 40), min_size=3, max_size=6))
def test_every_member_decodes_from_the_shortest_packets(sizes):
    random = np.random.default_rng(0)
    values = {3 * w: random.integers(0, 256, size, np.uint8) for w, size in enumerate(sizes)}
    code = Packets({w: len(value) for w, value in values.items()})
    known = {w: {k: value for k, value in values.items() if k != w} for w in values}
    packets = {w: code.encode(w, known[w]) for w in values}
    assert sum(map(len, packets.values())) == max(*sizes, np.ceil(sum(sizes) / (len(sizes) - 1)))
    for w, value in values.items():
        np.testing.assert_array_equal(code.decode(w, packets, known[w]), value)


@pytest.mark.parametrize("workers", range(1, 9))
def test_any_stragglers_leave_a_copy_and_loads_are_even(workers):
    for copies, parts in itertools.product(range(1, workers + 1), [1, 7, 8, 9, 100]):
        placement = Placement(workers, copies, parts)
        assert sorted(itertools.chain(*placement.parts)) == list(range(parts))
        assert all(map(placement.tolerates, itertools.combinations(range(workers), copies - 1)))
        assert not placement.tolerates(placement.holders[0])
        loads = Counter()
        for holders, numbers in zip(placement.holders, placement.parts, strict=True):
            loads.update(holders * len(numbers))
        assert max(loads.values()) <= np.ceil(parts * copies / workers) + 1


@pytest.mark.parametrize(("workers", "copies"), [(18, 2), (100, 2), (100, 3), (60, 6), (39, 20)])
def test_groups_grow_with_the_workers_and_no_faster(workers, copies):
    placement = Placement(workers, copies, 3000)
    assert {len(set(holders)) for holders in placement.holders} == {copies}
    pairs = itertools.product(enumerate(placement.holders), range(workers))
    groups = {placement.group(batch, w) for (batch, holders), w in pairs if w not in holders}
    members = Counter(itertools.chain(*groups - {None}))
    assert max(members.values(), default=0) <= MOST_GROUPS
    assert len(members) == (workers if copies < 20 else 0)
