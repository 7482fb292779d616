"""`matmul`: one product of two large matrices, both of them cut."""

import math
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.codes import accuracy, readout, schemes
from codedla.codes.products import two_sided
from codedla.drivers.answers import ReadoutCollector
from codedla.drivers.matmul.worker import Factors
from codedla.drivers.matrix.worker import roundings
from codedla.drivers.operands import batches, row_norms, scaling
from codedla.drivers.operands.operand import Operand
from codedla.kernels.rows import combine
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.work import PerWorker

_MULTIPLY_ADDS = 1e10  # a second, on a worker


def matmul(
    pool: Pool, A: Any, B: Any, *, stragglers: int = 1, code: str = "auto", slow_nodes: int = 0
) -> Array:
    """Return ``A @ B`` in one round, without waiting for any one worker.

    Each entry is right to 1e-10 (1e-4 if the result is of single precision) times the 2-norms of
    its row of A and its column of B. Nothing stays on the workers, so for many products with the
    same A, use a `CodedMatrix`.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    A : array_like or path, shape (m, p)
    B : array_like or path, shape (p, q) or (p,)
        Finite, real or complex. Integers are taken as float64, and sparse matrices are filled in.
    stragglers : int
        How many workers may never answer.
    code : str
        ``"khatri-rao"``, ``"polynomial"``, ``"matdot"``, ``"polar"`` or ``"uncoded"``. ``"auto"``
        is matdot where p is by far the longest dimension, and otherwise khatri-rao.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(5, emulate=[np.inf, 0, 0, 0, 0]) as pool:  # one never answers
    ...     matmul(pool, [[1, 2], [3, 4]], [[0, 1], [1, 0]]).round(9)
    array([[2., 1.],
           [4., 3.]])
    """
    workers = runtime.of(pool)
    runtime.require_pool(pool, "matmul")
    with workers.turn:
        hosts, crew = runtime.hosts(workers), workers.crew()
    demand = schemes.check(code, hosts, stragglers, slow_nodes, 0, two_sided.SCHEMES)
    readout.check_workers("matmul", demand.workers)
    left = Operand.of(A)
    batches.check_order(batches.index(A, 1), B)
    B = Operand.read("B", B)
    vector = B.ndim == 1
    right = Operand.of(B[:, None] if vector else B, "B")
    (m, p), q = left.shape, right.shape[1]
    if right.shape[0] != p:
        raise ValueError(f"cannot multiply A, of shape {left.shape}, by B, of shape {B.shape}")
    dtype = np.promote_types(left.dtype, right.dtype)
    if not m * p * q:
        return np.zeros((m, *B.shape[1:]), dtype)

    sides = _Side.of(left, "A", "row"), _Side.of(right.transposed(), "B", "column")
    # Both sides are scaled, so their rows' norms may each be a half.
    limit = accuracy.gain_limit(np.float64, 2 * roundings(p))
    seconds = workers.emulated_share() or m * p * q / (demand.workers * _MULTIPLY_ADDS)
    chosen = two_sided.build(
        code, two_sided.Problem((m, p, q), len(hosts), demand.lost, limit, seconds)
    )
    work = dtype if code == "uncoded" else np.promote_types(dtype, np.float64)
    rows, inner, columns = chosen.cuts
    firsts = _coded(chosen.left, sides[0].blocks(rows, inner, work, False))
    others = _coded(chosen.right, sides[1].blocks(columns, inner, work, True))
    cost = demand.workers / math.prod(chosen.cuts)

    def factors(w: int) -> Factors:
        return Factors(firsts[w], others[w], cost) if w < len(firsts) else Factors(None, None, 0)

    answers = ReadoutCollector(chosen.readout, limit, chosen.plain)
    crew.run(PerWorker(factors), answers)
    rate = math.prod(chosen.cuts) / len(firsts)
    workers.record([Coding("matmul", chosen.name, rate, demand.tolerance)], 0.0)
    C = np.empty((m, q), dtype)
    for number, block in enumerate(answers.decode()):
        (top, start), (height, width) = divmod(number, columns), block.shape
        spans = slice(top * height, (top + 1) * height), slice(start * width, (start + 1) * width)
        _unscale(
            block, C[spans], *(side.scales(span) for side, span in zip(sides, spans, strict=True))
        )
    return C[:, 0] if vector else C


class _Side(NamedTuple):
    """A, or the transpose of B, and the sizes of its rows."""

    operand: Operand
    exponents: Array
    signs: Array

    @classmethod
    def of(cls, operand: Operand, name: str, line: str) -> "_Side":
        exponents, nonzero = row_norms.exponents(row_norms.log_norms(operand), name, line)
        return cls(operand, exponents, nonzero.astype(np.int8))

    def scales(self, rows: slice, power: int = 1) -> scaling.RowScales:
        return scaling.RowScales.of(power * self.exponents[rows], self.signs[rows])

    def blocks(self, outer: int, inner: int, dtype: np.dtype[Any], transposed: bool) -> Array:
        """Return its blocks, with rows scaled to about unit norm, and padded with zeros."""
        shape = self.operand.shape
        height, width = math.ceil(shape[0] / outer), math.ceil(shape[1] / inner)
        blocks = np.zeros((outer * inner, *(height, width)[:: -1 if transposed else 1]), dtype)
        for number, block in enumerate(blocks):
            top, left = divmod(number, inner)
            rows = slice(top * height, (top + 1) * height)
            tile = self.operand.tile(rows, slice(left * width, (left + 1) * width))
            if tile.size:
                out = (block.T if transposed else block)[: len(tile), : tile.shape[1]]
                self.scales(rows, -1).apply(
                    tile.astype(np.result_type(tile, dtype), copy=False), out
                )
        return blocks


def _coded(weights: Array, blocks: Array) -> list[Array]:
    """Return each worker's combination. A plain block is not copied."""
    plain = (np.count_nonzero(weights, axis=1) == 1) & (weights.max(axis=1) == 1)
    mixed = np.empty((np.count_nonzero(~plain), *blocks.shape[1:]), blocks.dtype)
    combine(weights[~plain], [b.ravel() for b in mixed], blocks.reshape(len(blocks), -1))
    rest = iter(mixed)
    return [
        blocks[row.argmax()] if p else next(rest) for row, p in zip(weights, plain, strict=True)
    ]


def _unscale(block: Array, out: Array, rows: scaling.RowScales, columns: scaling.RowScales) -> None:
    if not out.size:
        return
    block = block[: len(out), : out.shape[1]]
    moderate = max(np.abs(each.exponents).max() for each in (rows, columns)) < 500
    if moderate and columns.factors is not None:
        rows.apply(block * columns.factors.T, out)
    else:
        rows.apply(block * columns.signs, out, columns.exponents)
