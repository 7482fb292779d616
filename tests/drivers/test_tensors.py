"""PyTorch's tensors, and arrays that offer only DLPack, go wherever NumPy's arrays do."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from scipy.linalg import hadamard
from support import normal

import codedla
from codedla import CodedMatrix, _checks, fwht, ifwht
from codedla.codes import ReedSolomon
from codedla.drivers.operands.operand import Operand


class Bare:
    """An array that NumPy's asarray cannot read."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


class OnGpu:
    """Stands in for CuPy's array, which refuses to be copied to the host unasked."""

    def __dlpack__(self, **options):
        raise BufferError("unsupported device")

    def __dlpack_device__(self):
        return 2, 1

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion is not allowed")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture(params=["bare", "tensor"])
def wrap(request):
    return Bare if request.param == "bare" else request.getfixturevalue("torch").from_numpy


def test_nothing_is_copied(wrap):
    A = normal((512, 512))
    for view in (A, A.T, A[::2, 1:]):
        assert np.shares_memory(Operand.of(wrap(view)).values, A)
    expected = fwht(A)
    tracemalloc.start()
    fwht(wrap(A), out=A)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < A.nbytes / 10
    np.testing.assert_array_equal(A, expected)


def test_they_give_the_arrays_that_numpy_would(pool, wrap):
    A, X = normal((8, 8)), normal((8, 2), seed=1)
    x, code = X[:, 0], ReedSolomon(10, 8)
    blocks = code.encode(wrap(A))
    with CodedMatrix(pool, wrap(A), adjoint=True) as coded:
        pairs = [
            (coded @ wrap(x), A @ x),
            (coded @ wrap(X), A @ X),
            (wrap(x) @ coded, x @ A),
            (coded.matvec(wrap(x)), A @ x),
            (coded.rmatmat(wrap(X)), A.T @ X),
            (codedla.matmul(pool, wrap(A), wrap(X)), A @ X),
            (code.decode({index: wrap(blocks[index]) for index in range(2, 10)}), A),
            (fwht([wrap(row) for row in A]), A @ hadamard(8)),
            (ifwht(wrap(A)), A @ hadamard(8) / 8),
        ]
    for found, expected in pairs:
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_an_array_on_a_gpu_is_refused_by_name(pool):
    with CodedMatrix(pool, np.eye(4), adjoint=True) as coded:
        for name, call in [
            ("x", fwht),
            ("x", lambda x: fwht([x, x])),
            ("data", ReedSolomon(6, 4).encode),
            ("A", lambda A: CodedMatrix(pool, A)),
            ("B", lambda B: codedla.matmul(pool, np.eye(4), B)),
            ("the vector", coded.__matmul__),
            ("the vector", coded.rmatvec),
        ]:
            with pytest.raises(TypeError, match=f"^{name} is on CUDA device 1.*cupy.asnumpy"):
                call(OnGpu())
        np.testing.assert_allclose(coded @ np.ones(4), 1)


def test_what_dlpack_cannot_hold_is_copied_if_its_library_will():
    class Fetched(OnGpu):
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    assert fwht(Fetched()).tolist() == [2, 0]
    assert _checks.array("x", pa.array(["a", None])).tolist() == ["a", None]
    with pytest.raises(TypeError, match="x cannot be read as a NumPy array"):
        fwht(Bare(np.array(["a", "b"])))


def test_tensors_that_numpy_cannot_view(torch):
    x = torch.tensor([1 + 2j, 3 - 1j])
    assert fwht(x.conj()).tolist() == [4 - 1j, -2 - 3j]
    assert fwht(x.conj().imag).tolist() == [-1, -3]
    assert fwht(torch.tensor([2.0**100, 2.0**99], dtype=torch.bfloat16))[1] == 2.0**99
    with pytest.raises(TypeError, match=r"x is on the device meta.*\.cpu\(\)"):
        fwht(torch.ones(2, device="meta", requires_grad=True))
    with pytest.raises(TypeError, match=r"out must be a NumPy array.*\.numpy\(\)"):
        fwht(x, out=x)


def test_a_gradient_is_never_dropped_unasked(torch):
    x, code = torch.ones(2, requires_grad=True), ReedSolomon(3, 2)
    with pytest.raises(TypeError, match=r"data requires a gradient.*detach"):
        code.encode(x)
    with pytest.raises(TypeError, match="x requires a gradient"):
        fwht([x, x])
    with pytest.raises(ValueError, match="out cannot be given"):
        fwht(x, out=np.ones(2, np.float32))
    with torch.no_grad():
        np.testing.assert_array_equal(code.encode(x), code.encode(x.detach()))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize(("transform", "norm"), [(fwht, None), (fwht, "ortho"), (ifwht, None)])
def test_derivatives_of_the_transform(torch, transform, norm, dtype):
    values = normal((4, 2), dtype)
    x = torch.tensor(values, requires_grad=True)

    def along_columns(x):
        return transform(x, 0, norm=norm)

    np.testing.assert_array_equal(along_columns(x).detach(), along_columns(values))
    assert torch.autograd.gradcheck(along_columns, x)
    assert torch.autograd.gradgradcheck(along_columns, x)


# PyTorch loads its rules for forward mode through a function that it has deprecated.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("axis", [0, -1])
def test_jacobians_and_hessians(torch, axis):
    x = torch.arange(4.0)
    np.testing.assert_array_equal(torch.func.jacrev(lambda x: fwht(x, axis))(x), hadamard(4))
    hessian = torch.func.hessian(lambda x: fwht(x, axis).square().sum())(x)
    np.testing.assert_array_equal(hessian, 8 * np.eye(4))


def test_half_precision_is_transformed_in_single(torch):
    x = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    y = fwht(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.float32, torch.bfloat16)
    assert x.grad.tolist() == [4, 0, 0, 0]
