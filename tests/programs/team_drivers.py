"""team_drivers.py FOLDER: what drivers do on a pool, on a team of 5 with some rank frozen."""

import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import assert_product, corrupt, normal
from teamwork import RANK, SIZE, WORLD, assert_same_bits, frozen, mine, say

import codedla
from codedla.pools.peers.lending import Lending

warnings.simplefilter("error")
FOLDER = Path(sys.argv[1])
A, x, y = normal((60, 9)), normal(9, seed=1), normal(60, seed=2)
SPARSE = scipy.sparse.csr_array(A * (np.abs(A) > 1))


def every_code(team):
    for number, code in enumerate(["mds", "rs", "polar", "lt", "repetition", "short-dot"]):
        with frozen(number % SIZE):  # in the set-up too
            coded = codedla.CodedMatrix(team, A.astype("fd"[number % 2]), code=code, adjoint=True)
            product, back = coded @ x, coded.T @ y
        assert_product(product, A.astype(coded.dtype), x)
        assert_product(back, A.T.astype(coded.dtype), y)
        assert_same_bits(product, back)
    integers = (100 * A).astype(int)
    coded = codedla.CodedMatrix(team, integers, code="exact", stragglers=2)
    with frozen(1, 2):
        exact = coded @ np.arange(9)
    assert np.array_equal(exact, integers @ np.arange(9))


def every_source(team):
    if RANK == 0:
        np.save(FOLDER / "A.npy", A)
    WORLD.Barrier()
    uneven = np.split(A, [0, 1, 40, 40])[RANK]
    lock = threading.Lock()  # which cannot be pickled
    sources = [
        (A, codedla.CodedMatrix.from_local(team, uneven, adjoint=True)),
        (A, codedla.CodedMatrix.from_local(team, uneven.tolist(), adjoint=True)),
        (SPARSE, codedla.CodedMatrix.from_local(team, mine(SPARSE).tocoo(), adjoint=True)),
        (A, codedla.CodedMatrix.from_local(team, aslinearoperator(mine(A)))),
        (A, codedla.CodedMatrix(team, FOLDER / "A.npy", adjoint=True)),
        (A, codedla.CodedMatrix(team, lambda i, j: lock and A[i:j], shape=A.shape, adjoint=True)),
        (A, codedla.CodedMatrix.from_parts(team, [0, 30], lambda i: A[i : i + 30], adjoint=True)),
    ]
    for number, (plain, coded) in enumerate(sources):
        with frozen(number % SIZE):
            product, back = coded @ x, coded.T @ y
        assert_product(product, plain, x)
        assert_product(back, plain.T, y)
        assert_same_bits(product, back)


def edits(team):
    for plain in (A, SPARSE):
        coded = codedla.CodedMatrix.from_local(team, mine(plain))
        changed = np.vstack([A if plain is A else SPARSE.toarray(), 2 * x])
        changed[3] = x
        with frozen(0):
            coded.update_rows(3, x)
            coded.append_rows(2 * x)
            product, diagonal = coded @ x, coded.diagonal()
        assert_product(product, changed, x)
        assert np.allclose(diagonal, changed.diagonal())
        guess, error = coded.estimate(x, deadline=60)
        assert error == 0
        assert_product(guess, changed, x)


def corruption(team):
    coded = codedla.CodedMatrix(team, A, check="always", stragglers=2)
    corrupt(coded, [3], lambda result: np.add(result, 1, out=result))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        while not caught:  # a round may have done without it
            assert_product(coded @ x, A, x)
    assert "rank 3" in str(caught[0].message)
    assert team.report().to_dict()["workers"][3]["wrong_rounds"] == 1
    assert_product(coded @ x, A, x)


