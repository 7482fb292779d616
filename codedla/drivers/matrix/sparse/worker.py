"""What a worker keeps of a matrix that is held as copies, and the updates that build it.

An update that was in flight to a frozen worker is applied twice, so each is idempotent.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.sparse.columns import Columns
from codedla.drivers.matrix.sparse.piece import Piece, cut_up
from codedla.drivers.matrix.worker import MatrixBlock, Share, dense_product
from codedla.pools.work import Step


class Question(NamedTuple):
    """A request for ``answer(piece, *arguments)`` in place of a product."""

    answer: Callable[..., Any]
    arguments: dict[int, tuple[Any, ...]]  # by the numbers of the pieces that it concerns


class CopiesBlock(MatrixBlock):
    """A request is a block of vectors, what `Columns.pick` took from one, or a `Question`."""

    def __init__(self, share: Share, costs: list[float]) -> None:
        super().__init__(share)
        self._costs = costs  # by place
        self.pieces: dict[int, Piece] = {}  # likewise
        self.columns: Columns | None = None  # which the root picks for this worker
        self._x: Array = np.empty(0)

    def _cost(self, piece: int) -> float:
        return self._costs[self._place[piece]]

    def _steps(self, request: Any, pieces: list[int], least_bytes: int) -> Iterator[Step | None]:
        if isinstance(request, Question):
            return self._answers(request, pieces)
        x = self._spread(request) if isinstance(request, list) else request
        return super()._steps(x, pieces, least_bytes)

    def _answers(self, question: Question, pieces: list[int]) -> Iterator[Step]:
        pieces = [piece for piece in pieces if piece in question.arguments]
        for piece in pieces:
            value = question.answer(self.pieces[self._place[piece]], *question.arguments[piece])
            yield Step(piece, value, self._cost(piece), piece == pieces[-1])

    def _spread(self, picked: list[Array]) -> Array:
        """Return a whole vector. Its unused entries are never touched, and so take no memory."""
        assert self.columns is not None
        shape, dtype = (self.columns.width, picked[0].shape[1]), picked[0].dtype
        if (self._x.shape, self._x.dtype) != (shape, dtype):
            self._x = np.empty(shape, dtype)
        self.columns.put(picked, self._x)
        return self._x

    def _parts(self, place: int, request: Any, least_bytes: int) -> list[Any]:
        return self.pieces[place].segments

    def _multiply(self, part: Any, request: Any) -> Array:
        return dense_product(part, request) if isinstance(part, np.ndarray) else part @ request


@dataclass
class NewCopies:
    share: Share
    costs: list[float]

    def __call__(self, block: object) -> CopiesBlock:
        return CopiesBlock(self.share, self.costs)


@dataclass
class Keep:
    """Gives a worker a piece, whose first row is the matrix's row ``first``."""

    place: int
    first: int
    rows: Any

    def __call__(self, block: CopiesBlock) -> CopiesBlock:
        block.pieces[self.place] = Piece(self.first, cut_up(self.rows))
        return block


@dataclass
class Expect:
    """Tells a worker which entries of a vector it will get."""

    columns: Columns

    def __call__(self, block: CopiesBlock) -> CopiesBlock:
        block.columns = self.columns
        return block


@dataclass
class Write:
    """Replaces or adds rows."""

    rows: dict[int, tuple[Array, Any]]  # their numbers and their values, by their piece's place
    columns: Array  # that they use

    def __call__(self, block: CopiesBlock) -> CopiesBlock:
        assert block.columns is not None
        block.columns = block.columns.widened(self.columns)
        for place, (index, rows) in self.rows.items():
            block.pieces[place].write(index, rows)
        return block
