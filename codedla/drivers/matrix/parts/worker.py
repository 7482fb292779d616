"""A worker's side of an inventory, and of keeping copies of the rows that it loads."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.parts.operators import HeldOperator
from codedla.drivers.matrix.parts.source import Loaded, Loader, Part
from codedla.drivers.matrix.parts.summary import Kind, Summary, kind_of
from codedla.drivers.matrix.sparse.piece import Piece, cut_up, scaled, stacked
from codedla.drivers.matrix.sparse.worker import CopiesBlock, NewCopies
from codedla.pools.wire.payloads import Carried
from codedla.pools.work import Step, Work


class Shelf:
    """The block of an inventory. As an update, it is its own block.

    It keeps the parts of these ``kinds``, to spare loading them again.
    """

    def __init__(
        self, load: Carried, parts: dict[int, list[Part]], own: int, kinds: Collection[Kind]
    ) -> None:
        self._pickled = load
        self._parts = parts  # by piece, in the order of work
        self._own = own
        self._kinds = kinds
        self._kept: dict[int, Loaded] = {}

    def __call__(self, before: object) -> "Shelf":
        self._load = Loader(self._pickled)
        return self

    def own(self, summarise: bool) -> Work:
        if not summarise:  # the root only wants to know that it is free
            return iter([Step(0, None, 0.0, True)])
        return self.extra(summarise, list(self._parts)[: self._own])

    def extra(self, request: bool, wanted: list[int]) -> Work:
        for piece in wanted:
            summaries = []
            for part in self._parts[piece]:
                yield None
                summaries.append(Summary.of(self._loaded(part, self._kinds)))
            yield Step(piece, summaries, 0.0, piece == wanted[-1])

    def _loaded(self, part: Part, kinds: Collection[Kind]) -> Loaded:
        loaded = self._load(part)
        if (kind := kind_of(loaded.values)) not in kinds:
            return loaded
        if kind == "dense":  # the next call may overwrite it
            loaded = loaded._replace(values=loaded.values.copy())
        self._kept[part.number] = loaded
        return loaded

    def take(self, part: Part) -> Any:
        loaded = self._kept.get(part.number) or self._loaded(part, ("dense", "sparse", "operator"))
        part.check(loaded.fingerprint)
        return loaded.values

    def keep_only(self, numbers: Collection[int]) -> None:
        self._kept = {number: each for number, each in self._kept.items() if number in numbers}


class PartsBlock(CopiesBlock):
    shelf: Shelf


@dataclass
class NewPartsBlock:
    new: NewCopies

    def __call__(self, before: Any) -> PartsBlock:
        block = PartsBlock(self.new.share, self.new.costs)
        block.shelf = before.shelf if isinstance(before, PartsBlock) else before
        return block


class Form(NamedTuple):
    """Of the whole matrix."""

    kind: Kind
    width: int
    dtype: np.dtype[Any]


@dataclass
class Fetch:
    """Has a worker make a piece, whose first row is the matrix's row ``first``."""

    place: int
    first: int
    cuts: list[tuple[Part, slice]]
    form: Form
    exponents: Array | None  # by which to scale its rows
    later: set[int]  # the parts that its other pieces still need

    def __call__(self, block: PartsBlock) -> PartsBlock:
        block.shelf.keep_only(self.later.union(part.number for part, _ in self.cuts))
        runs = [self._rows(block.shelf.take(part), rows) for part, rows in self.cuts]
        block.shelf.keep_only(self.later)
        runs = runs or [self._rows(np.empty((0, self.form.width)), slice(0, 0))]
        if self.form.kind == "operator":
            segments = [s for run in runs for s in _segments(run)]
        elif self.exponents is None:
            segments = cut_up(stacked(runs))
        else:
            segments = cut_up(scaled(stacked(runs), self.exponents))
        block.pieces[self.place] = Piece(self.first, segments)
        return block

    def _rows(self, values: Any, rows: slice) -> Any:
        if isinstance(values, HeldOperator):
            return values
        if rows != slice(0, values.shape[0]):  # a view would keep the whole part
            values = values[rows].copy() if isinstance(values, np.ndarray) else values[rows]
        if self.form.kind == "sparse":
            import scipy.sparse

            values = scipy.sparse.csr_array(values)
        return values.astype(self.form.dtype, copy=False)


def _segments(rows: Any) -> list[Any]:
    return [rows] if isinstance(rows, HeldOperator) else cut_up(rows)


def check_operators(block: PartsBlock) -> PartsBlock:
    """An update for when all parts are loaded. If it fails, the block gives no products."""
    pieces, block.pieces = block.pieces, {}
    for piece in pieces.values():
        for segment in piece.segments:
            if isinstance(segment, HeldOperator):
                segment.check_unchanged()
    block.pieces = pieces
    return block
