"""Products with a sparse matrix, whose workers hold copies of its rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from codedla.drivers.matrix.float_product import FloatProduct
from codedla.drivers.matrix.product import Assignment, Batch
from codedla.drivers.matrix.sparse.worker import SparsePiece
from codedla.drivers.operands import scaling
from codedla.drivers.operands.operand import Operand

# Past this length, a plain sum in single precision could break the promise by itself.
_LONGEST_SINGLE_SPARSE_ROW = 1024


class SparseProduct(FloatProduct):
    """For codes of plain copies. A data piece is a run of rows; all take about the same work."""

    def __init__(self, assignment: Assignment, A: Operand) -> None:
        self._nbytes = A.values.nnz * (A.dtype.itemsize + 4) + 4 * A.shape[0]
        super().__init__(assignment, A, self._nbytes)
        starts = A.values.indptr
        self._always_double |= bool(np.diff(starts).max(initial=0) > _LONGEST_SINGLE_SPARSE_ROW)
        work = starts + np.arange(len(starts))
        marks = np.linspace(0, work[-1], self._layout.data_pieces + 1)
        self._edges = np.searchsorted(work, marks).tolist()

    def piece_bytes(self) -> float:
        return self._nbytes / self._layout.data_pieces

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def piece(number: int) -> Any:
            span = slice(*self._edges[number // self._layout.code.n :][:2])
            rows = A.values[span].astype(self._dtype, copy=self._copies_scaled)
            if self._copies_scaled:
                exponents = np.repeat(self._exponents[span], np.diff(rows.indptr))
                scaling.rescale(rows.data, -exponents, rows.data)
            return rows

        most = max(map(len, self._layout.held))
        for place in range(most):
            yield Batch(
                {
                    worker: SparsePiece(
                        share, piece(share.pieces[place]) if place < len(share.pieces) else None
                    )
                    for worker, share in enumerate(self._shares)
                },
                (place + 1) / most,
            )
