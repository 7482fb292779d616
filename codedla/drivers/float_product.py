"""Products in floating point, on dense pieces or on sparse copies."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy
from codedla.codes.layout import Demand
from codedla.drivers import encoding, scaling
from codedla.drivers.blocks import DenseBlock, SparsePiece
from codedla.drivers.operands import Operand
from codedla.drivers.product import Batch, Product
from codedla.drivers.replies import Replies
from codedla.kernels.rows import Rows
from codedla.pools.pool import Pool

# Past these lengths, a plain sum in single precision could break the promise by itself.
_LONGEST_SINGLE_DENSE_ROW, _LONGEST_SINGLE_SPARSE_ROW = 2**18, 1024
# A reply is wrong only if it is this many times further off than rounding is expected to be.
_FAULT_MARGIN = 4
# A fault just under that, hidden among several checks, may be this much larger again.
_HIDDEN_FAULT = 4


def _double(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, np.float64)


class FloatProduct(Product):
    """Holds the accuracy promise: scales rows and vectors, and limits a decode's gain.

    Parity is kept in double precision whatever the matrix, so that a vector's precision alone
    decides a product's.
    """

    def __init__(self, pool: Pool, A: Operand, code: str, demand: Demand, nbytes: float) -> None:
        self._exponents, self._nonzero = scaling.row_exponents(A)
        self._dtype = A.dtype
        # How many roundings a reply is off by, against the norms of its row and the vector. The
        # 2 is for a scaled row's norm, which may be a half.
        columns = A.shape[1]
        self._roundings = 2 * (8 + min(math.sqrt(columns) / 4, 24) + columns / 2**15)
        margin = _FAULT_MARGIN * _HIDDEN_FAULT if demand.errors else 1
        limit = accuracy.gain_limit(np.float64, self._roundings)
        super().__init__(pool, A, code, dataclasses.replace(demand, gain=limit / margin), nbytes)
        copies = self._layout.code._copy_of >= 0
        self._mixed = not copies.all()
        self._always_double = bool(demand.errors) or not copies.any()
        self._needed_double = False  # in the last round, and so probably in the next
        self._scales: scaling.RowScales | None = None
        if self._mixed or demand.errors:
            signs = self._nonzero.astype(np.int8)
            if not copies.any():  # for the estimate, whose cross terms then cancel
                signs *= np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(signs))
            self._scales = scaling.RowScales(self._arranged(self._exponents), self._arranged(signs))

    @abstractmethod
    def _arranged(self, by_row: Array) -> Array:
        """Arrange a number for each row as `_room` arranges the rows, with zeros for padding."""

    @abstractmethod
    def _room(self, vectors: int, dtype: np.dtype[Any]) -> tuple[Array, Rows]:
        """Return an empty (..., vectors) product whose rows are in order, and its data pieces."""

    def multiply(self, x: Array) -> Array:
        return self.estimate(x, math.inf)[0]

    def estimate(self, x: Array, deadline: float) -> tuple[Array, float]:
        _checks.floating("the vector", x.dtype)
        result = np.result_type(self._dtype, x.dtype)
        if not (self.rows and x.size):
            return np.zeros((self.rows, x.shape[1]), result), 0.0
        double = self._always_double or self._needed_double
        request, more = self._request(x, _double(result) if double else result)
        limit, single_limit = (
            accuracy.gain_limit(dtype, self._roundings) for dtype in (np.float64, np.float32)
        )
        single = request.dtype != _double(request.dtype)
        replies = Replies(self._decoder, *((max(1, single_limit), limit) if single else (limit,)))
        self._round(request, replies, deadline)
        if replies.too_noisy:
            request = request.astype(_double(request.dtype))
            replies = self._round(request, Replies(self._decoder, limit), deadline, again=True)
        gain = max((plan.gain for plan in replies.plans.values()), default=1.0)
        self._needed_double = gain > max(1, single_limit)

        z, lost = self._assemble(replies, request)
        error = 0.0 if replies.complete else self._relative_error(z, lost, more)
        y = np.empty(z.shape, result if self._dtype.kind == "c" else np.finfo(result).dtype)
        if self._scales is None:
            y[...] = z
        else:
            self._scales.multiply(z, more, y)
        return y.reshape(-1, y.shape[-1])[: self.rows].view(result), error

    def _request(self, x: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
        """Return a copy of x to send, and the exponents taken out of its columns, if any."""
        request = np.array(x, dtype, order="C")
        if self._dtype.kind != "c":
            request = request.view(np.finfo(dtype).dtype)
        largest = scaling.largest_part(request, axis=0)
        if not np.isfinite(largest).all():
            raise ValueError("the vector holds NaN or infinity, which a coded product cannot carry")
        exponents = np.frexp(largest)[1]
        moderate = np.abs(exponents).max() < np.finfo(dtype).maxexp // 4
        if self._scales is None or (moderate and not self._demand.errors):
            return request, None
        scaling.rescale(request, -exponents, request)
        rest = np.frexp(np.linalg.norm(request, axis=0))[1]
        scaling.rescale(request, -rest, request)
        return request, exponents + rest

    def _assemble(self, replies: Replies, request: Array) -> tuple[Array, Array]:
        """Return the scaled product, and the share of each data piece that is missing from it."""
        code = self._layout.code
        plain = replies.complete and not any(len(plan.wanted) for plan in replies.plans.values())
        z, out = self._room(request.shape[1], request.dtype if plain else _double(request.dtype))
        lost, wrong = np.zeros((self._layout.codewords, code.k)), set()
        noise = _FAULT_MARGIN * self._roundings / 2 * accuracy.roundoff(np.float64)
        for codeword, arrived in enumerate(replies.blocks):
            data = out[codeword * code.k : (codeword + 1) * code.k]
            blocks = {i: value.astype(z.dtype, copy=False).ravel() for i, value in arrived.items()}
            if codeword in replies.plans:
                wrong |= self._decode(code, replies, codeword, data, blocks, noise)
            else:  # unchecked pieces may be wrong
                lost[codeword] = code._estimate(data, {} if self._demand.errors else blocks)
        self._blame(wrong)
        return z, lost.ravel()

    def _relative_error(self, z: Array, lost: Array, more: Array | None) -> float:
        """Estimate it by taking the missing rows to be like the rest, for their norms."""
        missing, pieces = self._room(1, np.dtype(np.float64))
        for piece, share in zip(pieces, lost, strict=True):
            piece[...] = share
        missing = missing.reshape(-1)[: self.rows][self._nonzero]
        if not missing.any():
            return 0.0
        exponents = self._exponents[self._nonzero].astype(np.int32)
        sizes = np.abs(z.reshape(-1, z.shape[-1])[: self.rows][self._nonzero]).astype(np.float64)
        if self._scales is None:
            scaling.rescale(sizes, -exponents[:, None], sizes)
        if more is not None:
            scaling.rescale(sizes, more - more.max(), sizes)
        if not sizes.any():
            return 1.0
        energy = ((sizes / sizes.max()) ** 2).sum(axis=1)
        weights = np.ldexp(1.0, 2 * (exponents - exponents.max()))
        absent = energy.sum() / (1 - missing).sum() * (weights @ missing)
        return math.sqrt(absent / (absent + weights @ energy))


class DenseProduct(FloatProduct):
    def __init__(self, pool: Pool, A: Operand, code: str, demand: Demand) -> None:
        super().__init__(pool, A, code, demand, math.prod(A.shape) * A.dtype.itemsize)
        self._always_double |= self.columns > _LONGEST_SINGLE_DENSE_ROW

    @property
    def _height(self) -> int:
        return encoding.piece_rows(self.rows, self._layout)

    def piece_bytes(self) -> float:
        return self._height * self.columns * self._dtype.itemsize

    def _arranged(self, by_row: Array) -> Array:
        count = self._layout.data_pieces
        return np.pad(by_row, (0, self._height * count - self.rows)).reshape(-1, count)

    def _room(self, vectors: int, dtype: np.dtype[Any]) -> tuple[Array, Rows]:
        z = np.empty((self._layout.data_pieces, self._height, vectors), dtype)
        return encoding.in_row_order(z), z.reshape(len(z), -1)

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def load(entries: Array, rows: slice, piece: int, out: Array) -> None:
            if self._scales is None:
                out[...] = entries
            else:
                self._scales.divide(entries, (rows, piece), out)

        work = _double(self._dtype) if self._mixed else self._dtype
        storage = encoding.Storage(DenseBlock, work, self._dtype, work)
        layers = [encoding.Layer(self._layout.code, load)]
        return encoding.encode(A, self._layout, self._shares, layers, storage)


class SparseProduct(FloatProduct):
    """For codes of plain copies. A data piece is a run of rows; all take about the same work."""

    def __init__(self, pool: Pool, A: Operand, code: str, demand: Demand) -> None:
        self._nbytes = A.values.nnz * (A.dtype.itemsize + 4) + 4 * A.shape[0]
        super().__init__(pool, A, code, demand, self._nbytes)
        starts = A.values.indptr
        self._always_double |= bool(np.diff(starts).max(initial=0) > _LONGEST_SINGLE_SPARSE_ROW)
        work = starts + np.arange(len(starts))
        marks = np.linspace(0, work[-1], self._layout.data_pieces + 1)
        edges = np.searchsorted(work, marks).tolist()
        self._spans = [slice(*edges[d : d + 2]) for d in range(self._layout.data_pieces)]

    def piece_bytes(self) -> float:
        return self._nbytes / self._layout.data_pieces

    def _arranged(self, by_row: Array) -> Array:
        return by_row

    def _room(self, vectors: int, dtype: np.dtype[Any]) -> tuple[Array, Rows]:
        z = np.empty((self.rows, vectors), dtype)
        return z, [z[span].reshape(-1) for span in self._spans]

    def _batches(self, A: Operand) -> Iterator[Batch]:
        def piece(number: int) -> Any:
            span = self._spans[number // self._layout.code.n]
            rows = A.values[span].astype(self._dtype, copy=self._scales is not None)
            if self._scales is not None:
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
