"""`CodedSum`: a function summed over parts of the data, without waiting for stragglers."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from codedla import _checks
from codedla.codes import schemes
from codedla.codes.gradient import schemes as gradient_schemes
from codedla.codes.gradient.code import GradientCode
from codedla.drivers import summands
from codedla.drivers.resident import Resident
from codedla.drivers.sum_block import SumBlock, request_for
from codedla.drivers.sum_pieces import Pieces
from codedla.pools.pool import Pool
from codedla.pools.protocol import Update


class CodedSum(Resident):
    """``f(x)`` is the sum of ``func(x, part)`` over all parts, whoever answers.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    func : callable
        ``func(x, part)`` returns a number, an array or a tuple of those, of the same shapes for
        every part. It must change neither argument, and give the same result on any worker.
    parts : iterable
        Any number of them, of about equal cost. With 8 a worker, many share a straggler's load.
    load : callable, optional
        ``load(part)`` runs once on each worker that holds the part, and ``func`` gets its result.
        So the parts can be file names, and the data never passes through the root.
    stragglers : int
        How many workers may never answer.
    code : str
        ``"repetition"`` (also ``"auto"``), ``"fractional"``, ``"cyclic"``, ``"partial"`` or
        ``"uncoded"``, which are exact; or ``"approximate"`` or ``"ignore"``, which are not.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.
    slowdown : float
        For ``code="partial"``: how many times slower a straggler is expected to be.

    Attributes
    ----------
    error : float
        An estimate of the last call's relative error in the 2-norm. Exact codes give 0.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3, emulate=[0, np.inf, 0]) as pool:  # one never answers
    ...     f = CodedSum(pool, lambda x, part: x * part, range(10), stragglers=1)
    ...     f(np.array([1, 2]))
    array([45, 90])
    """

    def __init__(
        self,
        pool: Pool,
        func: Callable[[Any, Any], Any],
        parts: Iterable[Any],
        *,
        load: Callable[[Any], Any] | None = None,
        stragglers: int = 1,
        code: str = "auto",
        slow_nodes: int = 0,
        slowdown: float = 2.0,
    ) -> None:
        hosts = Pool._checked(pool)._hosts
        _checks.function("func", func)
        if load is not None:
            _checks.function("load", load)
        if not 1 <= _checks.amount("slowdown", slowdown) < np.inf:
            raise ValueError(f"slowdown must be finite and at least 1, not {slowdown}")
        code = "repetition" if code == "auto" else code
        demand = schemes.check(code, hosts, stragglers, slow_nodes, 0, gradient_schemes.NAMES)
        parts = _checks.listed("parts", parts)
        self.error = 0.0
        super().__init__(pool)
        self._code = gradient_schemes.build(code, demand, len(parts), slowdown)
        start = time.monotonic()
        pool._root.store(self._key, self._updates(func, load, parts))
        pool._root.tally.add_code(
            time.monotonic() - start,
            driver="CodedSum",
            code=code,
            rate=self._code.rate,
            stragglers=demand.stragglers,
            slow_nodes=demand.slow_nodes,
            errors=0,
            pieces=max(len(each.own) + len(each.extra) for each in self._code.duties),
        )

    def _updates(self, func: Any, load: Any, parts: list[Any]) -> Iterator[dict[int, Update]]:
        """Yield the blocks, and then a chunk for each worker at a time."""
        codes = [code for code in (self._code, self._code.fallback) if code is not None]
        cost = self._pool.workers / len(parts)
        yield {
            w: partial(_replace, SumBlock(func, load, [code.duties[w] for code in codes], cost))
            for w in range(self._pool.workers)
        }
        held = [duties.chunks() for duties in self._code.duties]
        for turn in range(max(map(len, held))):
            chunks = {w: listed[turn] for w, listed in enumerate(held) if turn < len(listed)}
            yield {
                w: partial(SumBlock.keep, chunk=c, parts=[parts[i] for i in self._code.chunks[c]])
                for w, c in chunks.items()
            }

    def __call__(self, x: Any) -> Any:
        """Return the sum at ``x``, which may be anything that can be pickled."""
        self._check_open()
        pieces = self._round(self._code, x)
        if (total := pieces.decode()) is None:
            assert self._code.fallback is not None
            pieces = self._round(self._code.fallback, x)
            total = pieces.decode()
            assert total is not None
        self.error = pieces.error(total)
        return summands.each(lambda array: array[()], total)

    def _round(self, code: GradientCode, x: Any) -> Pieces:
        pieces, again = Pieces(code), code is not self._code
        self._pool._rounds.run(self._key, request_for(x, again), pieces, again=again, sparing=True)
        return pieces


def _replace(block: SumBlock, before: None) -> SumBlock:
    return block
