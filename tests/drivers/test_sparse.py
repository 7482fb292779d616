"""What the workers of a sparse matrix are sent."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import bytes_sent, normal, silent

from codedla import CodedMatrix
from codedla.drivers.matrix.sparse.columns import Columns
from codedla.drivers.matrix.sparse.piece import Piece

ROWS = 60_000


def banded(rows=ROWS):
    return scipy.sparse.diags_array(
        [-1.0, -2.0, 4.0, -3.0], offsets=[-200, -1, 0, 200], shape=(rows, rows), format="csr"
    )


def scattered(rows=ROWS):
    columns = np.random.default_rng(0).permutation(rows)
    return scipy.sparse.csr_array((normal(rows), (np.arange(rows), columns)))


@pytest.mark.parametrize("make", [banded, scattered])
@pytest.mark.parametrize("stragglers", [0, 1, 2])
def test_a_worker_gets_only_the_entries_that_it_uses(pool, make, stragglers):
    A, x, X = make(), normal(ROWS), normal((ROWS, 2), "F")
    with CodedMatrix(pool, A, stragglers=stragglers) as coded:
        assert bytes_sent(pool, lambda: coded @ x) <= 1.2 * (stragglers + 1) * x.nbytes
        with silent(pool, [1, 5][:stragglers]):
            assert (coded @ x == A @ x).all()
            np.testing.assert_allclose(coded @ X, A @ X, atol=1e-12)


@given(st.lists(st.tuples(st.integers(0, 19_000), st.sampled_from([0, 1, 2, 900])), max_size=30))
def test_sets_of_columns(runs):
    groups = [np.arange(start, start + length) for start, length in runs]
    wanted = np.unique(np.concatenate([np.arange(0), *groups]))
    some = Columns.union([Columns.among([each], 50_000) for each in groups[::2]], 50_000)
    for each in groups[1::2]:
        some = some.widened(each)
    for columns in (some, Columns.among(groups, 50_000)):
        assert np.array_equal(np.sort(np.concatenate(columns.pick(np.arange(50_000)))), wanted)


def test_plain_work_follows_the_shares(pool, monkeypatch):
    shares = (0.25, 1.75, 1, 1, 0.5, 1.5, 1)
    plan = CodedMatrix._plan
    monkeypatch.setattr(
        CodedMatrix, "_plan", lambda *given: dataclasses.replace(plan(*given), shares=shares)
    )
    A, x = banded(), normal(ROWS)
    with CodedMatrix(pool, A, pieces=4) as coded, silent(pool, [1]):
        assert (coded @ x == A @ x).all()
        product = coded._products[0]
    own = [held[:2] for held in product._held]
    assert product.follows_shares
    entries = np.diff(A.indptr[product._edges])
    np.testing.assert_allclose(entries[own].sum(1) * 7 / A.nnz, shares, rtol=0.01)
    np.testing.assert_allclose(product._costs[own].sum(1), shares)


def test_new_rows_bring_their_own_columns(pool):
    A, x, new = banded().tolil(), normal(ROWS), scattered()[:30]
    with CodedMatrix(pool, A, check="always") as coded:
        edit = bytes_sent(pool, lambda: coded.update_rows(slice(0, 40_000, 2000), new[:20]))
        assert edit < x.nbytes / 10
        coded.append_rows(new[20:])
        A[0:40_000:2000] = new[:20]
        A = scipy.sparse.vstack([A, new[20:]], format="csr")
        assert bytes_sent(pool, lambda: coded @ x) <= 2.4 * x.nbytes
        with silent(pool, [0]):
            assert (coded @ x == A @ x).all()
        assert (coded.diagonal() == A.diagonal()).all()


def test_an_edit_that_arrives_twice_counts_once():
    A = banded(300)
    piece = Piece(10, [A[:100], A[100:200]])
    for _ in range(2):
        piece.write(np.array([20, 150]), A[[299, 0]])
    for _ in range(2):
        piece.write(np.array([210, 211]), A[[7, 8]])
    order = np.r_[:10, 299, 11:140, 0, 141:200, 7, 8]
    assert (piece.read(np.arange(10, 999)) != A[order]).nnz == 0
