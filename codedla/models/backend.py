"""Where a model's sums over rows are computed: in this process, by coded sums or by products."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse

from codedla import _checks
from codedla._checks import Array
from codedla.codes.gradient import copies
from codedla.codes.gradient.code import cut
from codedla.codes.gradient.schemes import INEXACT, NAMES
from codedla.codes.schemes import SCHEMES
from codedla.drivers.matrix.driver import CodedMatrix
from codedla.drivers.sum.driver import CodedSum
from codedla.models import losses
from codedla.models.losses import Loss, Part
from codedla.pools import runtime
from codedla.pools.pool import Pool

_CODES = {
    "sums": NAMES,
    "products": tuple(name for name in SCHEMES if name != "exact"),
}
_PART_ENTRIES = 2**16  # fewer than this cost more in Python than in arithmetic


class Backend(NamedTuple):
    pool: Pool | None
    route: str  # the estimators' argument
    code: str
    stragglers: int
    slow_nodes: int

    def checked(self) -> "Backend":
        """Return the backend with ``auto`` resolved."""
        if not (self.pool is None or isinstance(self.pool, Pool)):
            raise TypeError(f"pool must be a pool or None, not {type(self.pool).__name__}")
        _checks.integer("stragglers", self.stragglers, 0)
        _checks.integer("slow_nodes", self.slow_nodes, 0)
        _checks.choice("route", self.route, ["auto", *_CODES])
        names = list(_CODES) if self.route == "auto" else [self.route]
        codes = dict.fromkeys(code for name in names for code in _CODES[name])
        _checks.choice("code", self.code, ["auto", *codes])
        return self._replace(route=next(n for n in names if self.code in ("auto", *_CODES[n])))

    @property
    def exact(self) -> bool:
        return self.pool is None or self.code not in INEXACT

    @contextlib.contextmanager
    def matrix(self, X: Any, adjoint: bool = True) -> Iterator[Any]:
        """Yield something that multiplies like X."""
        if self.pool is None:
            yield X
        else:
            with CodedMatrix(self.pool, X, adjoint=adjoint, **self._options()) as coded:
                yield coded

    @contextlib.contextmanager
    def sums(self, loss: Loss, X: Any, y: Array) -> Iterator[Callable[[Array], Array]]:
        """Yield `losses.sums` over all rows, as a function of the points."""
        if self.pool is None or self.route == "products":
            with self.matrix(X) as matrix:
                yield lambda points: losses.sums(loss, points, Part(matrix, y))
            return
        runs = cut(range(len(y)), min(len(y), self.pool.workers * _parts_each(self.pool, X)))
        parts = [Part(X[run.start : run.stop], y[run.start : run.stop]) for run in runs]
        with CodedSum(self.pool, partial(losses.sums, loss), parts, **self._options()) as coded:
            del parts
            yield coded

    def _options(self) -> dict[str, Any]:
        return {"code": self.code, "stragglers": self.stragglers, "slow_nodes": self.slow_nodes}


def _parts_each(pool: Pool, X: Any) -> int:
    if runtime.of(pool).emulated_share():
        return copies.MOST_OWN
    entries = X.nnz if scipy.sparse.issparse(X) else X.size
    least = max(_PART_ENTRIES, 4 * X.shape[1])  # each part adds a whole gradient
    return max(1, min(copies.MOST_OWN, entries // (pool.workers * least)))
