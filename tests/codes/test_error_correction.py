import itertools

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import assert_product, column, corrupt, normal, silent

from codedla import CodedMatrix, DecodeError
from codedla.codes import FiniteReedSolomon, ReedSolomon


def flip(bit):
    def damage(values):
        values.reshape(-1)[:1].view(np.uint64)[0] ^= np.uint64(1 << bit)

    return damage


def fill(value):
    return lambda values: values.fill(value)


def garbage(values):
    raw = values.reshape(-1).view(np.uint8)
    raw[:] = np.random.default_rng(1).integers(0, 256, len(raw))


def nudge(values):
    values.reshape(-1)[-1] += 1e-3


FAULTS = [flip(62), flip(51), flip(63), fill(np.nan), fill(np.inf), fill(0), garbage, nudge]


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_every_pattern_of_errors_and_erasures(dtype):
    code, data = ReedSolomon(9, 4), normal((4, 3), dtype)
    coded = code.encode(data)
    for lost, count in itertools.product(range(10), range(3)):
        known = [index for index in range(9) if index != lost]
        for wrong in itertools.combinations(known, count):
            blocks = {index: coded[index] + (index in wrong) * (index + 1) for index in known}
            assert code.locate_errors(blocks) == list(wrong)
            decoded = code.decode(blocks, errors=2)
            np.testing.assert_allclose(decoded, data, atol=1e-4 if dtype == "f4" else 1e-11)


@given(
    st.integers(1, 40), st.lists(st.sampled_from(FAULTS), max_size=4), st.integers(0, 3), st.data()
)
@pytest.mark.parametrize("length", [1, 20000])
def test_faults_of_mixed_sizes(length, k, faults, lost, drawn):
    errors = max(1, len(faults))
    code, data = ReedSolomon(k + 2 * errors + lost, k), normal((k, length))
    coded, order = code.encode(data), drawn.draw(st.permutations(range(code.n)))
    for index, fault in zip(order, faults, strict=False):
        fault(coded[index])
    blocks = {index: coded[index] for index in order[: code.n - lost]}
    before = coded.tobytes()
    assert code.locate_errors(blocks) == sorted(order[: len(faults)])
    if code.decodable(order[len(faults) : code.n - lost]):
        np.testing.assert_allclose(code.decode(blocks, errors=errors), data, atol=1e-9)
    assert coded.tobytes() == before


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "k"), [(5, 1), (12, 8), (64, 48), (256, 224)])
def test_rounding_is_no_fault(dtype, n, k):
    code = ReedSolomon(n, k)
    coded = code.encode(normal((k, 30, 2000), dtype))
    for blocks in (
        coded,
        coded @ normal(2000, dtype),
        coded * np.logspace(-12, 12, 2000, dtype=dtype),
        0 * coded,
    ):
        assert code.locate_errors(dict(list(enumerate(blocks))[1:])) == []


def test_a_stated_noise_bound():
    code = ReedSolomon(8, 4)
    blocks = dict(enumerate(code.encode(normal((4, 9))) + 1e-7 * normal((8, 9)).clip(-1, 1)))
    blocks[2] += 1e-3
    assert code.locate_errors(blocks, noise=1e-7) == [2]
    with pytest.raises(DecodeError):
        code.locate_errors(blocks)


@pytest.mark.parametrize("kind", [ReedSolomon, FiniteReedSolomon])
def test_too_many_errors_or_too_few_blocks(kind):
    code, random = kind(10, 4), np.random.default_rng(0)
    coded = code.encode(random.integers(0, 999, (4, 5)))
    for count, errors in [(2, 1), (3, 2), (4, 3), (7, 3)]:
        blocks = dict(enumerate(coded))
        blocks.update({i: coded[i] + random.integers(1, 999, 5) for i in range(count)})
        with pytest.raises(DecodeError, match="wrong"):
            code.decode(blocks, errors=errors)
    with pytest.raises(DecodeError, match="needs 12 blocks"):
        code.decode(dict(enumerate(coded)), errors=4)
    with pytest.raises(DecodeError, match="wrong"):
        code.locate_errors({index: coded[index] + (index == 0) for index in range(5)})


