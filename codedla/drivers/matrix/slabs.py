"""Encoding one slab of a matrix: the same few rows of every data piece, padded with zeros."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes.codec import Encoder
from codedla.codes.layout import Layout
from codedla.drivers.matrix.worker import Load, Tile, copy
from codedla.drivers.operands.scaling import RowScales
from codedla.kernels.rows import combine

_STRIP_BYTES = 2**22  # of data that is loaded and encoded while in cache


class Slab(NamedTuple):
    data: Sequence[Array]  # by data piece; some may lack their last rows
    starts: Sequence[int]  # where each begins among the rows of the loader


class Layer(NamedTuple):
    """One encoding of the matrix. A piece's rows hold one layer after another."""

    encoder: Encoder
    loader: Callable[[slice], Load]  # for these rows of the matrix
    factors: Array | None = None  # if loading only multiplies each row by a number
    loads_copies: bool = True  # or else plain pieces are kept as they are

    @classmethod
    def scaled(
        cls, encoder: Encoder, scales: RowScales | None, copies_too: bool = False
    ) -> "Layer":
        if scales is None:
            return cls(encoder, lambda rows: copy)
        return cls(encoder, scales.loader, scales.factors, copies_too)

    def plain(self, entries: Array, start: int) -> tuple[Array, Load]:
        """Return rows of a plain piece as they are sent. Their worker loads them."""
        load = self.loader(slice(start, start + len(entries))) if self.loads_copies else copy
        return np.ascontiguousarray(entries), load

    def encode(self, slab: Slab, out: Sequence[Array]) -> None:
        """Write the parity of one codeword."""
        depth, width = out[0].shape
        if self.encoder.weights is not None and self.factors is not None and _foldable(slab, out):
            # Scaling the weights, and not the rows, saves a pass over the matrix.
            factors = self.factors[np.add.outer(np.arange(depth), slab.starts), 0]
            combine(self.encoder.weights * factors[:, None, :], out, slab.data)
            return
        height = min(depth, max(1, _STRIP_BYTES // out[0][0].nbytes // len(slab.data)))
        scratch = np.empty((len(slab.data), height * width), out[0].dtype)
        for top in range(0, depth, height):
            strip = slice(top, min(top + height, depth))
            loaded = scratch[:, : (strip.stop - top) * width]
            for entries, start, flat in zip(*slab, loaded, strict=True):
                part, rows = entries[strip], flat.reshape(-1, width)
                self.loader(slice(start + top, start + top + len(part)))(part, rows[: len(part)])
                rows[len(part) :] = 0
            self.encoder.write([piece[strip].reshape(-1) for piece in out], loaded)


def _foldable(slab: Slab, out: Sequence[Array]) -> bool:
    """Say whether the kernel can read the data as it lies, and its rows outweigh their weights."""
    shape, dtype = out[0].shape, out[0].dtype
    return shape[1] >= 32 * len(out) and all(
        x.shape == shape and x.dtype == dtype and x.flags.c_contiguous and x.flags.aligned
        for x in slab.data
    )


def parity_pieces(layout: Layout) -> list[int]:
    """Return them in an order in which each worker's lie together."""
    return [piece for held in layout.held for piece in held if layout.copy_of(piece) is None]


def tiles(
    layout: Layout,
    layer: Layer,
    slab: Slab,
    where: tuple[slice, slice],
    room: Array,
    kept_as: np.dtype[Any],
    skipped: int = 0,
) -> dict[int, Tile]:
    """Return what each worker keeps of a slab, but for the first ``skipped`` data pieces.

    The parity is formed in ``room``, shape (parity pieces, rows, columns).
    """
    n, k = layout.code.n, layout.code.k
    parity = dict(zip(parity_pieces(layout), room, strict=True))
    for codeword in range(layout.codewords if parity else 0):
        members = slice(codeword * k, (codeword + 1) * k)
        out = [parity[p] for p in range(codeword * n, (codeword + 1) * n) if p in parity]
        layer.encode(Slab(slab.data[members], slab.starts[members]), out)
    copied = {layout.copy_of(piece) for held in layout.held for piece in held}
    plain = {
        d: layer.plain(slab.data[d], slab.starts[d])
        for d in copied.intersection(range(skipped, layout.data_pieces))
        if d is not None
    }
    found = {}
    for worker, held in enumerate(layout.held):
        parts: dict[int, tuple[Array, Load]] = {}
        for place, piece in enumerate(held):
            if (d := layout.copy_of(piece)) is None:
                parts[place] = parity[piece].astype(kept_as, copy=False), copy
            elif d in plain:
                parts[place] = plain[d]
        found[worker] = Tile(where, parts)
    return found
