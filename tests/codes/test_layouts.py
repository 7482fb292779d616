import dataclasses
import itertools

import numpy as np
import pytest
from support import FLOAT_CODES

from codedla.codes import schemes
from codedla.codes.layout import Demand

GAIN = 2e4


def decodes(layout, held):
    pieces = np.array([piece for listed in held for piece in listed], int)
    for codeword in range(layout.codewords):
        plan = layout.code._plan(
            np.sort(pieces[pieces // layout.code.n == codeword] % layout.code.n)
        )
        if plan is None or plan.gain > GAIN:
            return False
    return True


def without(layout, lost):
    return [held for worker, held in enumerate(layout.held) if worker not in lost]


@pytest.mark.parametrize("name", [*FLOAT_CODES, "exact"])
@pytest.mark.parametrize(
    "size", [{"own": 1}, {"own": 3}, {"pieces": 1}, {"pieces": 2}, {"pieces": 5}]
)
def test_any_stragglers_at_every_small_size(name, size):
    for workers in range(1, 9):
        for stragglers in range(workers):
            demand = Demand((0,) * workers, stragglers, gain=GAIN, **size)
            try:
                layout = schemes.layout(name, demand)
            except ValueError:
                assert name in ("lt", "ldpc")
                assert "pieces" in size
                continue
            pieces = sorted(itertools.chain(*layout.held))
            assert pieces == list(range(layout.codewords * layout.code.n))
            if demand.pieces:  # repetition rounds down to whole sets of copies
                assert (
                    0
                    <= demand.pieces - max(map(len, layout.held))
                    <= stragglers * (name == "repetition")
                )
            assert max(layout.own) - min(layout.own) <= 1
            own = [held[:count] for held, count in zip(layout.held, layout.own, strict=True)]
            assert decodes(layout, own) or (name == "lt" and demand.pieces == 1)
            for lost in itertools.combinations(range(workers), stragglers):
                assert decodes(layout, without(layout, lost)), (workers, lost)


@pytest.mark.parametrize("name", [*FLOAT_CODES, "exact"])
@pytest.mark.parametrize("hosts", ["aaabbbccc", "abcabcabc", "aaaabc", "ab", "aabbccdd", "aaaaab"])
def test_whole_hosts(name, hosts):
    for nodes in range(1, min(3, len(set(hosts)))):
        demand = schemes.check(name, list(hosts), 1, nodes, 0)
        layout = schemes.layout(name, dataclasses.replace(demand, own=2, gain=GAIN))
        for slow in itertools.combinations(set(hosts), nodes):
            assert decodes(layout, without(layout, [w for w, h in enumerate(hosts) if h in slow]))
        assert all(decodes(layout, without(layout, [w])) for w in range(len(hosts)))


def test_a_host_costs_one_copy_however_large():
    demand = schemes.check("repetition", list("aaaabbbbcccc"), 1, 1, 0)
    assert {len(held) for held in schemes.layout("repetition", demand).held} <= {1, 2, 3}
    assert schemes.layout("repetition", demand).rate == 1 / 2


@pytest.mark.parametrize("name", ["mds", "rs"])
def test_one_piece_is_the_classic_scheme(name):
    layout = schemes.layout(name, Demand((0,) * 10, 3, pieces=1, gain=GAIN))
    assert (layout.codewords, layout.code.n, layout.code.k) == (1, 10, 7)


def test_several_workers_share_a_stragglers_copies():
    layout = schemes.layout("repetition", Demand((0,) * 9, 1, own=4))
    theirs = {layout.copy_of(piece) for piece in layout.held[0][:4]}
    assert sum(bool(theirs & set(map(layout.copy_of, held))) for held in layout.held[1:]) == 4


def test_reed_solomon_shortens_its_codewords_or_refuses():
    demand = Demand((0,) * 250, 50, gain=GAIN)
    code = schemes.layout("rs", demand).code
    assert code.n < 250
    assert code.n - code.k == 50
    for start in range(code.n):
        known = np.flatnonzero((code._points + start) % code.n >= 50)
        assert code._plan(known).gain <= GAIN
    with pytest.raises(ValueError, match="cannot keep its accuracy"):
        schemes.layout("rs", dataclasses.replace(demand, pieces=1))


@pytest.mark.parametrize("name", ["polar", "lt", "ldpc"])
def test_random_stragglers_on_a_large_pool(name):
    layout = schemes.layout(name, Demand((0,) * 48, 5, own=2, gain=GAIN))
    random = np.random.default_rng(1)
    lost = (set(random.choice(48, 5, replace=False).tolist()) for _ in range(3000))
    assert sum(not decodes(layout, without(layout, workers)) for workers in lost) <= 3
