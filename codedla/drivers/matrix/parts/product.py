"""Products with parts that are held as copies. Each holder loads them, so no mail is needed."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.matrix.checksum import Checksum, row_weights
from codedla.drivers.matrix.operations import Sketch
from codedla.drivers.matrix.parts.inventory import Inventory
from codedla.drivers.matrix.parts.summary import Catalogue
from codedla.drivers.matrix.parts.worker import Fetch, Form, NewPartsBlock, check_operators
from codedla.drivers.matrix.product import Assignment, Batch
from codedla.drivers.matrix.sparse.columns import Columns
from codedla.drivers.matrix.sparse.piece import Piece
from codedla.drivers.matrix.sparse.product import CopiesProduct
from codedla.drivers.matrix.stored import Progress, Stored
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Coding

# Pieces stay of whole parts, which need no more loading, unless that gives some worker so many
# times its work: if the shares are equal, and if they follow the workers' speeds.
_SLACK, _SLACK_IN_SHARES = 1.15, 1.02


class PartsProduct(CopiesProduct):
    """Its crew must be the inventory's."""

    def __init__(self, inventory: Inventory, assignment: Assignment, A: Catalogue) -> None:
        self._form = Form(A.kind, A.shape[1], A.dtype)
        self._operators = A.first("operator")
        demand = dataclasses.replace(assignment.demand, pieces=inventory.demand.pieces)
        check = False if self._operators else assignment.check  # which goes by the rows' norms
        entry_bytes = {"dense": A.dtype.itemsize, "sparse": A.dtype.itemsize + 4, "operator": 0}
        super().__init__(
            assignment._replace(demand=demand, check=check), A, A.entries * entry_bytes[A.kind]
        )
        self._sparse = A.kind == "sparse"
        self._note_longest(A.longest_row)
        self._cut(A, A.starts[[0, *(run.stop for run in inventory.runs)]])

    def _measure(self, A: Any) -> None:
        self._take_norms(A.logs())

    def _cut(self, A: Catalogue, loaded: Array) -> None:
        rows, work = A.work_marks()
        edges = np.interp(self._marks(work[-1]), work, rows).round().astype(int)

        def costs(edges: Array) -> Array:
            return np.diff(np.interp(edges, rows, work)) * self._costs.sum() / max(1, work[-1])

        def excess(edges: Array) -> float:
            found = costs(edges)
            owns = (held[:own] for held, own in zip(self._held, self._layout.own, strict=True))
            return max(found[own].sum() / self._costs[own].sum() for own in owns if own)

        slack = _SLACK if self._demand.shares is None else _SLACK_IN_SHARES
        if self._operators:  # which cannot be cut
            nearest = np.interp(edges, A.starts, np.arange(len(A.starts))).round().astype(int)
            edges = A.starts[nearest]
            self.follows_shares = False
        if excess(loaded) <= slack * excess(edges):
            edges = loaded
        self._edges = edges.tolist()
        self._costs = costs(edges)

    def _batches(self, A: Any) -> Iterator[Batch]:
        parts = [A.within(self._span(piece)) for piece in range(self._layout.data_pieces)]

        def fetch(worker: int, place: int) -> Fetch:
            piece, *rest = self._held[worker][place:]
            span = self._span(piece)
            cuts = [(A.parts[number], _overlap(A, number, span)) for number in parts[piece]]
            exponents = -self._scaler.exponents[span] if self._scaler.copies_scaled else None
            later = {number for other in rest for number in parts[other]}
            return Fetch(place, span.start, cuts, self._form, exponents, later)

        yield Batch({w: NewPartsBlock(new) for w, new in enumerate(self._new_blocks())}, 0.0)
        yield from self._by_place(fetch)
        if self._operators:
            yield Batch(dict.fromkeys(range(self._demand.workers), check_operators), 1.0)

    def _send(self, A: Any, progress: Progress) -> None:
        super()._send(A, progress)
        pieces = range(self._layout.data_pieces)
        if self._checked:
            exponents = {piece: (self._scaler.exponents[self._span(piece)],) for piece in pieces}
            terms = self._ask(Piece.combination, exponents)
            used = [columns for columns, _ in terms]
            combination = self._added_up(terms)[:, 0]
            del terms  # before the weights take their memory
            weights = row_weights(self._scaler.exponents, self._dtype)
            self._checksum = Checksum(weights, combination, self._dtype)
        else:
            used = self._ask(Piece.used_columns, dict.fromkeys(pieces, ()))
        self._crew.store([self._agree_on(used)], demand=self._demand)

    def _added_up(self, terms: list[tuple[Columns, list[Array]]]) -> Array:
        first = terms[0][1][0]
        total = np.zeros((self.columns, first.shape[1]), first.dtype)
        for columns, values in terms:
            columns.add(values, total)
        return total

    def _require_entries(self, action: str) -> None:
        if self._operators:
            raise TypeError(
                f"cannot {action} a matrix-free matrix: {self._operators} is an operator"
            )

    def read_rows(self, index: Array) -> Any:
        self._require_entries("read the rows of")
        return super().read_rows(index)

    def diagonal(self) -> Array:
        self._require_entries("take the diagonal of")
        return super().diagonal()

    def write_rows(self, index: Array, rows: Operand, logs: Array) -> bool:
        self._require_entries("change the rows of")
        return super().write_rows(index, rows, logs)

    def multiply(self, x: Array) -> Array:
        if self._operators:
            self._runtime.follow_caller()
        return super().multiply(x)

    def sketch(self, sketch: Sketch) -> Array | None:
        return None if self._operators else super().sketch(sketch)

    def gram(self) -> Array | None:
        return None if self._operators else super().gram()

    def normal(self, x: Array) -> Array | None:
        if self._operators:
            self._runtime.follow_caller()
        return super().normal(x)

    def sketch_transposed(self, sketch: Sketch) -> Array | None:
        if self._operators:
            return None
        pieces = dict.fromkeys(range(self._layout.data_pieces), ())
        terms = self._ask(sketch.of_transpose, pieces)
        return sum(terms[1:], terms[0])

    def transposed(self) -> Stored:
        return _Transposed(self)

    def multiply_transposed(self, y: Array) -> Array:
        """Return ``A.T @ y``: the sum of the pieces' own, in their order, whoever answered."""
        _checks.floating("the vector", y.dtype)
        result = np.promote_types(self._dtype, y.dtype)
        if not (self.columns and y.size):
            return np.zeros((self.columns, y.shape[1]), result)
        if self._operators:
            self._runtime.follow_caller()
        # A column may be long, so its sum is made in double precision.
        y = np.array(y, result if self._operators else np.promote_types(result, float), order="C")
        if not np.isfinite(y).all():
            raise ValueError("the vector holds NaN or infinity, which a coded product cannot carry")
        spans = map(self._span, range(self._layout.data_pieces))
        shares = {piece: (y[span],) for piece, span in enumerate(spans) if span.start < span.stop}
        total = self._added_up(self._ask(Piece.transposed_product, shares))
        return total.astype(result, copy=False)


class _Transposed(Stored):
    """A view, which follows the product's edits."""

    def __init__(self, product: PartsProduct) -> None:
        self._product = product

    def store(self, A: Any, progress: Progress) -> Coding:
        raise AssertionError("it has no pieces of its own")

    def multiply(self, x: Array) -> Array:
        return self._product.multiply_transposed(x)

    def sketch(self, sketch: Sketch) -> Array | None:
        return self._product.sketch_transposed(sketch)


def _overlap(A: Catalogue, number: int, span: slice) -> slice:
    """Return the rows of a part that lie in a span of the matrix's."""
    start, stop = A.starts[number : number + 2].tolist()
    return slice(max(span.start, start) - start, min(span.stop, stop) - start)
