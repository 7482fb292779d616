"""One contract, for every code and dtype."""

import itertools
import json
import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard
from support import ROOT, normal

import codedla.codes
from codedla import DecodeError, fwht
from codedla.codes import LDPC, LT, FiniteReedSolomon, Polar, RandomMDS, ReedSolomon, Repetition
from codedla.kernels import _core

KINDS = {name: getattr(codedla.codes, name) for name in codedla.codes.__all__}
KINDS["systematic LT"] = partial(LT, systematic=True)
KINDS["short Polar"] = lambda n, k: Polar(n, k, length=math.ceil(n / min(k, 3)))
CASES = [
    pytest.param(kind, dtype, id=f"{name}-{dtype}")
    for name, kind in KINDS.items()
    for dtype in (["i8", "u2"] if kind is FiniteReedSolomon else ["f4", "f8", "c8", "c16", "i4"])
]
MDS = (RandomMDS, ReedSolomon, FiniteReedSolomon)
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def sample(shape, dtype, seed=0):
    if np.dtype(dtype).kind in "iu":
        return np.random.default_rng(seed).integers(0, 65536, shape).astype(dtype)
    return normal(shape, dtype, seed)


def check(code, data, coded, known):
    """Decoding agrees with `decodable`, and is right or loud. Return whether it decoded."""
    blocks = {index: coded[index] for index in known}
    if not code.decodable(known, coded.dtype):
        with pytest.raises(DecodeError):
            code.decode(blocks)
        return False
    decoded = code.decode(blocks)
    assert (decoded.shape, decoded.dtype) == (data.shape, coded.dtype)
    tolerance = {"i": 0, "f": 1e-4, "F": 1e-4}.get(coded.dtype.char.replace("l", "i"), 1e-10)
    assert np.abs(decoded - data).max(initial=0) <= tolerance * np.abs(data).max(initial=0)
    assert not np.shares_memory(decoded, coded)
    return True


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_every_pattern_of_small_codes(kind, dtype):
    for n, k in [(1, 1), (2, 1), (3, 3), (5, 2), (7, 4), (8, 4), (9, 7)]:
        code, data = kind(n, k), sample((k, 3), dtype)
        coded = code.encode(data)
        assert coded.shape == (n, 3)
        for count in range(n + 1):
            for known in itertools.combinations(range(n), count):
                decoded = check(code, data, coded, known)
                if count < k or count == n or kind in MDS:
                    assert decoded == (count >= k), (n, k, known)


@pytest.mark.parametrize(("kind", "dtype"), CASES)
@settings(max_examples=20)
@given(st.integers(1, 300), st.sampled_from([(), (0,), (1,), (67,), (3, 5)]), st.data())
def test_random_patterns(kind, dtype, n, shape, drawn):
    k, seed = drawn.draw(st.integers(1, n)), drawn.draw(st.integers(0, 99))
    code, data = kind(n, k), sample((k, *shape), dtype, seed)
    data.flags.writeable = False
    coded = code.encode(data)
    coded.flags.writeable, before = False, coded.copy()
    known = np.random.default_rng(seed).permutation(n)[: drawn.draw(st.integers(k, n))]
    decoded = check(code, data, coded, known)
    assert decoded or not (kind is RandomMDS and len(known) >= k + 2 and dtype in ("f8", "c16"))
    assert code._decodes(np.arange(n))
    assert code.decodable(range(n)) or kind is codedla.codes.LT  # its chains grow as k nears n
    np.testing.assert_array_equal(coded, before)
    np.testing.assert_array_equal(data, sample((k, *shape), dtype, seed))


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_each_instruction_set_agrees_with_the_portable_one(isa, kind, dtype):
    code = kind(40, 17)
    known = [index for index in range(40) if index not in (0, 3, 4, 9, 11, 12, 16, 30)]
    for length in (1, 15, 64, 65, 1100):
        data, results = sample((17, length), dtype), []
        for name in ("portable", isa):
            _core.select(name)
            coded = code.encode(data)
            usable = known if code.decodable(known) else range(1, 40)
            results.append(np.concatenate([coded, code.decode({i: coded[i] for i in usable})]))
        scale = np.abs(results[0]).max()
        atol = 0 if coded.dtype.kind in "iu" else 300 * np.finfo(coded.dtype).eps * scale
        np.testing.assert_allclose(*results, rtol=0, atol=atol)


def test_each_instruction_set_gives_the_same_hadamard_bits(isa):
    for shape in [(2**14,), (256, 7), (64, 3000)]:
        x = normal(shape, np.float32)
        _core.select("portable")
        expected = fwht(x, 0)
        _core.select(isa)
        np.testing.assert_array_equal(fwht(x, 0), expected)


@each_kind
def test_strided_and_unaligned_arrays(kind):
    code = kind(12, 4)
    data = sample((4, 6, 10), "i8" if kind is FiniteReedSolomon else "f8")[:, ::2].swapaxes(1, 2)
    coded = code.encode(np.asfortranarray(data))
    np.testing.assert_array_equal(coded, code.encode(data))
    shifted = np.zeros(coded.nbytes + 1, np.uint8)[1:].view(coded.dtype).reshape(coded.shape)
    shifted[...] = coded
    for blocks in (shifted, np.asfortranarray(coded), coded.astype(coded.dtype.newbyteorder())):
        np.testing.assert_allclose(code.decode(dict(list(enumerate(blocks))[1:])), data)


