"""What a worker keeps of a matrix, and how it multiplies by it. It needs no SciPy."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codedla._checks import Array
from codedla.kernels import dots
from codedla.pools.work import DirectBlock, Step

# Redundant work is usually cut short, and the next round waits for the step in hand.
_OWN_STEP_BYTES, _EXTRA_STEP_BYTES, _MOST_STEP_BYTES = 2**24, 2**19, 2**25
_STEPS_A_PIECE = 4
_LARGE_PIECE = 2**20  # entries
_LEAST_GEMM_ROWS = 256  # fewer spend their time packing the vectors
_LONGEST_SUM = 512
_SMALL_PRODUCT = 2**21  # OpenBLAS does those under about half of this in one running sum
_EXACT_COLUMNS = 1024  # sums of so many 22-bit by 21-bit products are exact in float64

Load: TypeAlias = Callable[[Array, Array], None]  # writes entries of the matrix as they are kept


class Share(NamedTuple):
    """One worker's part of a layout."""

    pieces: list[int]
    own: int
    cost: float  # of a piece; or with heights, of a row
    heights: list[int] | None = None


class Operation(ABC):
    """A request that says itself what to do with each part of a piece."""

    shape: tuple[int, ...]  # of the block of vectors that it stands for

    @abstractmethod
    def on(self, part: Any) -> Array: ...

    def keep(self, results: list[Array], result: Array) -> None:
        """Add a part's result to those that will be stacked."""
        results.append(result)


class MatrixBlock(DirectBlock):
    def __init__(self, share: Share) -> None:
        self._share = share
        self._place = {piece: place for place, piece in enumerate(share.pieces)}

    def own(self, request: Any) -> Iterator[Step | None]:
        return self._steps(request, self._share.pieces[: self._share.own], _OWN_STEP_BYTES)

    def extra(self, request: Any, wanted: list[int]) -> Iterator[Step | None]:
        return self._steps(request, wanted, _EXTRA_STEP_BYTES)

    def _steps(self, request: Any, pieces: list[int], least_bytes: int) -> Iterator[Step | None]:
        for piece in pieces:
            results: list[Array] = []
            for part in self._parts(self._place[piece], request, least_bytes):
                if results:
                    yield None
                if isinstance(request, Operation):
                    request.keep(results, request.on(part))
                else:
                    results.append(self._multiply(part, request))
            value = results[0] if len(results) == 1 else np.concatenate(results)
            yield Step(piece, value, self._cost(piece), piece == pieces[-1])

    def _cost(self, piece: int) -> float:
        _, _, cost, heights = self._share
        return cost if heights is None else cost * heights[self._place[piece]]

    def writers(self, request: Array, rooms: dict[int, Array]) -> list[Callable[[], object]]:
        writers = []
        for piece, room in rooms.items():
            for part in self._parts(self._place[piece], request, _OWN_STEP_BYTES):
                writers.append(self._writer(part, request, room[: part.shape[0]]))
                room = room[part.shape[0] :]
        return writers

    def _writer(self, part: Any, request: Array, out: Array) -> Callable[[], object]:
        return lambda: np.copyto(out, self._multiply(part, request))

    def _parts(self, place: int, request: Any, least_bytes: int) -> list[Any]:
        """Cut a piece's rows into steps."""
        raise NotImplementedError

    def _multiply(self, part: Any, request: Any) -> Array:
        return part @ request


