"""The gradient codes as linear algebra, with no pool."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codedla.codes.gradient.schemes import build
from codedla.codes.layout import Demand


def code_for(name, n, s, parts):
    return build(name, Demand((0,) * n, s), parts)


def counts(code, lost):
    """Play a round without ``lost``. Return how often each part counts, and the combination."""
    present = [w for w in range(len(code.duties)) if w not in lost]
    heard = {piece: weights for w in present for piece, weights in code.duties[w].own.items()}
    if code.combine(heard) is None:
        asked, before = {}, set(heard)
        for w in present:
            heard |= {p: code.duties[w].extra[p] for p in code.wanted(w, before, asked)}
    combination, total = code.combine(heard), np.zeros(code.parts)
    for term in combination.terms:
        for piece, outer in term.items():
            for chunk, inner in heard[piece].items():
                total[code.chunks[chunk].start : code.chunks[chunk].stop] += outer * inner
    return total, combination


@pytest.mark.parametrize("name", ["repetition", "fractional", "cyclic", "partial"])
def test_every_straggler_pattern(name):
    for n in range(1, 13):
        for s in range(n):
            if name == "fractional" and n % (s + 1):
                continue
            code = code_for(name, n, s, 3 * n + 1)
            for lost in itertools.combinations(range(n), s):
                total, combination = counts(code, lost)
                assert np.abs(total - 1).max() <= combination.noise < 1e-11, (n, s, lost)


@given(st.sampled_from(["repetition", "cyclic", "partial"]), st.integers(1, 70), st.data())
def test_any_size_is_right_or_falls_back(name, n, data):
    s, parts = data.draw(st.integers(0, n - 1)), data.draw(st.integers(1, 300))
    lost = data.draw(st.permutations(range(n)))[: data.draw(st.integers(0, s))]
    code = code_for(name, n, s, parts)
    total, combination = counts(code, lost)
    assert np.abs(total - 1).max() <= combination.noise
    if code.fallback:
        assert (counts(code.fallback, lost)[0] == 1).all()
        for coded, plain in zip(code.duties, code.fallback.duties, strict=True):
            assert set(plain.chunks()) <= set(coded.chunks())


@pytest.mark.parametrize("name", ["fractional", "cyclic", "repetition"])
@pytest.mark.parametrize(("n", "s"), [(3, 2), (6, 1), (12, 1), (12, 2), (12, 5)])
def test_a_worker_holds_s_plus_1_of_n_parts(name, n, s):
    code = code_for(name, n, s, n)
    assert {sum(len(code.chunks[c]) for c in each.chunks()) for each in code.duties} == {s + 1}


def test_partial_has_the_papers_load():
    code = code_for("partial", 3, 1, 90)
    for duties in code.duties:
        assert sum(map(code.cost, duties.own.values())) / 3 == pytest.approx(4 / 9)


@pytest.mark.parametrize(("n", "s"), [(40, 4), (64, 32), (256, 100)])
def test_cyclic_is_well_conditioned_when_neighbours_straggle(n, s):
    code = code_for("cyclic", n, s, n)
    assert max(counts(code, range(first, first + s))[1].noise for first in (0, 7, n - s)) < 1e-11


@pytest.mark.parametrize(("n", "s", "parts"), [(6, 2, 6), (7, 3, 20), (8, 5, 3), (5, 4, 9)])
def test_approximate_is_unbiased(n, s, parts):
    code = code_for("approximate", n, s, parts)
    totals = [counts(code, lost)[0] for lost in itertools.combinations(range(n), s)]
    np.testing.assert_allclose(np.mean(totals, axis=0), 1)
    assert np.ptp(totals) > 0


def test_helpers_start_on_different_chunks():
    code, asked = code_for("repetition", 12, 2, 96), {}
    firsts = [code.wanted(w, set(range(11)), asked)[0] for w in range(11)]
    assert len(set(firsts)) == 8


def test_copies_outlast_a_host():
    hosts = (0, 0, 0, 1, 1, 2, 2)
    for name in ("repetition", "cyclic", "partial"):
        code = build(name, Demand(hosts, 1, slow_nodes=1), 50)
        for host in set(hosts):
            total, _ = counts(code, [w for w in range(7) if hosts[w] == host])
            np.testing.assert_allclose(total, 1)


def test_a_run_of_slow_neighbours_has_its_copies_elsewhere():
    total, _ = counts(code_for("repetition", 256, 1, 2048), range(100, 108))
    assert (total == 1).all()