@each_kind
def test_bad_arguments(kind):
    code, block = kind(6, 3), np.ones(2, int)
    for indices, message in [([0, 1, 1, 2], "repeated"), ([0, 1, 6], "at most 5"), ([-1], "least")]:
        with pytest.raises(ValueError, match=message):
            code.decodable(indices)
    with pytest.raises(TypeError, match="integer"):
        code.decodable([0, 1, 2.0])
    with pytest.raises(ValueError, match="at most 5"):
        code.decode(dict.fromkeys([0, 1, 2, 6], block))
    with pytest.raises(ValueError, match="shape"):
        code.decode({0: block, 1: block, 2: block[:1]})
    with pytest.raises(TypeError, match="map"):
        code.decode([block] * 6)
    with pytest.raises(ValueError, match="shape"):
        code.encode(np.ones((4, 2), int))
    with pytest.raises(TypeError, match="dtype"):
        code.encode(["a", "b", "c"])
    for n, k in [(3, 4), (2**40, 2)]:
        with pytest.raises(ValueError, match="must be at"):
            kind(n, k)


def test_limits():
    with pytest.raises(ValueError, match="too large"):
        RandomMDS(2**20, 2**19)
    with pytest.raises(ValueError, match="not a prime"):
        FiniteReedSolomon(4, 2, prime=65535)
    with pytest.raises(ValueError, match="up to 16"):
        FiniteReedSolomon(17, 2, prime=17)
    with pytest.raises(ValueError, match="from 0 to 65536"):
        FiniteReedSolomon(4, 2).encode([-1, 3])
    with pytest.raises(TypeError, match="single and double"):
        RandomMDS(3, 2).decode({0: np.float32(1), 2: 1.0})


@pytest.mark.parametrize("kind", [RandomMDS, LT, LDPC])
def test_seeds(kind):
    first, again, other = (
        kind(30, 10, **seed).encode(np.eye(10)) for seed in ({}, {}, {"seed": 1})
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_blocks_stored_by_the_first_release_still_decode():
    for name, coded in json.loads((ROOT / "tests/samples/blocks-1.json").read_text()).items():
        decoded = KINDS[name](12, 5).decode(dict(list(enumerate(coded))[1:]))
        np.testing.assert_allclose(decoded, [1, 2, 3, 4, 5], err_msg=name)


@pytest.mark.parametrize(
    ("n", "places", "counts"),
    [
        (8, [3, 5, 6, 7], {3: 56, 4: 48}),
        (16, [7, *range(9, 16)], {4: 1792, 5: 4032, 6: 6272, 7: 6400, 8: 3584}),
    ],
)
def test_polar_reference_counts(n, places, counts):
    code = Polar(n, len(places))
    np.testing.assert_array_equal(code.encode(np.eye(code.k)), hadamard(n)[:, places])
    for erased, count in counts.items():
        assert sum(map(code.decodable, itertools.combinations(range(n), n - erased))) == count


def test_polar_needs_no_more_than_its_leading_blocks():
    for n in range(1, 70):
        for k in range(1, n + 1):
            code = Polar(n, k)
            assert code.decodable(code._decoding_order()[:k]), (n, k)


@pytest.mark.parametrize("kind", [Polar, LT, LDPC])
def test_long_sparse_codes_need_little_more_than_k(kind):
    code, data = kind(4096, 2048), normal((2048, 2))
    known = np.random.default_rng(0).permutation(4096)[: int(1.3 * 2048)]
    assert check(code, data, code.encode(data), known)


def test_reed_solomon_refuses_neighbouring_angles_but_not_neighbouring_indices():
    code = ReedSolomon(64, 48)
    assert not code.decodable(np.flatnonzero(code._points >= 16))
    assert all(code.decodable(np.roll(range(64), start)[:48]) for start in range(64))


@pytest.mark.parametrize("prime", [3, 17, 257, 65537, 998244353, 2013265921])
def test_finite_codewords_are_polynomials(isa, prime):
    n = min(prime - 1, 200)
    k = max(1, n // 3)
    code = FiniteReedSolomon(n, k, prime)
    data = np.random.default_rng(0).integers(0, prime, (k, 70))
    coded, generator = code.encode(data), code.encode(np.eye(k, dtype=int))
    np.testing.assert_array_equal(coded, generator.astype(object) @ data.astype(object) % prime)
    unreduced = {index: coded[index] - 5 * prime for index in (0, *range(n - k + 1, n))}
    np.testing.assert_array_equal(code.decode(unreduced), data)


def test_repetition_keeps_large_integers():
    assert Repetition(3, 1).decode({2: Repetition(3, 1).encode([2**62 + 1])[2]}) == 2**62 + 1


@pytest.mark.parametrize("kind", ["Polar", "LT", "LDPC"])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (8, 4), (37, 20), (200, 120)])
def test_watchers_and_trials_agree_with_plans(kind, n, k):
    code = getattr(codedla.codes, kind)(n, k)
    for seed in range(5):
        order, watcher = np.random.default_rng(seed).permutation(n), code._watcher()
        known = np.zeros((n, 2), np.uint64)
        known[:, 0] = ~known[:, 0]
        for count, index in enumerate(order.tolist(), 1):
            known[index, 1] = known[index, 0]
            expected = code._decodes(np.sort(order[:count]))
            assert watcher(index) == code._decodes_all(known) == expected
