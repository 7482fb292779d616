"""Set-up waits for no straggler, and a late worker joins with the data as it was."""

import os

import numpy as np
import pytest
import scipy.sparse
from support import assert_product, column, frozen, normal, until, worker_pids

import codedla
from codedla import CodedMap, CodedMatrix, CodedSum
from codedla.codes.layout import Demand
from codedla.pools import runtime


@pytest.fixture(scope="module")
def five():
    with codedla.LocalPool(5, timeout=20) as pool:
        yield pool


def join(pool, call):
    until(lambda: (call(), not column(pool, "joining").any())[1])


@pytest.mark.parametrize("kind", ["mds", "rs", "short-dot", "exact", "sparse"])
@pytest.mark.parametrize("in_flight", [False, True])
def test_a_matrix_is_set_up_without_two_workers(five, kind, in_flight):
    A, x, pids = np.rint(9 * normal((700, 400))), np.arange(400.0), worker_pids(five)
    if kind == "exact":
        A, x = A.astype(int), x.astype(int)
    source = scipy.sparse.csr_array(A) if kind == "sparse" else A.copy()
    code, freezes = "auto" if kind == "sparse" else kind, []

    def freeze(done=None):
        if not freezes:
            freezes.append(frozen(pids[:2]))
            freezes[0].__enter__()

    try:
        if not in_flight:
            freeze()
        matrix = CodedMatrix(five, source, stragglers=2, code=code, progress=freeze)
        (source.data if kind == "sparse" else source)[...] = 7
        assert_product(matrix @ x * 1.0, A, x)
        if not in_flight:
            assert column(five, "joining")[:2].all()
            assert "still setting up" in str(five.report())
    finally:
        freezes[0].__exit__(None, None, None)
    join(five, lambda: matrix @ x)
    with frozen(pids[2:4]):
        assert_product(matrix @ x * 1.0, A, x)
    assert not column(five, "wrong_rounds").any()


def test_an_update_that_was_on_its_way_is_sent_again(five):
    def block(rows):
        return lambda before: rows

    rows, pids, crew = np.ones(10**6), worker_pids(five), runtime.of(five).crew()
    with frozen(pids[:1]):
        assert not crew.store([{0: block(rows)}], demand=Demand((0,) * 5, 1))
        rows[:] = 0

    def check(before):
        assert before.all()

    crew.store([{0: check}])


def test_a_sum_and_a_map_are_set_up_without_a_worker(five):
    parts, pids = list(normal((10, 10**4))), worker_pids(five)
    total = sum(parts)
    with frozen(pids[1:2]):
        f, m = CodedSum(five, np.multiply, parts), CodedMap(five, np.square)
        for part in parts:
            part[:] = 0
        np.testing.assert_allclose(f(1.0), total, atol=1e-12)
        assert m([1, 2, 3]).tolist() == [1, 4, 9]
    join(five, lambda: f(1.0))
    with frozen(pids[2:3]):
        np.testing.assert_allclose(f(1.0), total, atol=1e-12)
        assert m([1, 2, 3]).tolist() == [1, 4, 9]


def test_a_fit_does_without_a_worker(five):
    X = normal((200, 3))
    y = X @ [1, 2, 3] + normal(200, seed=1) > 0
    calm = codedla.models.LogisticRegression(pool=five).fit(X, y).coef_
    with frozen(worker_pids(five)[:1]):
        late = codedla.models.LogisticRegression(pool=five).fit(X, y).coef_
    np.testing.assert_allclose(late, calm, rtol=1e-6)


@pytest.mark.parametrize("then", ["changed", "removed", "elsewhere"])
def test_a_late_load_never_changes_the_sum(five, tmp_path, monkeypatch, caplog, then):
    monkeypatch.chdir(tmp_path)
    names, pids = [f"{i}.npy" for i in range(10)], worker_pids(five)
    for number, name in enumerate(names):
        np.save(name, [number])
    with frozen(pids[:1]):
        f = CodedSum(five, np.multiply, names, load=np.load)
        for name in names:
            if then == "changed":
                np.save(name, [100])
            elif then == "removed":
                os.remove(name)
        monkeypatch.chdir(tmp_path.parent)

    def check():
        assert f(1) == 45

    join(five, check)
    check()
    assert ("worker 0 (rank 1" in caplog.text) == (then != "elsewhere")
