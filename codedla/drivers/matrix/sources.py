"""What a coded matrix can be made from, and the kind of product that each source gets."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from codedla import _checks
from codedla.drivers.matrix.dense.product import DenseProduct
from codedla.drivers.matrix.exact_product import ExactProduct
from codedla.drivers.matrix.parallel.product import ParallelProduct, all_see
from codedla.drivers.matrix.parallel.worker import RowFunction
from codedla.drivers.matrix.product import Product
from codedla.drivers.matrix.short_dot_product import ShortDotProduct
from codedla.drivers.matrix.sparse.product import SparseProduct
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Runtime
from codedla.pools.wire import payloads

AnyProduct: TypeAlias = Product | ShortDotProduct
Source: TypeAlias = Operand | RowFunction

_KINDS: dict[str, Callable[..., AnyProduct]] = {"exact": ExactProduct, "short-dot": ShortDotProduct}


class Choice(NamedTuple):
    kind: Callable[..., AnyProduct]
    reads: Any  # what it takes the matrix from
    kept: Source  # for setting up again


def of(A: Any, shape: Any, dtype: DTypeLike | None) -> Source:
    if not callable(A) or isinstance(A, LinearOperator):
        if shape is not None or dtype is not None:
            raise ValueError("shape and dtype are only for a matrix that is given as a function")
        return Operand.of(A)
    if np.shape(shape) != (2,):
        raise ValueError(f"a matrix that is given as a function needs shape=(m, n), not {shape!r}")
    rows, columns = (_checks.integer("a length in shape", length, 0) for length in shape)
    _checks.floating("A", checked := np.dtype(dtype))
    return RowFunction(payloads.snapshot(A), (rows, columns), checked)


def route(source: Source, code: str, runtime: Runtime) -> Choice:
    kind = _KINDS.get(code, DenseProduct)
    if isinstance(source, RowFunction):
        if kind is DenseProduct and runtime.route is not None and min(source.shape):
            return Choice(ParallelProduct, source, source)
        whole = Operand(source.opened()(*map(range, source.shape)))
        return Choice(kind, whole, whole)
    file = source.file if kind is DenseProduct and runtime.route == "direct" else None
    if file and all_see(runtime.crew(), file):
        return Choice(ParallelProduct, file, source)
    copies = source.sparse and code in ("repetition", "uncoded")
    return Choice(SparseProduct if copies else kind, source, source)
