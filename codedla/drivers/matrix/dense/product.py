"""A dense product whose rows can be replaced, and added to, where they lie.

Usually an edit *shifts* the parity: the old rows come from their owners, and each piece of parity
adds its multiple of the difference. That moves only the rows that change.

But an old row that had to be decoded carries the decoder's rounding, which a shift would leave in
the parity for the next decode to amplify again. So then the edit *rewrites* the row's whole stripe.
It also does so once a stripe is worn by the roundings of many shifts.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.dense.patches import Patches
from codedla.drivers.matrix.dense.striped import Striped, StripedProduct, spans
from codedla.drivers.matrix.dense.worker import EditableBlock, Plain
from codedla.drivers.matrix.product import Assignment
from codedla.drivers.matrix.worker import Load
from codedla.drivers.operands import row_norms
from codedla.drivers.operands.operand import Operand
from codedla.drivers.operands.scaling import written
from codedla.pools.work import Collector, Update

_BATCH_ENTRIES = 2**20  # of the new rows
_STRIPE_ENTRIES = 2**24  # of their stripes
_STRIP_ENTRIES = 2**16
_MOST_SHIFTS = 32


class _Owners(Collector):
    """Takes rows from their plain pieces, but waits for nobody whom a decode could do without."""

    def __init__(self, wanted: set[int], guaranteed: int) -> None:
        self._wanted, self._guaranteed = wanted, guaranteed
        self.rows: dict[int, Array] = {}  # by piece

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self.rows.update(value)
        return bool(value)

    def enough(self, finished: int) -> bool:
        return len(self.rows) == len(self._wanted) or finished >= self._guaranteed


class DenseProduct(StripedProduct):
    def __init__(self, assignment: Assignment, A: Any) -> None:
        super().__init__(assignment, A)
        self._shifts = np.zeros((self._layout.codewords, 0), np.int32)  # by offset, once edited

    def write_rows(self, index: Array, rows: Operand, logs: Array) -> bool:
        if not (self.rows and self.columns and self._scaler.can_scale(logs)):
            return False
        appending = index[0] >= self.rows
        if appending:
            self._grow(len(index))
        if lacking := self._height - self._shifts.shape[1]:
            self._shifts = np.pad(self._shifts, [(0, 0), (0, lacking)])
        for batch in self._batches_of(index):
            run = (np.diff(batch) == 1).all()  # which needs no copy
            new = rows.values[slice(batch[0], batch[-1] + 1) if run else batch]
            new = new.toarray() if rows.sparse else new
            if appending:
                self._shift(index[batch], None, new, logs[batch])
            elif not self._replace(index[batch], new, logs[batch]):
                return False
        return True

    def _batches_of(self, index: Array) -> Iterator[Array]:
        """Yield places in ``index``: rows of the same stripes, in the order of their pieces."""
        stripes = self._stripes_of(index)
        order = np.argsort(stripes, kind="stable")
        counts = np.cumsum(np.diff(stripes[order], prepend=-1) > 0) - 1
        most_rows = max(1, _BATCH_ENTRIES // self.columns)
        most_stripes = max(1, _STRIPE_ENTRIES // (self._codec.n * self.columns))
        for _, span in spans(np.arange(len(index)) // most_rows + counts // most_stripes):
            pieces, offsets = self._placement.locate(index[order[span]])
            yield order[span][np.lexsort([offsets, pieces])]

    def _grow(self, count: int) -> None:
        """Add so many rows of zeros."""
        placement = self._placement.grown(count)
        self._check_memory(placement.height / self._height)
        index = np.arange(self.rows, self.rows + count)
        self.version += 1
        self.rows += count
        self._place(placement)
        self._note_rows(index, np.full(count, -np.inf))
        grow = [partial(EditableBlock.grow, share=share) for share in self._shares]
        self._update(dict(enumerate(grow)))

    def _replace(self, index: Array, new: Array, logs: Array) -> bool:
        """Return False, with nothing changed, if the old rows are not what they should be."""
        old, known = self._plain_rows(index)
        stripes = self._stripes_of(index)
        worn = self._shifts.ravel()[stripes] >= _MOST_SHIFTS
        whole = np.isin(stripes, stripes[~known | worn])
        if not whole.any():
            if sound := self._sound(index, old):
                self._shift(index, old, new, logs)
            return sound
        read = [s for slab in self._slabs_of(index[whole], self.columns) for s in self._read(slab)]
        found = [(each.rows[each.rows >= 0], each.values[each.rows >= 0]) for each in read]
        if not all(self._sound(*each) for each in [*found, (index[~whole], old[~whole])]):
            return False
        self._rewrite(read, index[whole], new[whole], logs[whole])
        if not whole.all():
            self._shift(index[~whole], old[~whole], new[~whole], logs[~whole])
        return True

    def _plain_rows(self, index: Array) -> tuple[Array, Array]:
        """Return the rows as their owners have them, and which of them came."""
        pieces, offsets = self._placement.locate(index)
        old, known = np.empty((len(index), self.columns), self._dtype), np.zeros(len(index), bool)
        if self._demand.errors:  # no one worker is trusted
            return old, known
        layout = self._layout
        shares = (held[:own] for held, own in zip(layout.held, layout.own, strict=True))
        owned = {layout.copy_of(piece): piece for share in shares for piece in share}
        asked = {owned[d]: span for d, span in spans(pieces) if d in owned}
        if asked:
            request = Plain({p: offsets[span] for p, span in asked.items()})
            new = partial(_Owners, set(asked), self._decoder.guaranteed)
            with self._runtime.setting_up():
                found = self._crew.ask(request, new, lambda owners: owners.rows)
            for piece, values in found.items():
                span = asked[piece]
                old[span] = (
                    self._unscaled(index[span], values) if self._scaler.copies_scaled else values
                )
                known[span] = True
        return old, known

    def _shift(self, index: Array, old: Array | None, new: Array, logs: Array) -> None:
        """The rows are in the order of their pieces. Old ones are overwritten; None is zeros."""
        before = None if self._scaler.inverse is None else self._scaler.inverse.loader(index)
        patches = self._begin(index, old, new, logs)
        pieces, offsets = self._placement.locate(index)
        plain = self._scaled(index, new).astype(self._dtype) if self._scaler.copies_scaled else new
        patches.put_plain(pieces, offsets, plain)
        if self._codec.parity:
            patches.add_parity(pieces, offsets, self._differences(index, old, before, new))
            np.add.at(self._shifts.ravel(), self._stripes_of(index), 1)
        self._update(patches.updates)

    def _differences(
        self, index: Array, old: Array | None, scale: Load | None, new: Array
    ) -> Array:
        """Return new less old, each scaled in its own way. Fresh memory would cost the most."""
        if old is None or scale is None:
            return self._scaled(index, new)
        old = old.astype(self._work, copy=False)
        scale(old, old)
        step = max(1, _STRIP_ENTRIES // self.columns)
        for start in range(0, len(old), step):
            strip = slice(start, start + step)
            np.subtract(self._scaled(index[strip], new[strip]), old[strip], out=old[strip])
        return old

    def _rewrite(self, read: list[Striped], index: Array, new: Array, logs: Array) -> None:
        old, order = np.empty_like(new), np.argsort(index)
        for _, _, rows, values in read:
            edited = np.isin(rows, index)
            places = order[np.searchsorted(index, rows[edited], sorter=order)]
            old[places], values[edited] = values[edited], new[places]
        patches = self._begin(index, old, new, logs)
        for codeword, offsets, rows, values in read:
            scaled = self._scaled(rows.ravel(), values.reshape(rows.size, -1)).reshape(values.shape)
            plain = scaled.astype(self._dtype) if self._scaler.copies_scaled else values
            patches.put_stripes(codeword, offsets, plain, scaled)
            self._shifts[codeword, offsets] = 0
        self._update(patches.updates)

    def _begin(self, index: Array, old: Array | None, new: Array, logs: Array) -> Patches:
        """Bring what the root knows up to date, and return empty patches for the workers."""
        self.version += 1
        if self._checksum is not None and old is not None:
            self._checksum.add(index, old, -1)
        self._note_rows(index, logs)
        if self._checksum is not None:
            self._checksum.add(index, new, 1)
        return Patches(self._layout, self._codec, self.version)

    def _note_rows(self, index: Array, logs: Array) -> None:
        self._scaler.retake_norms(index, logs)
        if self._logs is not None:
            self._logs = written(self._logs, index, logs)
        if self._checksum is not None:
            self._checksum.reweigh(index, row_norms.exponents(logs)[0])

    def _update(self, updates: dict[int, Update]) -> None:
        self._crew.replan()
        self._crew.store([updates], "the edit", self._demand)
