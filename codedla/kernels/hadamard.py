"""The fast Walsh-Hadamard transform."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks, _dlpack
from codedla._checks import Array
from codedla.kernels import _core, threads

_REAL_SIZE = {np.dtype(char): size for char, size in zip("fdFD", (4, 8, 4, 8), strict=True)}
_FORWARD_POWER = {"backward": 0.0, "ortho": 0.5, "forward": 1.0, None: 0.0}
_INVERSE_POWER = {norm: 1 - power for norm, power in _FORWARD_POWER.items()}


def fwht(
    x: ArrayLike,
    axis: int = -1,
    *,
    norm: str | None = "backward",
    out: Array | None = None,
    workers: int | None = None,
) -> Any:
    """Walsh-Hadamard transform along an axis, in Sylvester order: ``hadamard(n) @ x``.

    Parameters
    ----------
    x : array_like, shape (..., n, ...)
        Real or complex, in any memory layout. Integers are taken as float64. A CPU tensor or
        another DLPack array is read where it lies.
    axis : int
        The axis to transform. Its length n must be a power of two.
    norm : {"backward", "ortho", "forward"}
        As in ``numpy.fft``: no scaling, 1/sqrt(n), or 1/n.
    out : ndarray, optional
        Where to put the result, with its shape and dtype. ``out=x`` works in place.
    workers : int, optional
        The most threads to use, 1 by default. As in ``scipy.fft``, -1 is all and -2 all but one:
        of those that BLAS may use, which in `codedla.run` is this rank's share of the cores.
        The result has the same bits for any number.

    Returns
    -------
    ndarray or torch.Tensor, shape (..., n, ...)
        A tensor, which can be differentiated, only if ``x`` is one that requires a gradient.

    Examples
    --------
    >>> fwht([1, 0, 1, 0])
    array([2., 2., 0., 0.])
    """
    return _transform(x, axis, _FORWARD_POWER.get(norm), norm, out, threads.requested(workers))


def ifwht(
    x: ArrayLike,
    axis: int = -1,
    *,
    norm: str | None = "backward",
    out: Array | None = None,
    workers: int | None = None,
) -> Any:
    """The inverse of `fwht` with the same ``norm``. It takes the same arguments.

    Examples
    --------
    >>> ifwht([2, 2, 0, 0])
    array([1., 0., 1., 0.])
    """
    return _transform(x, axis, _INVERSE_POWER.get(norm), norm, out, threads.requested(workers))


def _transform(
    given: Any, axis: int, power: float | None, norm: object, out: Any, workers: int
) -> Any:
    if power is None:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if type(given) is np.ndarray or not (_dlpack.is_tensor(given) and given.requires_grad):
        return _transform_array(given, axis, power, out, workers)
    if out is not None:
        raise ValueError("out cannot be given, since x requires a gradient")
    from codedla.kernels.torch_gradient import Symmetric

    transform = functools.partial(_transform_array, power=power, out=None, workers=workers)
    return Symmetric.apply(given, axis, transform)


def _transform_array(
    given: ArrayLike, axis: int, power: float, out: Array | None, workers: int
) -> Array:
    x = _checks.array("x", given)
    if x.dtype not in _REAL_SIZE:
        x = x.astype(_checks.floating("x", x.dtype))
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    n = x.shape[axis]
    if n & (n - 1) or not n:
        raise ValueError(f"the length along axis {axis} must be a power of two, not {n}")
    if out is None:
        out = np.empty_like(x)
    elif out is not x:
        _check_out(out, x)
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if x.size:
        count = threads.useful(workers, x.nbytes) if workers > 1 else 1
        _butterflies(out, x, axis % x.ndim, count, n**-power if power else 1.0)
    return out


def _check_out(out: object, x: Array) -> None:
    if not isinstance(out, np.ndarray):
        advice = "; pass its .numpy()" if _dlpack.is_tensor(out) else ""
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}{advice}")
    if out.shape != x.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {x.shape}")
    if out.dtype.char != x.dtype.char:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {x.dtype}")


def _butterflies(out: Array, x: Array, axis: int, workers: int, scale: float) -> None:
    flags = out.flags
    if not flags.c_contiguous and flags.f_contiguous:
        _butterflies(out.T, x.T, x.ndim - 1 - axis, workers, scale)
    elif not flags.carray or (out is not x and out.dtype != x.dtype):
        work = np.array(x, order="C")
        _butterflies(work, work, axis, workers, scale)
        out[...] = work
    else:
        if out is not x and (
            not (x.flags.c_contiguous and x.flags.aligned) or np.may_share_memory(out, x)
        ):
            out[...] = x  # NumPy skips this if they are two views of the same entries
            x = out
        _core.hadamard(out, x, axis, _REAL_SIZE[x.dtype], workers, scale)
