"""What a coded matrix can be made from, and the kind of product that each source gets."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from codedla import _checks
from codedla.codes.layout import Demand
from codedla.drivers.answers import any_says_yes
from codedla.drivers.matrix.dense.product import DenseProduct
from codedla.drivers.matrix.exact_product import ExactProduct
from codedla.drivers.matrix.parallel.product import ParallelProduct, all_see
from codedla.drivers.matrix.parts import inventory
from codedla.drivers.matrix.parts.coded_product import CodedPartsProduct
from codedla.drivers.matrix.parts.dealing import Stack
from codedla.drivers.matrix.parts.product import PartsProduct
from codedla.drivers.matrix.parts.source import Parts
from codedla.drivers.matrix.parts.summary import KINDS, Catalogue
from codedla.drivers.matrix.row_function import FirstRow, RowFunction
from codedla.drivers.matrix.short_dot_product import ShortDotProduct
from codedla.drivers.matrix.sparse.product import SparseProduct
from codedla.drivers.matrix.stored import Stored
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Crew, Runtime
from codedla.pools.wire.payloads import Carry

Source: TypeAlias = Operand | RowFunction | Parts

_KINDS: dict[str, Callable[..., Stored]] = {"exact": ExactProduct, "short-dot": ShortDotProduct}
_COPIES = ("repetition", "uncoded")
_SAMPLE_SIDE = 16


class Wish(NamedTuple):
    """What the user asks of a set-up."""

    code: str
    automatic: bool  # the user left the code open, and ``code`` is for a dense matrix
    demand: Demand
    adjoint: bool

    def copies(self, sparse: bool) -> bool:
        return self.code in _COPIES or (self.automatic and sparse)

    @property
    def code_of_copies(self) -> str:
        return "repetition" if self.automatic else self.code


class Choice(NamedTuple):
    kind: Callable[..., Stored]
    code: str
    reads: Any  # what it takes the matrix from
    kept: Source  # for setting up again
    crew: Crew | None = None  # that it must use
    transposes: bool = False  # its `transposed` gives the adjoint's product, with no set-up


def of(A: Any, shape: Any, dtype: DTypeLike | None, carry: Carry) -> Source:
    if not callable(A) or isinstance(A, LinearOperator):
        if shape is not None or dtype is not None:
            raise ValueError("shape and dtype are only for a matrix that is given as a function")
        return A if isinstance(A, Parts) else Operand.of(A)
    if np.shape(shape) != (2,):
        raise ValueError(f"a matrix that is given as a function needs shape=(m, n), not {shape!r}")
    rows, columns = (_checks.integer("a length in shape", length, 0) for length in shape)
    _checks.floating("A", checked := np.dtype(dtype))
    return RowFunction(carry(A), (rows, columns), checked)


def comparable(source: Source) -> Any:
    """Return what the ranks of a team compare, to find out if they have passed the same source."""
    if isinstance(source, Parts):
        return [part.name for part in source.parts]
    if isinstance(source, RowFunction):
        return None
    if source.file:  # which no rank reads whole
        down, across = (1 + length // _SAMPLE_SIDE for length in source.shape)
        return [source.values[::down, ::across]]
    return source.values


def route(source: Source, wish: Wish, runtime: Runtime, new_crew: Callable[[], Crew]) -> Choice:
    if isinstance(source, Parts):
        return _route_parts(source, wish, runtime, new_crew)
    if isinstance(source, RowFunction):
        return _route_function(source, wish, runtime, new_crew)
    if source.sparse and wish.copies(True):
        return Choice(SparseProduct, wish.code_of_copies, source, source)
    kind = _KINDS.get(wish.code, DenseProduct)
    file = source.file if kind is DenseProduct and runtime.route == "direct" else None
    if file and all_see(runtime.crew(), file, wish.demand):
        return Choice(ParallelProduct, wish.code, file, source)
    return Choice(kind, wish.code, source, source)


def _route_function(
    source: RowFunction, wish: Wish, runtime: Runtime, new_crew: Callable[[], Crew]
) -> Choice:
    if wish.code in _KINDS or runtime.route is None or not min(source.shape):
        return route(source.whole(), wish, runtime, new_crew)
    checked_adjoint = wish.adjoint and wish.demand.errors  # which copies of rows cannot give
    if wish.copies(True) and not checked_adjoint and _gives_sparse(source, wish, runtime.crew()):
        parts = source.as_parts(wish.demand.workers, runtime.carry)
        return _route_parts(parts, wish, runtime, new_crew)
    return Choice(ParallelProduct, wish.code, source, source)


def _gives_sparse(source: RowFunction, wish: Wish, crew: Crew) -> bool:
    """After a no, nobody is left at work on the question, and so absent from the next roll call."""
    return any_says_yes(crew, FirstRow(source), crew.present(wish.demand))


def _route_parts(
    source: Parts, wish: Wish, runtime: Runtime, new_crew: Callable[[], Crew]
) -> Choice:
    if wish.code in _KINDS:
        raise ValueError(f"code={wish.code!r} needs the whole matrix, and cannot take parts")
    mail = runtime.route is not None
    if not (mail or wish.copies(True)):
        raise ValueError(
            f"code={wish.code!r} on parts needs workers that can send each other messages, and "
            "these cannot; use code='repetition'"
        )
    copied = [kind for kind in KINDS if wish.copies(kind != "dense" or not mail)]
    found = inventory.take(crew := new_crew(), source, wish.demand, copied)
    A = found.catalogue
    _check_operators(A, wish)
    if not min(A.shape):
        make = scipy.sparse.csr_array if A.kind == "sparse" else np.empty
        empty = Operand(make(A.shape, dtype=A.dtype))
        return route(empty, wish, runtime, new_crew)._replace(kept=A.source)
    if A.kind not in copied:
        inventory.dismiss(crew, found)
        stack = Stack(source.load, A.shape, A.dtype)
        return Choice(partial(CodedPartsProduct, found), wish.code, stack, A.source)
    if wish.adjoint and wish.demand.errors:
        raise ValueError("parts that are held as copies cannot have both adjoint=True and errors")
    transposes = wish.adjoint or (A.kind == "operator" and not A.first_without_adjoint())
    return Choice(partial(PartsProduct, found), wish.code_of_copies, A, A.source, crew, transposes)


def _check_operators(A: Catalogue, wish: Wish) -> None:
    if (name := A.first("operator")) is None:
        return
    if wish.demand.errors:
        raise ValueError(f"{name} is an operator, and errors= needs the norms of a matrix's rows")
    if not wish.copies(True):
        raise ValueError(
            f"{name} is an operator, which code={wish.code!r} cannot combine with other rows; "
            "use code='repetition'"
        )
    if wish.adjoint and (name := A.first_without_adjoint()):
        raise ValueError(f"adjoint=True, but the operator of {name} has no rmatvec")