class DenseBlock(MatrixBlock):
    """Pieces of one shape, unless the share has heights."""

    def __init__(self, share: Share, shape: tuple[int, int], dtypes: list[np.dtype[Any]]) -> None:
        super().__init__(share)
        counts = [(len(list(run)), dtype) for dtype, run in itertools.groupby(dtypes)]
        if shape[0] * shape[1] >= _LARGE_PIECE:  # a huge page that two shared would be taken early
            counts = [(1, dtype) for dtype in dtypes]
        runs = [np.empty((count, *shape), dtype) for count, dtype in counts]
        self.pieces = [piece for run in runs for piece in run]  # untouched, they take no memory
        for place, height in enumerate(share.heights or ()):
            if height != shape[0]:
                self.pieces[place] = np.empty((height, shape[1]), dtypes[place])

    def _parts(self, place: int, request: Any, least_bytes: int) -> list[Any]:
        return self._cut(self.pieces[place], request, least_bytes)

    def _cut(self, piece: Array, request: Any, least_bytes: int) -> list[Any]:
        if piece.nbytes <= least_bytes:
            return [piece]
        row_bytes = piece[0].nbytes
        rows = max(-(-len(piece) // _STEPS_A_PIECE), least_bytes // row_bytes)
        if self._vectors(request) > 1:
            rows = max(rows, _LEAST_GEMM_ROWS)
        rows = max(1, min(rows, _MOST_STEP_BYTES // row_bytes))
        return [piece[start : start + rows] for start in range(0, len(piece), rows)]

    def _vectors(self, request: Any) -> int:
        return request.shape[1]

    def _multiply(self, part: Any, request: Any) -> Array:
        return dense_product(part, request)

    def _writer(self, part: Any, request: Array, out: Array) -> Callable[[], object]:
        if _suits_blas(part, request):
            return partial(part.dot, request, out)
        return super()._writer(part, request, out)


class ResidueBlock(DenseBlock):
    """A row holds its residues for one prime after another. A request lists (prime, vectors)."""

    def _vectors(self, request: Any) -> int:
        return request[0][1].shape[1]

    def _multiply(self, part: Any, request: Any) -> Array:
        columns = len(request[0][1])
        result = np.zeros((len(part), len(request), self._vectors(request)), np.int64)
        for index, (prime, x) in enumerate(request):
            residues, total = part[:, index * columns : (index + 1) * columns], result[:, index]
            for start in range(0, columns, _EXACT_COLUMNS):
                span = slice(start, start + _EXACT_COLUMNS)
                total += (residues[:, span].astype(np.float64) @ x[span]).astype(np.int64)
                total %= prime
        return result


def _one_sum(A: Array, X: Array) -> bool:
    """Say whether BLAS keeps its sums short. On equal terms, their roundings all add up."""
    small = X.shape[1] > 1 and A.size * X.shape[1] <= _SMALL_PRODUCT
    return len(X) <= _LONGEST_SUM or not (small or np.result_type(A, X).char in "fF")


def _suits_blas(A: Array, X: Array) -> bool:
    """For vectors of another precision, NumPy would first convert all of A."""
    return _one_sum(A, X) and (A.dtype == X.dtype or not dots.suits(A, X))


def dense_product(A: Array, X: Array) -> Array:
    if _suits_blas(A, X):
        return A.dot(X)
    if dots.suits(A, X):
        return dots.multiply(A, X)
    columns, dtype = len(X), np.promote_types(A.dtype, X.dtype)
    total = np.zeros((len(A), X.shape[1]), np.promote_types(dtype, np.float64))
    for start in range(0, columns, _LONGEST_SUM):
        total += A[:, start : start + _LONGEST_SUM] @ X[start : start + _LONGEST_SUM]
    return total.astype(dtype, copy=False)


def roundings(columns: int) -> float:
    """Return by how many a product is off, against the norms of a scaled row and of the vector.

    The 2 is for the scaled row's norm, which may be a half.
    """
    return 2 * (8 + min(columns, _LONGEST_SUM) / 4 + columns / 2**15)


def copy(entries: Array, out: Array) -> None:
    out[...] = entries


def reduce(prime: int, entries: Array, out: Array) -> None:
    out[...] = widened(entries) % prime


def widened(integers: Array) -> Array:
    return integers.astype(np.uint64 if integers.dtype.kind == "u" else np.int64, copy=False)


@dataclass
class NewBlock:
    """The update that makes room for a worker's dense pieces."""

    kind: type[DenseBlock]
    share: Share
    shape: tuple[int, int]
    dtypes: list[np.dtype[Any]]

    def __call__(self, block: None) -> DenseBlock:
        return self.kind(self.share, self.shape, self.dtypes)


@dataclass
class Tile:
    """An update that writes the same rows and columns of some pieces, by their place."""

    where: tuple[slice, slice]
    parts: dict[int, tuple[Array, Load]]  # rows that a part lacks are zero

    def __call__(self, block: DenseBlock) -> DenseBlock:
        for place, (entries, load) in self.parts.items():
            tile = block.pieces[place][self.where]
            if entries.shape == block.pieces[place].shape and entries.dtype == tile.dtype:
                block.pieces[place] = tile = np.require(entries, requirements=["W"])  # no copy
            if tile is not entries or load is not copy:
                load(entries, tile[: len(entries)])
            tile[len(entries) :] = 0
        return block
