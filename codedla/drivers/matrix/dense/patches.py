"""Turning an edit of some rows into an update for each worker that holds any part of them."""

import numpy as np

from codedla._checks import Array
from codedla.codes.codec import Codec
from codedla.codes.layout import Layout
from codedla.drivers.matrix.dense.striped import spans
from codedla.drivers.matrix.dense.worker import Patch
from codedla.pools.work import Update

_LONG_ROW = 512  # for which a step of Python is no matter


class Patches:
    """Rows come sorted by data piece and then by offset. Nobody changes the differences later."""

    def __init__(self, layout: Layout, codec: Codec, version: int) -> None:
        self._layout, self._codec, self._version = layout, codec, version
        self._patches: dict[int, Patch] = {}
        self._holders = {
            piece: (worker, place)
            for worker, held in enumerate(layout.held)
            for place, piece in enumerate(held)
        }
        self._copies: dict[int | None, list[int]] = {}  # by data piece
        for piece in self._holders:
            self._copies.setdefault(layout.copy_of(piece), []).append(piece)

    @property
    def updates(self) -> dict[int, Update]:
        return dict(self._patches)

    def put_plain(self, pieces: Array, offsets: Array, rows: Array) -> None:
        for original, span in spans(pieces):
            for piece in self._copies.get(original, ()):
                self._put(piece, offsets[span], rows[span])

    def put_stripes(self, codeword: int, offsets: Array, plain: Array, scaled: Array) -> None:
        """Both have shape (k, offsets, columns)."""
        for original, rows in enumerate(plain, codeword * self._codec.k):
            for piece in self._copies.get(original, ()):
                self._put(piece, offsets, rows)
        for piece, rows in zip(self._parity(codeword), self._encoded(scaled), strict=True):
            self._put(piece, offsets, rows)

    def add_parity(self, pieces: Array, offsets: Array, differences: Array) -> None:
        codewords, members = np.divmod(pieces, self._codec.k)
        for codeword, span in spans(codewords):
            self._add(self._parity(codeword), members[span], offsets[span], differences[span])

    def _add(self, parity: list[int], members: Array, offsets: Array, rows: Array) -> None:
        stripes, places = np.unique(offsets, return_inverse=True)
        weights, workers = self._codec.encoder.weights, {self._holders[p][0] for p in parity}
        # Where stripes have few changes each, those are about as small as their parity, and one
        # array serves all workers.
        few = len(rows) * len(workers) <= 2 * len(stripes) * len(parity)
        if weights is not None and few and rows.shape[1] >= _LONG_ROW:
            listed = offsets.tolist()
            for piece, multiples in zip(parity, weights[:, members].tolist(), strict=True):
                patch, place = self._holder(piece)
                patch.mixes.append((place, listed, rows, multiples))
            return
        data = np.zeros((self._codec.k, len(stripes), rows.shape[1]), rows.dtype)
        data[members, places] = rows
        for piece, sums in zip(parity, self._encoded(data), strict=True):
            if sums.any():  # a sparse code leaves most of its parity alone
                patch, place = self._holder(piece)
                patch.adds.append((place, stripes, sums))

    def _parity(self, codeword: int) -> list[int]:
        stop = (codeword + 1) * self._codec.n
        return list(range(stop - self._codec.parity, stop))

    def _encoded(self, data: Array) -> Array:
        parity = np.empty((self._codec.parity, *data.shape[1:]), data.dtype)
        if len(parity):
            self._codec.encoder.write(parity.reshape(len(parity), -1), data.reshape(len(data), -1))
        return parity

    def _put(self, piece: int, offsets: Array, rows: Array) -> None:
        patch, place = self._holder(piece)
        patch.puts.append((place, offsets, rows))

    def _holder(self, piece: int) -> tuple[Patch, int]:
        worker, place = self._holders[piece]
        return self._patches.setdefault(worker, Patch(self._version)), place
