"""Products with a matrix whose workers hold plain copies of its rows."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from codedla._checks import Array
from codedla.drivers.matrix.float_product import FloatProduct
from codedla.drivers.matrix.product import Assignment, Batch
from codedla.drivers.matrix.sparse.columns import Columns
from codedla.drivers.matrix.sparse.holders import AnyHolder
from codedla.drivers.matrix.sparse.piece import Piece, scaled, stacked
from codedla.drivers.matrix.sparse.worker import Expect, Keep, NewCopies, Question, Write
from codedla.drivers.operands.operand import Operand, dense
from codedla.drivers.operands.scaling import rescale
from codedla.pools.work import PerWorker, Update

# Past this length, a plain sum in single precision could break the promise by itself.
_LONGEST_SINGLE_SPARSE_ROW = 1024
# A request for each worker rules out a planned round, and so must save about this much.
_LEAST_SAVED_BYTES = 2**19
# Appended rows all go to the last piece. Past this much of a share, the matrix is cut anew.
_GROWTH = 0.5


class CopiesProduct(FloatProduct):
    """A data piece is a run of rows. A worker gets only the entries of x that its pieces use."""

    follows_shares = True
    _sparse = True

    def __init__(self, assignment: Assignment, A: Any, nbytes: float) -> None:
        self._nbytes = nbytes
        super().__init__(assignment, A, nbytes)
        self._held = [[p // self._codec.n for p in held] for held in self._layout.held]
        self._costs = self._fair_costs()  # by data piece
        self._columns_sent: list[Columns] = []  # by worker
        self._saved_entries = 0

    def _fair_costs(self) -> Array:
        """Return each piece's work, such that the workers' own add up to their shares."""
        layout, shares = self._layout, self._demand.shares
        costs = np.full(layout.data_pieces, layout.piece_cost)
        if self._demand.errors or not all(layout.own):  # pieces have several owners, or some none
            self.follows_shares = False
        elif shares is not None:
            for held, own, share in zip(self._held, layout.own, shares, strict=True):
                costs[held[:own]] = share / own
        return costs

    def _marks(self, work: float) -> Array:
        """Return how much of the work comes before each piece, and then all of it."""
        sums = np.cumsum(np.append(0, self._costs))
        return sums / sums[-1] * work

    def _note_longest(self, entries: int) -> None:
        self._always_double |= entries > _LONGEST_SINGLE_SPARSE_ROW

    def piece_bytes(self) -> float:
        return self._nbytes / self._layout.data_pieces

    def _new_blocks(self) -> list[NewCopies]:
        pairs = zip(self._shares, self._held, strict=True)
        return [NewCopies(share, self._costs[held].tolist()) for share, held in pairs]

    def _by_place(self, keep: Callable[[int, int], Update]) -> Iterator[Batch]:
        """Yield ``keep(worker, place)`` for all that are held."""
        most = max(map(len, self._held))
        for place in range(most):
            holders = (worker for worker, held in enumerate(self._held) if place < len(held))
            yield Batch({worker: keep(worker, place) for worker in holders}, (place + 1) / most)

    def _span(self, piece: int) -> slice:
        return slice(*self._edges[piece : piece + 2])

    def _agree_on(self, used: list[Columns]) -> dict[int, Update]:
        """Take each data piece's columns, and return the updates that tell the workers theirs."""
        sent = [Columns.union([used[piece] for piece in held], self.columns) for held in self._held]
        self._send_only(sent)
        return dict(enumerate(map(Expect, sent)))

    def _send_only(self, sent: list[Columns]) -> None:
        self._columns_sent = sent
        self._saved_entries = sum(self.columns - columns.size for columns in sent)

    def _order(self, request: Array) -> Array | PerWorker:
        stored_once = self._runtime.route is None  # for all the serverless calls
        if stored_once or self._saved_entries * request[0].nbytes < _LEAST_SAVED_BYTES:
            return request

        def entries(worker: int) -> Any:
            columns = self._columns_sent[worker]
            return request if columns.whole else columns.pick(request)

        return PerWorker(entries)

    def _ask(self, answer: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """Return ``answer(piece, *arguments[number])`` for these data pieces, in their order."""

        def question(worker: int) -> Question:
            pairs = zip(self._layout.held[worker], self._held[worker], strict=True)
            return Question(answer, {p: arguments[d] for p, d in pairs if d in arguments})

        new = partial(AnyHolder, self._layout, self._demand.errors, arguments)
        return self._crew.ask(PerWorker(question), new, AnyHolder.answers)

    def _by_piece(self, index: Array) -> dict[int, slice]:
        """Return each data piece's part of ``index``. Rows past the end go to the last."""
        bounds = [0, *np.searchsorted(index, self._edges[1:-1]).tolist(), len(index)]
        pairs = enumerate(itertools.pairwise(bounds))
        return {piece: slice(start, stop) for piece, (start, stop) in pairs if start < stop}

    def read_rows(self, index: Array) -> Any:
        if not (len(index) and self.columns):
            return self._as_kept(np.empty((len(index), self.columns), self._dtype))
        asked = {piece: (index[span],) for piece, span in self._by_piece(index).items()}
        with self._runtime.setting_up():
            rows = stacked(self._ask(Piece.read, asked))
        return scaled(rows, self._scaler.exponents[index]) if self._scaler.copies_scaled else rows

    def diagonal(self) -> Array:
        length = min(self.rows, self.columns)
        pieces = [piece for piece, start in enumerate(self._edges[:-1]) if start < length]
        with self._runtime.setting_up():
            found = np.concatenate(self._ask(Piece.diagonal, dict.fromkeys(pieces, ())))
        if self._scaler.copies_scaled:
            rescale(found, self._scaler.exponents[:length], found)
        return found

    def _as_kept(self, rows: Any) -> Any:
        if self._sparse:
            return scipy.sparse.csr_array(rows, copy=True)
        return np.array(dense("the rows", rows), order="C")

    def write_rows(self, index: Array, rows: Operand, logs: Array) -> bool:
        if not (self.rows and self.columns and self._scaler.can_scale(logs)):
            return False
        index, new = index.copy(), self._as_kept(rows.values)  # a late worker reads them later
        added = len(index) if index[0] >= self.rows else 0
        old = None if added or self._checksum is None else self.read_rows(index)
        self.version += 1
        self.rows += added
        self._edges[-1] += added
        self._note_rows(index, old, new, logs)
        if self._scaler.copies_scaled:
            new = scaled(new, -self._scaler.exponents[index])
        self._crew.replan()
        self._crew.store([self._writes(index, new)], "the edit", self._demand)
        return True

    def _note_rows(self, index: Array, old: Any, new: Any, logs: Array) -> None:
        self._scaler.retake_norms(index, logs)
        if self._sparse:
            self._note_longest(int(np.diff(new.indptr).max()))
        if self._checksum is not None:
            if old is not None:
                self._checksum.add(index, old, -1)
            self._checksum.reweigh(index, self._scaler.exponents[index])
            self._checksum.add(index, new, 1)

    def _writes(self, index: Array, new: Any) -> dict[int, Update]:
        """Return the updates, and from now on send their workers the new rows' columns too."""
        edits = {piece: (index[span], new[span]) for piece, span in self._by_piece(index).items()}
        sent = list(self._columns_sent)
        writes: dict[int, Update] = {}
        for worker, held in enumerate(self._held):
            if mine := {place: edits[piece] for place, piece in enumerate(held) if piece in edits}:
                used = np.empty(0, np.intp)
                if not sent[worker].whole:
                    used = np.unique(np.concatenate([rows.indices for _, rows in mine.values()]))
                sent[worker] = sent[worker].widened(used)
                writes[worker] = Write(mine, used)
        self._send_only(sent)
        return writes


class SparseProduct(CopiesProduct):
    """For a sparse matrix that the root has."""

    def __init__(self, assignment: Assignment, A: Operand) -> None:
        super().__init__(assignment, A, A.values.nnz * (A.dtype.itemsize + 4) + 4 * A.shape[0])
        starts = A.values.indptr
        self._note_longest(int(np.diff(starts).max(initial=0)))
        work = starts + np.arange(len(starts))
        self._edges = np.searchsorted(work, self._marks(work[-1])).tolist()
        self._most_rows = self.rows * (1 + _GROWTH / self._demand.workers)

    def write_rows(self, index: Array, rows: Operand, logs: Array) -> bool:
        return index[-1] < self._most_rows and super().write_rows(index, rows, logs)

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def keep(worker: int, place: int) -> Keep:
            span = self._span(self._held[worker][place])
            rows = A.values[span].astype(self._dtype, copy=False)
            if self._scaler.copies_scaled:
                rows = scaled(rows, -self._scaler.exponents[span])
            return Keep(place, span.start, rows)

        yield Batch(dict(enumerate(self._new_blocks())), 0.0)
        yield from self._by_place(keep)
        runs = itertools.pairwise(A.values.indptr[self._edges])
        used = [Columns.among([A.values.indices[a:b]], self.columns) for a, b in runs]
        yield Batch(self._agree_on(used), 1.0)
