import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard
from support import normal

from codedla import fwht, ifwht

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def whole_numbers(shape, dtype):
    """Small enough that every sum is exact."""
    return (normal(shape, dtype) * 3).round()


def slow(x, axis):
    x, half = np.moveaxis(np.asarray(x), axis, 0), 1
    while half < len(x):
        pairs = x.reshape(len(x) // (2 * half), 2, half, *x.shape[1:])
        x = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], 1).reshape(x.shape)
        half *= 2
    return np.moveaxis(x, 0, axis)


@pytest.mark.parametrize("dtype", DTYPES)
def test_equals_the_hadamard_matrix(isa, dtype):
    for n in 2 ** np.arange(9):
        for inner in (*range(1, 20), 32, 33, 383, 400):
            x = whole_numbers((2, n, inner), dtype)
            y = fwht(x, axis=1)
            assert y.dtype == dtype
            np.testing.assert_array_equal(y, hadamard(n, dtype) @ x)


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_long_and_wide_at_every_alignment(isa, dtype):
    for offset, shape in enumerate([(2**p,) for p in range(9, 19)] + [(32, 4099), (128, 2049)]):
        x = whole_numbers(np.prod(shape) + offset, dtype)[offset:].reshape(shape)
        expected = slow(x, 0)
        assert fwht(x, 0, out=x) is x
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "shape", [(1, 512, 4200), (1, 2**15, 33), (3, 2**17, 1), (2, 16, 40001), (9000, 32, 1)]
)
def test_arrays_that_are_cut_into_blocks(shape):
    x = whole_numbers(np.prod(shape) + 3, np.float32)[3:].reshape(shape)
    expected = slow(x, 1) / shape[1]
    np.testing.assert_array_equal(ifwht(x, 1, workers=3), expected)
    np.testing.assert_array_equal(ifwht(x, 1, out=x), expected)


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


LAYOUTS = {
    "C": np.array,
    "Fortran": lambda x: np.array(x, order="F"),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: np.array(x[::-1])[::-1],
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "permuted": lambda x: np.array(x.swapaxes(0, -1), order="C").swapaxes(0, -1),
}


@given(
    st.lists(st.sampled_from([1, 2, 4, 8, 32]), min_size=1, max_size=3),
    st.sampled_from(DTYPES),
    st.data(),
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_layout(layout, shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    plain = whole_numbers(shape, dtype)
    expected, x = slow(plain, axis), LAYOUTS[layout](plain)
    x.flags.writeable = False
    np.testing.assert_array_equal(fwht(x, axis), expected)
    out = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))](np.zeros_like(plain))
    assert fwht(x, axis, out=out) is out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(x, plain)
    x = LAYOUTS[layout](plain)
    assert fwht(x, axis, out=x) is x
    np.testing.assert_array_equal(x, expected)


def test_overlapping_out():
    memory = whole_numbers(300, float)
    expected = slow(memory[:256], 0)
    np.testing.assert_array_equal(fwht(memory[:256], out=memory[5:261]), expected)


@pytest.mark.parametrize(
    ("norm", "factor"), [("backward", 1), ("ortho", 1 / 4), ("forward", 1 / 16)]
)
def test_norms(norm, factor):
    x = normal((3, 16))
    np.testing.assert_allclose(fwht(x, norm=norm), x @ hadamard(16) * factor)
    np.testing.assert_allclose(ifwht(fwht(x, norm=norm), norm=norm), x)


def test_integers_and_empty_arrays():
    assert fwht(np.array([127, 127], np.int8)).tolist() == [254.0, 0.0]
    assert fwht(np.zeros((0, 4))).shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.zeros(6)}, ValueError, "power of two"),
        ({"x": np.zeros(0)}, ValueError, "power of two"),
        ({"x": 1.0}, ValueError, "axis"),
        ({"axis": 1}, ValueError, "axis"),
        ({"norm": "unit"}, ValueError, "norm"),
        ({"x": ["a", "b"]}, TypeError, "dtype"),
        ({"out": np.zeros(8)}, ValueError, "shape"),
        ({"out": np.zeros(4, np.float32)}, TypeError, "dtype"),
        ({"out": np.broadcast_to(0.0, 4)}, ValueError, "read-only"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        fwht(**{"x": np.zeros(4), **arguments})


def test_releases_the_gil():
    # With no forced switches, this thread runs again before `done` only if the kernel lets it.
    x, done, interval = np.zeros(2**23), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: done.append([fwht(x, out=x) for _ in range(8)]))
    sys.setswitchinterval(100)
    try:
        thread.start()
        assert not done
    finally:
        sys.setswitchinterval(interval)
        thread.join()
