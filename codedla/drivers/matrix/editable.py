"""The methods of `CodedMatrix` that read and change its entries."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix import recall, symmetry
from codedla.drivers.matrix.stored import Stored
from codedla.drivers.operands.edits import Edit, cast
from codedla.drivers.operands.labelled import Labelled
from codedla.drivers.operands.operand import Operand
from codedla.pools.runtime import Runtime


class Editable(Labelled):
    _runtime: Runtime
    _products: list[Any]  # the matrix's, and then perhaps its transpose's
    _source: Any
    _intact: Callable[[], bool]  # whether the source is still what the workers hold
    _symmetry: symmetry.Symmetry | None = None

    @abstractmethod
    def _product(self, index: int) -> Stored: ...

    @abstractmethod
    def _set_up_from(self, source: Callable[[], Operand]) -> None:
        """Become this matrix; or if that fails, stay as before."""

    @abstractmethod
    def close(self) -> None: ...

    def diagonal(self) -> Array:
        """Return the main diagonal, shape (min(m, n),), as a new array."""
        with self._runtime.turn:
            product = self._product(0)
            if not min(self.shape):
                return np.empty(0, self.dtype)
            sparse = isinstance(self._source, Operand) and self._source.sparse
            with self._runtime.setting_up():
                return (self._source.values if sparse else product).diagonal().astype(self.dtype)

    def update_rows(self, index: Any, rows: Any) -> None:
        """Replace some rows, as ``A[index] = rows`` does in NumPy.

        Parameters
        ----------
        index : int, slice, or array_like of integers or booleans
            Negative numbers count from the end. If a row is named twice, the last one counts.
        rows : array_like or sparse matrix, shape (len(index), n) or (n,)
            They are rounded to the matrix's dtype. A single row replaces all that are named.

        Raises
        ------
        IndexError, ValueError, TypeError
            For bad input, or rows that would break the symmetry. The matrix stays as it was.

        Examples
        --------
        >>> import codedla
        >>> with codedla.LocalPool(3) as pool:
        ...     A = codedla.CodedMatrix(pool, [[1, 2], [3, 4]])
        ...     A.update_rows(-1, [0, 5])
        ...     A.append_rows([[6, 7]])
        ...     (A @ [1, 1]).round(9)
        array([ 3.,  5., 13.])
        """
        with self._runtime.turn:
            self._product(0)
            edit = Edit.replacing(index, rows, self, self._indexes[1])
            if not len(edit.index):
                return
            left = self._symmetry
            if left is not None:
                old = self._rows(edit.index)
                left = symmetry.after_edit(left, edit.index, old, edit.rows.values)
            self._apply(edit)
            self._symmetry = left

    def append_rows(self, rows: Any) -> None:
        """Add rows, shape (count, n) or (n,), below the last. They are as for `update_rows`."""
        with self._runtime.turn:
            self._product(0)
            edit = Edit.appending(rows, self, self._indexes[1])
            if not len(edit.index):
                return
            if self._symmetry is not None:
                raise ValueError("a symmetric matrix must stay square, so it takes no more rows")
            self._apply(edit)
            self.shape = self._product(0).rows, self._product(0).columns

    def _apply(self, edit: Edit) -> None:
        product = self._product(0)
        version = product.version
        self._runtime.declare("a change of rows", edit.index, edit.rows.values)
        try:
            if len(self._products) == 1 and self._write(product, edit):
                return
            self._set_up_from(lambda: edit.applied_to(self._whole()))
        except BaseException:
            if product.version != version:  # half an edit is neither matrix
                self.close()
            raise

    def _write(self, product: Stored, edit: Edit) -> bool:
        version = product.version
        with self._runtime.setting_up():
            written = product.write_rows(edit.index, edit.rows, edit.logs)
        if written or product.version != version:
            self._forget_source()
        return written

    def _forget_source(self) -> None:
        self._source = Operand(np.empty((0, 0)))
        self._intact = lambda: False

    def _whole(self) -> Operand:
        if isinstance(self._source, Operand) and self._intact():
            return self._source
        return recall.read_back(self._product(0), self.dtype)

    def _rows(self, index: Array) -> Any:
        product, source = self._product(0), self._source
        slow = type(product).read_rows is Stored.read_rows
        if isinstance(source, Operand) and (source.sparse or slow) and self._intact():
            return cast("A", source.values[index], self.dtype)
        with self._runtime.setting_up():
            return product.read_rows(index).astype(self.dtype, copy=False)
