"""What a sum makes of values other than fresh arrays of doubles."""

import numpy as np
import pandas as pd
import pytest
from support import silent

import codedla
from codedla import CodedSum

LOUD = ValueError, codedla.WorkerError  # by whether the root or a worker meets the two values
WAYS = [
    {"code": "repetition"},
    {"code": "fractional", "stragglers": 6},
    {"code": "cyclic"},
    {"code": "partial"},
    {"code": "uncoded"},
    {"code": "approximate"},
    {"code": "repetition", "fanout": 2},
    {"code": "cyclic", "fanout": 3},
]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(map(str, way.values())))


def total(pool, parts, **way):
    lost = [] if way.get("code") == "uncoded" else [1]
    with CodedSum(pool, lambda _, part: part, parts, **way) as f, silent(pool, lost):
        return f(None)


@every_way
def test_half_precision_is_not_added_in_half_precision(pool, way):
    found = total(pool, [np.float16(0.1)] * 2400, **way)
    assert (found, found.dtype) == (240, np.float16)


@pytest.mark.parametrize("way", [{"code": "cyclic"}, {"fanout": 2}])
def test_rounding_does_not_grow_with_the_parts(pool, way):
    found = total(pool, [np.float32(0.1)] * 8000, **way)
    assert found.dtype == np.float32
    assert found == pytest.approx(800, rel=2e-6)


def test_a_half_and_a_double_make_a_double(pool):
    found = total(pool, [np.float16(1), 1e-9, np.float16(1)])
    assert (found, found.dtype) == (2 + 1e-9, np.float64)


@every_way
def test_integers_of_any_size_are_exact(pool, way):
    parts = [(2**62 + i, (-3) ** (700 + i), [2**63 + i, -1], (-2) ** 63 * i) for i in range(9)]
    first, second, pair, _ = total(pool, parts, **way)
    assert (first, second) == (9 * 2**62 + 36, sum(part[1] for part in parts))
    assert pair.tolist() == [9 * 2**63 + 36, -9]


def test_large_integers_mix_with_other_numbers(pool):
    fits, real = total(pool, [(2**70, 2**70), (5 - 2**70, 0.5)])
    assert (fits, fits.dtype) == (5, np.int64)
    assert (real, real.dtype) == (2.0**70, np.float64)


@every_way
def test_overflow_on_the_way_is_loud(pool, way):
    with pytest.warns(RuntimeWarning, match="overflow in adding"):
        total(pool, [1e308] * 14 + [-1e308] * 14, **way)


def test_half_precision_does_not_overflow_on_the_way(pool):
    assert total(pool, np.float16([6e4] * 14 + [-6e4] * 14)) == 0


@every_way
def test_labels_must_agree(pool, way):
    series = pd.Series({"a": 1, "b": 10})
    assert total(pool, [series, np.array([1, 10])] * 5, **way).tolist() == [10, 100]
    with pytest.raises(LOUD, match="labels or units"):
        total(pool, [series] * 9 + [series[::-1]], **way)


def test_columns_dimensions_and_units_must_agree(pool):
    class Named:
        def __init__(self, **attributes):
            vars(self).update(attributes)

        def __array__(self, dtype=None, copy=None):
            return np.eye(2)

    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    cube = {"indexes": {}, "data": np.eye(2)}
    for one, other in [
        (frame, frame[["b", "a"]]),
        (Named(unit="m"), Named(unit="km")),
        (Named(dims=("x", "y"), **cube), Named(dims=("y", "x"), **cube)),
    ]:
        np.testing.assert_array_equal(total(pool, [(1, one)] * 2)[1], 2 * np.asarray(one))
        with pytest.raises(LOUD, match="labels or units"):
            total(pool, [(1, one), (1, other)])
    indexed = Named(dims=("x", "y"), indexes={"x": frame.columns}, data=np.eye(2))
    assert total(pool, [Named(dims=("x", "y"), **cube), indexed]).trace() == 4


def test_workers_get_the_roots_globals(pool):
    script = {"mine": 5}
    f = CodedSum(pool, np.multiply, range(4), load=eval("lambda part: mine", script))
    assert f(1) == 20


@pytest.mark.parametrize("parts", [7, 30])
def test_func_may_reuse_its_array_in_a_tree(pool, parts):
    out = np.zeros(10**4)
    f = CodedSum(pool, lambda x, part: np.add(x, part, out=out), range(parts), fanout=2)
    for lost in ([], [0], [3]):
        with silent(pool, lost):
            assert (f(np.zeros(10**4)) == sum(range(parts))).all()


def test_a_source_of_parts_must_not_reuse_its_array(pool):
    out = np.zeros(3)

    def load(part):
        return {"rows": np.add(np.zeros(3), part, out=out)}

    with pytest.raises(codedla.WorkerError, match="load overwrote"):
        CodedSum(pool, np.multiply, range(14), load=load)
    with pytest.raises(ValueError, match="parts overwrote"):
        CodedSum(pool, np.multiply, map(load, range(14)))
    same = CodedSum(pool, np.add, range(14), load=lambda part: out)
    assert same(0).tolist() == [14 * 13] * 3
