import numpy as np
import pytest
import scipy.sparse
from support import FLOAT_CODES, assert_product, normal, silent

from codedla import CodedMatrix
from codedla.codes import Polar

DEADLINE = 0.4  # the others answer at once, and the silent never


def relative(y, expected):
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("code", FLOAT_CODES)
def test_in_time_is_exact(pool, code):
    A, x = normal((50, 9)), normal((9, 2))
    y, error = CodedMatrix(pool, A, code=code).estimate(x, 60)
    assert_product(y, A, x)
    assert error == 0


@pytest.mark.parametrize("rows", ["random", "alike", "scaled"])
def test_polar_estimates_improve_and_know_their_error(pool, rows):
    A, x = normal((5000, 20)), normal(20)
    A = {"random": A, "alike": 0.01 * A + x, "scaled": A * np.logspace(0, 3, 5000)[:, None]}[rows]
    coded, errors = CodedMatrix(pool, A, code="polar", pieces=8), []
    for count in (6, 4, 3):
        with silent(pool, range(count)):
            y, error = coded.estimate(x, DEADLINE)
        assert error == pytest.approx(relative(y, A @ x), rel=0.25)
        assert y.all()
        errors.append(error)
    assert 1 > errors[0] > errors[1] > errors[2] > 0


@pytest.mark.parametrize(("n", "k"), [(150, 64), (1500, 640)], ids=["projected", "correlated"])
def test_a_polar_code_estimates_at_any_size(n, k):
    code, data, out = Polar(n, k), normal((k, 200)), np.empty((k, 200))
    blocks, known = code.encode(data), code._decoding_order()[: 3 * k // 4].tolist()
    lost = code._estimate(out, {index: blocks[index] for index in known})
    assert relative(out, data) == pytest.approx(np.sqrt(lost.mean()), rel=0.05)
    if n == 150:  # three quarters of the dimensions are known
        assert lost.mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(("form", "code"), [(np.array, "mds"), (scipy.sparse.csr_array, "uncoded")])
def test_other_codes_give_the_entries_that_arrived(pool, form, code):
    A, x = normal((3000, 20), complex), normal(20)
    coded = CodedMatrix(pool, form(A), code=code)
    with silent(pool, range(4)):
        y, error = coded.estimate(x, DEADLINE)
    assert_product(y[y != 0], A[y != 0], x)
    assert error == pytest.approx(relative(y, A @ x), rel=0.1)


@pytest.mark.parametrize("code", ["polar", "mds"])
def test_nothing_in_time(pool, code):
    coded = CodedMatrix(pool, np.eye(9), code=code)
    with silent(pool, range(7)):
        y, error = coded.estimate(np.ones(9), 0)
    assert (y.tolist(), error) == ([0] * 9, 1)
    with pytest.raises(ValueError, match="deadline"):
        coded.estimate(np.ones(9), -1)