def sums(team):
    big = normal(20_000)
    cases = [
        lambda x, part: x * part,
        lambda x, part: (big * part, part, np.float32(part) * np.ones((3, 2), "f")),
        lambda x, part: big.astype("f" if part < 2 else "d") * part,  # so pieces differ in form
        lambda x, part: np.full(20_000, part, np.float16),
        lambda x, part: 2**70 * part,
    ]
    for number, func in enumerate(cases):
        f = codedla.CodedSum.from_local(team, func, range(sum(range(RANK)), sum(range(RANK + 1))))
        calm = f(x)
        with frozen(number % SIZE):
            found = f(x)
        terms = [func(x, part) for part in range(10)]
        if not isinstance(found, tuple):
            calm, found, terms = (calm,), (found,), [(term,) for term in terms]
        for total, again, *each in zip(calm, found, *terms, strict=True):
            assert np.array_equal(total, again)  # whoever answered
            assert np.allclose(np.array(total, float), np.array(sum(each), float), atol=1e-5)
        assert_same_bits(*found)
    for code in ["fractional", "cyclic", "approximate"]:
        f = codedla.CodedSum(
            team, cases[0], range(30), code=code, stragglers=int(code != "fractional")
        )
        assert_same_bits(found := f(x), f.error)
        assert f.error or np.allclose(found, 435 * x)
    f = codedla.CodedSum(team, lambda x, part: np.full(20_000, 1e308), range(SIZE))
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert np.isinf(f(0)).all()


def results_are_the_callers_own(team):
    """A late rank gets the answer after the others have changed their results and buffers."""
    buffer = np.empty(20_000)
    f = codedla.CodedSum(team, lambda x, part: np.multiply(x, part, out=buffer), range(SIZE))
    tall = codedla.CodedMatrix(team, np.ones((20_000, 1)))
    with frozen(2):
        for value in range(3):
            total, product = f(np.full(20_000, value)), tall @ [value]
            assert (total == 10 * value).all()
            assert np.allclose(product, value)
            total[:] = product[:] = buffer[:] = -1


def refusals(team):
    for call in [
        lambda: codedla.CodedMap(team, abs),
        lambda: codedla.Executor(team),
        lambda: codedla.map_reduce(team, enumerate, max, ["ab"]),
        lambda: codedla.matmul(team, A, A.T),
        lambda: codedla.CodedSum(team, max, [1], fanout=2),
        lambda: codedla.CodedMatrix(team, [[1]], code="exact", privacy=1),
    ]:
        with pytest.raises(TypeError, match="needs a pool"):
            call()
    with pytest.raises(ValueError, match="needs 7 ranks or more"):
        codedla.CodedMatrix(team, A, stragglers=3)
    with pytest.raises(TypeError, match="Keep a number in an array"):
        team.steps(3, state=[1.0])


def errors(team):
    def func(x, part):
        if isinstance(x, str) and RANK == 2:
            raise KeyError("only here")
        return 1

    f = codedla.CodedSum(team, func, range(SIZE), stragglers=0)  # so that no rank is passed over
    g = codedla.CodedSum(team, func, range(SIZE), stragglers=0)
    coded = codedla.CodedMatrix(team, A, stragglers=0)
    with pytest.raises(codedla.WorkerError, match=r"rank 2 .* raised KeyError") as caught:
        f("bad")
    assert caught.value.rank == 2
    assert "in func" in str(caught.value.__cause__)
    odd = RANK == 3
    np.save(file := FOLDER / f"{RANK}.npy", A + odd)
    with pytest.raises(ValueError, match="NaN"):  # which leaves no mark on the next call
        coded @ np.r_[np.nan, x[1:] + odd]
    assert_product(coded @ x, A, x)
    new_sum = partial(codedla.CodedSum, team, func, stragglers=0)
    for call, cause in [
        (lambda: f(np.ones(2) + odd), "different values"),
        (lambda: f({"step": int(odd)}), "different values"),
        (lambda: f({"ab"[odd]: 1}), "different values"),
        (lambda: f([np.ones((2, 3) if odd else (3, 2))]), "different values"),
        (lambda: f(np.ones(2 + odd)), r"shape \(3,\)"),
        (lambda: coded @ (x + odd), "different values"),
        (lambda: coded @ x if odd else f(x), "different calls"),
        (lambda: (g if odd else f)(0), "different objects"),
        (lambda: codedla.CodedMatrix(team, A + odd, stragglers=0), "different values"),
        (lambda: codedla.CodedMatrix(team, file, stragglers=0), "different values"),
        (lambda: new_sum([Path(str(odd))]), "different values"),
        (lambda: new_sum([slice(odd, 9)]), "different values"),
        (lambda: new_sum([None] * (9 + odd)), "different values"),
        (lambda: new_sum([1]) if odd else f(0), "different calls"),
    ]:
        with pytest.raises(ValueError, match=rf"ranks .*3.*{cause}"):
            call()
        assert f(0) == SIZE
    assert new_sum(range(SIZE))(0) == SIZE
    with pytest.raises(codedla.WorkerError, match="cannot itself use"):
        codedla.CodedSum(team, lambda x, part: f(0), range(SIZE))(0)
    with pytest.raises(codedla.WorkerError, match="ZeroDivisionError"):
        codedla.CodedSum(team, func, range(SIZE), load=lambda part: 1 / part, stragglers=0)
    assert f(0) == SIZE


