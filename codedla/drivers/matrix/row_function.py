"""A matrix that a user's function gives, a run of rows at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.codes.gradient.code import cut
from codedla.drivers.matrix.parts.source import Part, Parts
from codedla.drivers.operands.operand import Operand, dense
from codedla.pools.wire import payloads
from codedla.pools.wire.payloads import Carried, Carry
from codedla.pools.work import Step, Work

_PART_ROWS = 2**18  # at most, of a sparse matrix
_LEAST_PARTS = 4  # for each worker


class RowFunction(NamedTuple):
    """A matrix that a user's ``rows(start, stop)`` gives; or with ``by_column``, its transpose."""

    function: Carried
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    by_column: bool = False

    def transposed(self) -> "RowFunction":
        return self._replace(shape=self.shape[::-1], by_column=not self.by_column)

    def opened(self) -> Callable[[range, range], Array]:
        """Return what gives some rows and columns, as a dense array."""
        call = _Calls(self)

        def read(rows: range, columns: range) -> Array:
            if self.by_column:
                rows, columns = columns, rows
            found = dense("its rows", call(rows)[:, columns.start : columns.stop])
            return found.T if self.by_column else found

        return read

    def whole(self) -> Operand:
        return Operand(_Calls(self)(range(self.shape[0])))

    def as_parts(self, workers: int, carry: Carry) -> Parts:
        rows = range(self.shape[0])
        unit = _LEAST_PARTS * workers
        runs = filter(None, cut(rows, unit * math.ceil(len(rows) / unit / _PART_ROWS)))
        parts = [
            Part(number, f"A({run.start}, {run.stop})", payloads.snapshot(run))
            for number, run in enumerate(runs)
        ]
        return Parts(carry(_Calls(self)), parts, self.shape, self.dtype)


class _Calls:
    """Gives a run of rows, checked: an array, or a canonical CSR array."""

    def __init__(self, source: RowFunction) -> None:
        self._source = source

    @functools.cached_property
    def _function(self) -> Callable[[int, int], Any]:
        return payloads.restore(self._source.function)

    @functools.cached_property
    def _first_labels(self) -> Labels:
        return _checks.labels(self._function(0, 1), first_axis=1)

    def __call__(self, rows: range) -> Any:
        source = self._source
        given = self._function(rows.start, rows.stop)
        found = given if _checks.sparse(given) else dense("its rows", given)
        if len(rows) and (labels := _checks.labels(given, first_axis=1)):
            found = found.copy()  # the next call may overwrite it
            _checks.common_labels("the rows that A returns", self._first_labels, labels)
        due = len(rows), source.shape[0 if source.by_column else 1]
        if found.shape != due:
            raise ValueError(f"A({rows.start}, {rows.stop}) has shape {found.shape}, not {due}")
        if not _checks.sparse(found):
            return _cast(found, source.dtype)
        found = Operand.of(found).values
        found.data = _cast(found.data, np.dtype("f") if source.dtype.char == "e" else source.dtype)
        return found


def _cast(found: Array, dtype: np.dtype[Any]) -> Array:
    if np.can_cast(found.dtype, dtype, "same_kind"):
        cast = found.astype(dtype, copy=False)
        if cast is found or dtype.kind not in "iu" or (cast == found).all():
            return cast
    raise TypeError(f"A returns {found.dtype}, so give that as dtype=, not {dtype}")


class FirstRow(NamedTuple):
    """A block for one round, which says whether a function's first row is sparse."""

    source: RowFunction

    def own(self, request: object) -> Work:
        yield Step(0, _checks.sparse(_Calls(self.source)(range(1))), 0.0, True)
