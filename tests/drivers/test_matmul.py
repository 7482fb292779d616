"""`matmul`, and the Short-Dot code."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from launching import in_process
from support import assert_product, bytes_sent, frozen, normal, silent, worker_pids

from codedla import CodedMatrix, matmul
from codedla.codes.products import short_dot, two_sided

CODES = ["khatri-rao", "polynomial", "matdot", "polar"]


def uses(pool, code):
    return sum(each["count"] for each in pool.report().to_dict()["codes"] if each["code"] == code)


@pytest.mark.parametrize("code", [*CODES, "auto"])
@pytest.mark.parametrize("stragglers", [1, 2, 3])
def test_any_workers_may_be_silent(pool, code, stragglers):
    A, B = normal((23, 17)), normal((17, 11), seed=1)
    for lost in itertools.combinations(range(7), stragglers):
        with silent(pool, lost):
            assert_product(matmul(pool, A, B, stragglers=stragglers, code=code), A, B)


@pytest.mark.parametrize("code", CODES)
def test_workers_frozen_before_the_call(pool, code):
    A, B = normal((401, 303)), normal((303, 205), seed=1)
    with frozen(worker_pids(pool)[:2]):
        for _ in range(2):
            assert_product(matmul(pool, A, B, stragglers=2, code=code), A, B)


@pytest.mark.parametrize("code", [*CODES, "uncoded"])
@pytest.mark.parametrize("dtypes", ["ff", "fd", "Ff", "dD", "lb"])
def test_dtypes_and_scales(pool, code, dtypes):
    A, B = normal((13, 600), "D"), normal((600, 9), "D", seed=1)
    A, B = A * np.logspace(-8, 8, 13)[:, None], B * np.logspace(1, -8, 9)
    A, B = ((x if d in "FD" else x.real).astype(d) for x, d in zip((A, B), dtypes, strict=True))
    A[3], B[:, 2] = 0, 0
    with silent(pool, [] if code == "uncoded" else [0, 1]):
        C = matmul(pool, A, B, stragglers=2, code=code)
    assert C.dtype == (np.float64 if dtypes == "lb" else np.result_type(A, B))
    assert_product(C, A, B)


def test_the_ends_of_the_range(pool):
    A, B = normal((6, 5)), normal((5, 6), seed=1)
    with silent(pool, [0]):
        C = matmul(pool, np.ldexp(A, 1010), np.ldexp(B, -1005))
    assert_product(C / 32, A, B)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 50, 9), (9, 1, 2), (0, 3, 2), (2, 0, 3)])
@pytest.mark.parametrize("code", CODES)
def test_thin_shapes(pool, shape, code):
    A, B = normal(shape[:2]), normal(shape[1:], seed=1)
    with silent(pool, [2]):
        assert_product(matmul(pool, A, B, code=code), A, B)


def test_vectors_paths_and_sparse_matrices(pool, tmp_path):
    A, B = normal((9, 8)), normal((8, 7), seed=1)
    np.save(tmp_path / "B.npy", np.asfortranarray(B))
    assert_product(matmul(pool, scipy.sparse.csr_array(A), tmp_path / "B.npy"), A, B)
    assert_product(matmul(pool, A, B[:, 0]), A, B[:, 0])


@pytest.mark.parametrize("workers", [5, 6, 12, 13, 30, 64])
@pytest.mark.parametrize("code", ["khatri-rao", "polynomial"])
def test_both_sides_are_cut_and_the_gain_is_as_checked(workers, code):
    lost = max(1, workers // 8)
    chosen = two_sided.build(code, two_sided.Problem((500, 500, 500), workers, lost, 1500, 1.0))
    assert min(chosen.cuts[::2]) > 1
    for seed in range(30):
        known = np.random.default_rng(seed).permutation(workers)[lost:].tolist()
        assert chosen.readout.weights(known).gain <= 1500


def test_auto_sends_no_copies_of_a_tall_operand():
    chosen = two_sided.build("auto", two_sided.Problem((10**6, 100, 100), 12, 1, 1500, 0.1))
    assert chosen.cuts == (11, 1, 1)


@pytest.mark.parametrize(
    ("outer", "inner", "code"), [(4, 20_000, "matdot"), (200, 20, "khatri-rao")]
)
def test_auto_goes_by_the_shapes(pool, outer, inner, code):
    before = uses(pool, code)
    matmul(pool, normal((outer, inner)), normal((inner, outer)))
    assert uses(pool, code) == before + 1


@pytest.mark.parametrize(
    ("A", "B", "options", "message"),
    [
        (np.ones((2, 3)), np.ones((2, 3)), {}, "cannot multiply"),
        (np.ones((2, 2)), np.array([[1, np.nan]] * 2), {}, "B holds NaN.*column 1"),
        (np.ones((2, 2)), np.ones((2, 2, 2)), {}, "B must have 2 dimensions"),
        (np.ones((2, 2)), np.ones((2, 2)), {"code": "mds"}, "unknown code"),
        (np.ones((2, 2)), np.ones((2, 2)), {"stragglers": 7}, "less than the 7"),
    ],
)
def test_refusals(pool, A, B, options, message):
    with pytest.raises(ValueError, match=message):
        matmul(pool, A, B, **options)


@pytest.mark.parametrize(
    ("columns", "option", "code"),
    [(300, "", "khatri-rao"), (3, "", "mds"), (3, "--code matdot", "matdot")],
)
def test_the_command_chooses(tmp_path, monkeypatch, columns, option, code):
    monkeypatch.chdir(tmp_path)
    A, B = normal((301, 40)), normal((40, columns))
    np.save("A.npy", A)
    np.save("B.npy", B)
    assert (
        f"Code {code} " in in_process(f"multiply A.npy B.npy -o C.npy --workers 2 {option}").output
    )
    assert_product(np.load("C.npy"), A, B)


@pytest.mark.parametrize("stragglers", [0, 1, 2, 6])
@pytest.mark.parametrize(("shape", "dtype"), [((23, 31), "d"), ((2, 3), "F"), ((40, 9), "f")])
def test_short_dot(pool, stragglers, shape, dtype):
    A = normal(shape, dtype) * np.logspace(-6, 6, shape[0], dtype="f")[:, None]
    X, z = normal((shape[1], 3), "f"), normal(shape[0], "D")
    with CodedMatrix(pool, A, stragglers=stragglers, code="short-dot", adjoint=True) as coded:
        for lost in itertools.combinations(range(7), stragglers):
            with silent(pool, lost):
                assert_product(coded @ X, A, X)
                assert_product(coded.T @ z, A.T, z)


def test_short_dot_sends_part_of_the_vector_and_skips_the_frozen(pool):
    A, x = normal((9, 70_001)), normal(70_001)
    with CodedMatrix(pool, A, code="short-dot") as coded, frozen(worker_pids(pool)[3:4]):
        sent = bytes_sent(pool, lambda: assert_product(coded @ x, A, x))
    assert sent < 0.6 * 7 * x.nbytes


@pytest.mark.parametrize(("workers", "lost"), [(2, 1), (12, 3), (64, 8)])
def test_short_dot_at_other_sizes(workers, lost):
    code = short_dot.build(workers, lost, 3000)
    assert code.readout.weights(range(lost, workers)).gain <= 3000
