"""Where a model's sums over rows are computed: in this process, by coded sums or by products."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from codedla import _checks
from codedla._checks import Array
from codedla.codes.gradient import copies
from codedla.codes.gradient.code import cut
from codedla.codes.gradient.schemes import INEXACT, NAMES
from codedla.codes.schemes import SCHEMES
from codedla.drivers.matrix.driver import CodedMatrix
from codedla.drivers.sum.driver import CodedSum
from codedla.models import parts
from codedla.models.parts import Part
from codedla.models.sums import Problem, Slab, Sums, by_column, slopes
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.team import Team

_CODES = {
    "sums": NAMES,
    "products": tuple(name for name in SCHEMES if name != "exact"),
}
_PART_ENTRIES = 2**16  # fewer than this cost more in Python than in arithmetic


class _SumOfViews(CodedSum):
    """The caller's data outlives it, so a repair need not bring a copy back from the workers."""

    def __init__(self, pool: Pool | Team, func: Any, views: list[Part], **options: Any) -> None:
        self._views = views
        super().__init__(pool, func, views, **options)

    def _recall(self) -> list[Any]:
        return self._views


class Backend(NamedTuple):
    pool: Any  # a Pool, a Team or None
    route: str  # the estimators' argument
    code: str
    stragglers: int
    slow_nodes: int

    def checked(self) -> "Backend":
        """Return the backend with ``auto`` resolved."""
        if not (self.pool is None or isinstance(self.pool, Pool | Team)):
            raise TypeError(f"pool must be a pool, a Team or None, not {type(self.pool).__name__}")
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

    @property
    def gives_hessians(self) -> bool:
        return self.pool is None or (self.route == "sums" and self.exact)

    @property
    def workers(self) -> int:
        return 1 if self.pool is None else len(runtime.of(self.pool).places())

    @property
    def options(self) -> dict[str, Any]:
        return {"code": self.code, "stragglers": self.stragglers, "slow_nodes": self.slow_nodes}

    @contextlib.contextmanager
    def matrix(self, X: Any, adjoint: bool = True) -> Iterator[Any]:
        """Yield something that multiplies like X."""
        if self.pool is None:
            yield X
        else:
            with CodedMatrix(self.pool, X, adjoint=adjoint, **self.options) as coded:
                yield coded

    @contextlib.contextmanager
    def sums(self, problem: Problem, whole: Part) -> Iterator[Sums]:
        """Send the rows to the workers, and yield `Problem.sums` as a function of the points."""
        if self.route == "products":
            with self._products(problem, whole) as sums:
                yield sums
            return
        rows = len(whole.y)
        runs = cut(range(rows), min(rows, self.workers * self._parts_each(whole.X)))
        views = [whole.between(run.start, run.stop) for run in runs]
        with _SumOfViews(self.pool, problem.sums, views, **self.options) as coded:
            yield coded

    def _parts_each(self, X: Any) -> int:
        if runtime.of(self.pool).emulated_share():
            return copies.MOST_OWN
        least = max(_PART_ENTRIES, 4 * X.shape[1])  # each part adds a whole gradient
        return max(1, min(copies.MOST_OWN, parts.entries(X) // (self.workers * least)))

    @contextlib.contextmanager
    def _products(self, problem: Problem, whole: Part) -> Iterator[Sums]:
        """Coding noise follows a row's norm, so the workers get columns of equal size."""
        X, y, weights = _stacked(problem, whole)
        sizes = np.sqrt(weights @ (X * X))
        sizes[sizes == 0] = 1.0
        X = by_column(np.divide, X, sizes)
        undo = np.append(sizes, 1.0)[:, None]
        with self.matrix(X) as coded:

            def sums(points: Array) -> tuple[Array, Array]:
                values, total = slopes(problem.target.loss, points * undo, Slab(coded, y, weights))
                return values, total * undo

            yield sums


def _stacked(problem: Problem, whole: Part) -> Slab:
    (slab,) = problem.slabs(whole, height=len(whole.y))
    return slab._replace(X=scipy.sparse.csr_array(slab.X)) if _checks.sparse(slab.X) else slab