@given(st.integers(1, 200), st.integers(0, 40), st.integers(0, 40), st.integers(0, 99))
def test_finite_field_errors(k, errors, lost, seed):
    random = np.random.default_rng(seed)
    code, data = FiniteReedSolomon(k + 2 * errors + lost, k), random.integers(0, 65537, (k, 70))
    coded, order = code.encode(data), random.permutation(code.n).tolist()
    for index in order[:errors]:
        coded[index, random.integers(70)] ^= 1 << int(random.integers(63))
    blocks = {index: coded[index] for index in order[: code.n - lost]}
    assert code.locate_errors(blocks) == sorted(order[:errors])
    np.testing.assert_array_equal(code.decode(blocks, errors=errors), data)


def badly_scaled(dtype="f8"):
    return normal((90, 40), dtype) * np.logspace(-9, 9, 90, dtype="f4")[:, None]


@pytest.mark.parametrize("fault", FAULTS[:-1])
@pytest.mark.parametrize("form", ["f8", "f4", "c16", "sparse"])
def test_a_matrix_corrects_and_names_wrong_workers(pool, form, fault):
    A = scipy.sparse.csr_array(badly_scaled()) if form == "sparse" else badly_scaled(form)
    x = normal((40, 3), A.dtype) * np.array([1e-6, 1, 1e6], "f4")
    with CodedMatrix(pool, A, stragglers=2, errors=2) as coded, silent(pool, [0, 4]):
        before = column(pool, "wrong_rounds")
        assert_product(coded @ x, A, x)
        corrupt(coded, [1, 6], fault)
        assert_product(coded @ x, A, x)
        assert (column(pool, "wrong_rounds") - before).tolist() == [0, 1, 0, 0, 0, 0, 1]
    assert "wrong in" in str(pool.report())


@pytest.mark.parametrize("errors", [1, 2])
def test_any_flipped_bit_is_corrected_or_harmless(pool, errors):
    A, x = badly_scaled(), normal(40)
    with CodedMatrix(pool, A, errors=errors) as coded, silent(pool, [3]):
        before = column(pool, "wrong_rounds")
        for bit in range(64):
            corrupt(coded, [2, 5][:errors], flip(bit))
            assert_product(coded @ x, A, x)
        assert np.flatnonzero(column(pool, "wrong_rounds") - before).tolist() == [2, 5][:errors]


def test_an_exact_matrix_corrects_errors(pool):
    A, x = (normal((50, 9)) * 1e6).astype(int), (normal(9) * 1e9).astype(int)
    with CodedMatrix(pool, A, code="exact", errors=2, stragglers=1) as coded, silent(pool, [0]):
        corrupt(coded, [2], garbage)
        corrupt(coded, [3], flip(0))
        np.testing.assert_array_equal(coded @ x, A @ x)


@pytest.mark.parametrize("code", ["rs", "exact"])
def test_a_matrix_with_too_many_wrong_workers_is_loud(pool, code):
    A = (normal((200, 9)) * 99).astype(int)
    with CodedMatrix(pool, A, code=code, errors=1) as coded, silent(pool, [0]):
        corrupt(coded, [1, 2], flip(51))
        with pytest.raises(DecodeError, match="more than errors=1"):
            coded @ A[0]


def test_cancellation_in_a_product_is_no_fault(pool):
    x = normal(3000)
    A = normal((70, 3000), seed=1)
    A -= np.outer(A @ x, x) / (x @ x)
    before = column(pool, "wrong_rounds")
    for matrix, vector in ((A, x), (np.full((70, 3000), 0.1), np.full(3000, 0.7))):
        assert_product(CodedMatrix(pool, matrix, errors=2) @ vector, matrix, vector)
    np.testing.assert_array_equal(column(pool, "wrong_rounds"), before)