def a_refused_set_up_leaves_no_error(team):
    """Those who stand in for rank 0 fetch its rows only after it has moved on."""
    fetch = Lending.fetch

    def slowly(self, loan, ticket):
        time.sleep(0.3 * (ticket[0] != RANK) + 0.1 * (ticket == (RANK, 0) == (0, 0)))
        return fetch(self, loan, ticket)

    with patch.object(Lending, "fetch", slowly), pytest.raises(ValueError, match="rank 2's rows"):
        codedla.CodedMatrix.from_local(team, np.ones((4, 2 + (RANK == 2))))
    assert codedla.CodedSum(team, max, [1], stragglers=0)(0) == 1


def a_late_mismatch_reaches_all():
    with codedla.Team(WORLD) as team:
        f = codedla.CodedSum(team, lambda x, part: x, range(SIZE))
        WORLD.Barrier()
        if RANK == 4:
            WORLD.Barrier()
            with pytest.raises(ValueError, match="different values"):
                f(2)
        else:
            assert f(1) == SIZE
            WORLD.Barrier()
        with pytest.raises(ValueError, match="different values"):
            for_ever(f)


def for_ever(f):
    while True:
        f(1)


def endings():
    def rank_1_raises():
        with codedla.Team(WORLD) as team:
            f = codedla.CodedSum(team, lambda x, part: x, range(SIZE))
            if RANK == 1:
                raise KeyError("mine")
            for_ever(f)

    with pytest.raises(KeyError if RANK == 1 else codedla.WorkerError, match="mine"):
        rank_1_raises()

    with codedla.Team(WORLD) as team:
        f = codedla.CodedSum(team, lambda x, part: x, range(SIZE))
        if RANK == 0:
            team.close()
        with pytest.raises(ValueError, match="closed"):
            for_ever(f)

    with codedla.Team(WORLD, timeout=0.5) as team:
        f = codedla.CodedSum(team, lambda x, part: x, range(SIZE))
        with frozen(0, 3), pytest.raises(codedla.RoundTimeout) as caught:
            for_ever(f)
        assert RANK in (0, 3) or {0, 3} <= set(caught.value.workers), caught.value
        with pytest.raises(ValueError, match="cannot go on after RoundTimeout"):
            f(1)

    with pytest.raises(ValueError, match="history"):
        codedla.Team(WORLD, history=-RANK)


def halves_and_traces():
    half = WORLD.Split(RANK < 3)
    trace = FOLDER / f"{half.size}.csv"
    paces = [0.002, np.inf, 0.002] if half.size == 3 else None
    with codedla.Team(half, emulate=paces, trace=trace) as team:
        f = codedla.CodedSum.from_local(
            team, lambda x, part: part, [RANK], stragglers=half.size // 3
        )
        assert [f(0) for _ in range(5)] == [3 if RANK < 3 else 7] * 5
    report = team.report().to_dict()
    assert report["rounds"] == 5
    if RANK == 0:
        assert report["workers"][1]["late_rounds"] == 5
        assert report["workers"][1]["used_pieces"] == 0
        times = np.loadtxt(trace, delimiter=",", skiprows=1, usecols=3).reshape(5, 3)
        assert np.isinf(times[:, 1]).all()
        assert np.isfinite(times).any()


def everywhere():
    assert codedla.run(lambda pool: pool.workers, comm=WORLD, everywhere=True) == SIZE - 1
    with pytest.raises(ZeroDivisionError):
        codedla.run(lambda pool: 1 / 0, comm=WORLD, everywhere=True)
    with pytest.raises(TypeError, match="cannot be sent"):
        codedla.run(lambda pool: pool, comm=WORLD, everywhere=True)


with codedla.Team() as shared:
    for check in (every_code, every_source, edits, corruption, sums, results_are_the_callers_own):
        check(shared)
    refusals(shared)
    errors(shared)
    a_refused_set_up_leaves_no_error(shared)
for check in (a_late_mismatch_reaches_all, endings, halves_and_traces, everywhere):
    check()
WORLD.Barrier()
if RANK == 0:
    say("done")
