"""`svd`, `eigh` and `qr`, on matrices that this process holds."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from spectral import with_singular_values, with_spectrum
from support import normal

from codedla.linalg import NotConverged, eigh, qr, svd

SPECTRA = {
    "flat": np.linspace(2, 1, 300),
    "falling fast": np.maximum(0.1 ** np.arange(300.0), 1e-30),
    "one huge": [1e7, *np.linspace(2, 1, 299)],
    "repeated": [3] * 4 + [2] * 20 + [1] * 276,
    "rank 3": [3, 2, 1] + [0] * 297,
    "zero": [0] * 300,
    "vast": 1e200 / np.arange(1, 301),
    "minute": 1e-200 / np.arange(1, 301),
}


def assert_orthonormal(Q, tolerance=1e-13):
    assert np.linalg.norm(Q.conj().T @ Q - np.eye(Q.shape[1]), 2) < tolerance


def assert_pairs(images, vectors, values, expected):
    scale = np.abs(expected).max() or 1.0
    allowed = np.maximum(1e-8 * np.abs(expected / scale), 2e-12)
    assert (np.abs(values - expected) / scale <= allowed).all()
    assert (np.linalg.norm((images - vectors * values) / scale, axis=0) <= allowed).all()
    assert_orthonormal(vectors)


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("dtype", [float, complex])
def test_svd(name, dtype):
    values = np.array(SPECTRA[name], float)
    A = with_singular_values(320, values, dtype)
    A = A.T if dtype is complex else A
    U, s, Vh = svd(A, 14)
    assert_pairs(A @ Vh.conj().T, U, s, values[:14])
    assert_pairs(A.conj().T @ U, Vh.conj().T, s, values[:14])


@pytest.mark.parametrize("name", SPECTRA)
def test_eigh(name):
    values = np.array(SPECTRA[name], float)
    A = with_spectrum(values, complex if name == "repeated" else float)
    w, V = eigh(A, 14)
    assert_pairs(A @ V, V, w, values[:14])


def test_largest_means_furthest_to_the_right():
    A = scipy.sparse.diags(np.arange(-197.0, 3))
    np.testing.assert_allclose(eigh(A, 4)[0], [2, 1, 0, -1], atol=1e-9)


@pytest.mark.parametrize("size", [1, 2, 7, 14, 15, 31])
def test_any_k_of_a_small_matrix(size):
    A = normal((size, size), np.float32)
    for k in {1, size}:
        expected = np.linalg.svd(A.astype(float))[1][:k]
        np.testing.assert_allclose(svd(aslinearoperator(A), k)[1], expected)
        expected = np.linalg.eigvalsh((A + A.T).astype(float))[::-1][:k]
        np.testing.assert_allclose(eigh(A + A.T, k)[0], expected)


@pytest.mark.parametrize("call", [svd, eigh])
def test_stopping_short_and_resuming(tmp_path, call):
    A = with_spectrum(SPECTRA["flat"])
    for stop in (2, 14):
        with pytest.raises(NotConverged, match=f"in {stop} iterations.*Raise maxiter") as caught:
            call(A, 3, maxiter=stop, checkpoint=tmp_path / "c")
    whole = call(A, 3)
    partial = pickle.loads(pickle.dumps(caught.value)).solution
    np.testing.assert_allclose(partial[-2], whole[-2], rtol=1e-3)
    with pytest.raises(NotConverged, match="in 14 iterations"):
        call(A, 3, maxiter=1, checkpoint=tmp_path / "c")
    for found, expected in zip(call(A, 3, checkpoint=tmp_path / "c"), whole, strict=True):
        np.testing.assert_allclose(abs(found), abs(expected), atol=1e-10)


def test_an_operator_that_rounds_to_single_precision_stalls():
    A = with_spectrum(1 / np.arange(1, 101)).astype("f")
    rough = scipy.sparse.linalg.LinearOperator(A.shape, lambda x: A @ x.astype("f"), dtype="f")
    with pytest.raises(NotConverged, match=r"stalled.*raise rtol"):
        eigh(rough, 3)
    np.testing.assert_allclose(eigh(rough, 3, rtol=1e-5)[0], [1, 1 / 2, 1 / 3], rtol=1e-5)


@pytest.mark.parametrize("rows", [20, 21, 3000])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("condition", [1, 1e12, 1e20])
def test_qr(rows, dtype, condition):
    plain = with_singular_values(rows, np.geomspace(1, 1 / condition, 20), dtype)
    scaled = plain * np.geomspace(1e-100, 1e100, 20)
    for A in (plain, scaled, plain * (np.arange(20) % 3), plain[:, [0, 1, 0, 2]], 0 * plain):
        Q, R = qr(A)
        assert_orthonormal(Q @ np.eye(len(R)))
        assert (np.linalg.norm(A - Q @ R, axis=0) <= 1e-13 * np.linalg.norm(A, axis=0)).all()
        np.testing.assert_array_equal(R, np.triu(R))
        np.testing.assert_array_equal(R.diagonal(), abs(R.diagonal()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svd(np.ones((3, 5)), 4), r"k must be at most 3 for a matrix of shape \(3, 5\)"),
        (lambda: svd(np.eye(3), 0), "k must be at least 1"),
        (lambda: eigh(np.eye(3), 1.5), "k must be an integer"),
        (lambda: eigh(np.ones((3, 5)), 1), "square"),
        (lambda: eigh(np.tri(3), 1), "symmetric or Hermitian"),
        (lambda: qr(np.ones((3, 5))), "tall matrix"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
