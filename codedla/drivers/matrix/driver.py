"""`CodedMatrix`: a matrix spread over a pool, as a SciPy linear operator."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse.linalg import LinearOperator

from codedla import _checks
from codedla._checks import Array
from codedla.codes import schemes
from codedla.codes.layout import Demand
from codedla.drivers.adaptive import Adaptive
from codedla.drivers.matrix import recall, sources, symmetry
from codedla.drivers.matrix.editable import Editable
from codedla.drivers.matrix.float_product import FloatProduct
from codedla.drivers.matrix.parts import local
from codedla.drivers.matrix.parts.source import Parts
from codedla.drivers.matrix.product import Assignment
from codedla.drivers.matrix.stored import Progress, Stored
from codedla.drivers.matrix.symmetry import Symmetry
from codedla.drivers.operands import batches
from codedla.drivers.operands.operand import Operand, dense
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.team import Team

_NAMES = (*schemes.SCHEMES, "short-dot")
_AGREEMENT = 1e-7


class CodedMatrix(Adaptive, Editable):
    """A matrix whose products do not wait for stragglers.

    Each entry of a product is right to 1e-10 (1e-4 if the result is of single precision) times
    the 2-norms of its row and of the vector, whoever answered. A block of vectors takes one round.

    Parameters
    ----------
    pool : pool or Team
        From `run`, or a `LocalPool`. All ranks of a team must pass the same matrix.
    A : array_like, sparse matrix, path or callable, shape (m, n)
        Finite, real or complex. Integers are taken as float64. Under MPI, workers that see a .npy
        file read it themselves. A function ``A(start, stop)`` returns those rows, on the workers.
    stragglers : int
        How many workers may never answer.
    code : str
        ``"mds"``, ``"repetition"``, ``"rs"``, ``"polar"``, ``"lt"``, ``"ldpc"``, ``"short-dot"``,
        ``"exact"`` or ``"uncoded"``. ``"auto"`` is repetition for a sparse A, rs if ``errors`` is
        given, lt for thousands of workers, and otherwise mds. Only repetition and uncoded keep a
        matrix sparse.
    pieces : int, optional
        How many pieces each worker holds, its own share and its redundant work together. The
        default suits the length of a round. 1 gives the classic schemes.
    adjoint : bool
        Also code the transpose, for ``.T``, ``.H`` and ``rmatvec``. It doubles the memory.
    symmetric : bool
        A is symmetric or Hermitian, and so has its adjoint at no cost. Set-up tests that it is.
    errors : int
        How many workers may send wrong replies, beside the stragglers.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.
    privacy : int
        With ``code="exact"``: so many workers together learn nothing about A's entries.
    shape, dtype
        Of a matrix that is given as a function. The default dtype is float64.
    progress : callable, optional
        Called during set-up with the fraction that is done.
    check : bool or "always"
        Test products for silent corruption, and correct them if ``stragglers`` allows. True tests
        as many as 2% of the time pays for. The exact and short-dot codes are not tested.
    adapt : bool
        Between products, rebuild a lost worker's pieces on the others, and let shares follow the
        workers' speeds. Each move costs a set-up.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3, emulate=[0, np.inf, 0]) as pool:  # one never answers
    ...     A = CodedMatrix(pool, [[1, 2], [3, 4]], stragglers=1)
    ...     (A @ [1, 1]).round(9)
    array([3., 7.])
    """

    _suits_teams = True
    _amplifies = True  # see `Assignment`

    def __init__(
        self,
        pool: Pool | Team,
        A: Any,
        *,
        stragglers: int = 1,
        code: str = "auto",
        pieces: int | None = None,
        adjoint: bool = False,
        symmetric: bool = False,
        errors: int = 0,
        slow_nodes: int = 0,
        privacy: int = 0,
        shape: tuple[int, int] | None = None,
        dtype: DTypeLike | None = None,
        progress: Callable[[float], object] | None = None,
        check: bool | str = True,
        adapt: bool = True,
    ) -> None:
        workers = runtime.of(pool)
        if progress is not None:
            _checks.function("progress", progress)
        self._source = source = sources.of(A, shape, dtype, workers.carry)
        self._indexes = batches.index(A, 0), batches.index(A, 1)
        self._sparse = isinstance(source, Operand) and source.sparse
        self._automatic = code == "auto"
        if code == "auto" and (self._sparse or errors):
            code = "repetition" if self._sparse else "rs"
        _checks.choice("check", check, [True, False, "always"])
        self._check = check
        self._code, self._adjoint_too = code, bool(adjoint) and not symmetric
        self._symmetric = bool(symmetric)
        if symmetric:
            symmetry.check_square(source.shape)
        self._asked = stragglers, slow_nodes, errors, privacy, schemes.check_pieces(pieces)
        if _checks.integer("privacy", privacy, 0) and (code != "exact" or pieces not in (None, 1)):
            raise ValueError("privacy needs code='exact', and one piece on each worker")
        if privacy:
            runtime.require_pool(pool, "privacy")
        result = np.dtype(np.int64) if code == "exact" else _checks.floating("A", source.dtype)
        LinearOperator.__init__(self, result, source.shape)
        users_code, adapt = not isinstance(source, Operand), adapt and code != "uncoded"
        options = code, self._asked, adjoint, symmetric, check
        workers.declare("a new CodedMatrix", sources.comparable(source), source.shape, options)
        Adaptive.__init__(self, pool, progress, users_code, adapt=adapt, spare=stragglers)

    @classmethod
    def from_parts(
        cls,
        pool: Pool | Team,
        parts: Iterable[Any],
        load: Callable[[Any], Any],
        *,
        stragglers: int = 1,
        **options: Any,
    ) -> "CodedMatrix":
        """Return the matrix of the rows of each ``load(part)``, stacked in order.

        ``load`` runs on the workers, and the root never holds the matrix.

        Parameters
        ----------
        pool : pool
        parts : iterable
            Anything that can be pickled, such as paths or ranges of rows.
        load : callable
            Returns an array, a sparse matrix or a ``LinearOperator``, of any height and of n
            columns. It is called several times for a part, and must always give the same data.
            Operators that have ``rmatvec`` need no ``adjoint=True``.
        stragglers : int
            How many workers may never answer.
        **options
            As for `CodedMatrix`, but for ``shape``, ``dtype``, and the exact and short-dot codes.

        Examples
        --------
        >>> import codedla
        >>> with codedla.LocalPool(3) as pool:
        ...     A = CodedMatrix.from_parts(pool, [1, 2], lambda k: np.full((k, 2), k))
        ...     (A @ [1, 1]).round(9)
        array([2., 4., 4.])
        """
        source = Parts.of(parts, load, runtime.of(pool).carry)
        return cls(pool, source, stragglers=stragglers, **options)

    @classmethod
    def from_local(
        cls, team: Team, rows: Any, *, stragglers: int = 1, **options: Any
    ) -> "CodedMatrix":
        """Return the matrix of the rows of all ranks of a team, stacked in the order of the ranks.

        No rank holds it whole. Vectors are whole on every rank. It waits for every rank.

        Parameters
        ----------
        team : Team
        rows : array_like, sparse matrix or LinearOperator, shape (count, n)
            This rank's. The counts may differ, or be 0.
        stragglers : int
            How many ranks may never answer.
        **options
            As for `from_parts`.
        """
        with runtime.peers_of(team).lending(local.cut_up(rows)) as loan:
            return cls(team, local.as_parts(loan), stragglers=stragglers, **options)

    def _plan(self, hosts: list[str]) -> Demand:
        stragglers, slow_nodes, errors, privacy, pieces = self._asked
        demand = schemes.check(self._code, hosts, stragglers, slow_nodes, errors, _NAMES)
        self._runtime.tolerate(demand.lost)
        return dataclasses.replace(schemes.with_privacy(demand, privacy), pieces=pieces)

    def _adapted(self, hosts: list[str], shares: tuple[float, ...] | None) -> Demand:
        if shares and not all(product.follows_shares for product in self._products):
            raise ValueError(f"code={self._code!r} has equal shares")
        return dataclasses.replace(self._plan(hosts), shares=shares)

    def _witness(self) -> Array | None:
        if isinstance(self._source, Operand):
            return None
        return self._multiply(np.random.default_rng(0).uniform(-1, 1, (self.shape[1], 1)))

    def _confirm(self, witness: Array | None) -> None:
        if witness is not None:
            gap = np.abs(self._witness() - witness).max(initial=0)
            if not gap <= _AGREEMENT * np.abs(witness).max(initial=0):
                raise ValueError("the matrix's source gives other entries than it did before")

    def _set_up(self, plan: Demand, data: Progress | None) -> list[Coding]:
        self._demand = plan
        wish = sources.Wish(self._code, self._automatic, plan, self._adjoint_too)
        choice = sources.route(self._source, wish, self._runtime, self._new_crew)
        self._source, source, self._transposes = choice.kept, choice.reads, choice.transposes
        if isinstance(self._source, Parts):  # which have only now been loaded
            self.shape, self.dtype = self._source.shape, self._source.dtype
            self._indexes = None, self._source.columns
            if self._symmetric:
                symmetry.check_square(self.shape)
        if self._symmetric and self._symmetry is None and isinstance(source, Operand):
            self._symmetry = symmetry.of_entries(source, self._code == "exact")
        sides = [source]
        if self._adjoint_too and not choice.transposes:
            sides.append(source.transposed())
        terms = choice.code, plan, self._check, self._amplifies
        self._products = [
            choice.kind(Assignment(self._runtime, crew, *terms), each)
            for each in sides
            for crew in [choice.crew or self._new_crew()]
        ]

        def advance(finished: int, done: float) -> None:
            if data is not None:
                data((finished + done) / len(sides))

        codings = [self._products[i].store(A, partial(advance, i)) for i, A in enumerate(sides)]
        self._intact = recall.watch(self._source, self._products[0])
        if self._symmetric and self._symmetry is None:
            product = self._products[0]
            self._symmetry = symmetry.of_products(product.multiply, product.rows, self.dtype)
        return codings

    def _set_up_from(self, source: Callable[[], Operand]) -> None:
        def take() -> None:
            self._source = source()

        with self._runtime.setting_up(), self._runtime.using(self._crews[0].addresses):
            plan = self._plan(runtime.hosts(self._runtime))
            with self._settling(plan, take):
                pass

    def _recall(self) -> None:
        if not self._intact():
            self._source = recall.read_back(self._products[0], self.dtype)

    def close(self) -> None:
        """Free the workers' memory. A matrix that is no longer referred to frees it too."""
        with self._runtime.turn:
            self._products = []
            super().close()
            self._forget_source()

    def estimate(self, x: ArrayLike, deadline: float) -> tuple[Array, float]:
        """Return the best guess of ``A @ x`` from what arrives within ``deadline`` seconds.

        With ``code="polar"`` every entry is approximated. With other codes, entries that arrived
        are right and the rest are zero.

        Returns
        -------
        y : ndarray, shape (m,) or (m, v)
        error : float
            An estimate, not a bound, of ``norm(y - A @ x) / norm(A @ x)``. It is 0 if the product
            could be decoded in time, and 1 if nothing arrived.
        """
        with self._runtime.turn:
            product, given = self._product(0), self._checked(x)
            if not isinstance(product, FloatProduct):
                raise ValueError(f"code={self._code!r} gives no estimates")
            deadline = _checks.amount("deadline", deadline, zero=True)
            self._runtime.declare("an estimate", given)
            y, error = product.estimate(given if given.ndim == 2 else given[:, None], deadline)
        return (y if given.ndim == 2 else y[:, 0]), error

    def __matmul__(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.shape == self.shape[1:]:  # SciPy's checks take microseconds
            with self._runtime.turn:
                self._tend()
                self._runtime.declare("a product", column := x[:, None])
                return self._product(0).multiply(column)[:, 0]
        return super().__matmul__(x)

    def dot(self, x: Any) -> Any:
        if isinstance(x, LinearOperator) or np.isscalar(x):
            return super().dot(x)
        x = self._checked(x)
        return self._matmat(x) if x.ndim == 2 else self._matmat(x[:, None])[:, 0]

    def _checked(self, x: Any) -> Array:
        batches.check_order(self._indexes[1], x)
        x = dense("the vector", x)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(
                f"cannot multiply a matrix of shape {self.shape} by an array of shape {x.shape}: "
                f"it must be ({self.shape[1]},) or ({self.shape[1]}, v)"
            )
        return x

    def _product(self, index: int) -> Stored:
        if not self._products:
            raise ValueError("the matrix is closed")
        if index == len(self._products):
            if self._symmetry is not None:
                return self._products[0]
            if self._transposes:
                return self._products[0].transposed()
            raise NotImplementedError(
                "this CodedMatrix has no transpose or adjoint; create it with adjoint=True, "
                "or with symmetric=True if it is symmetric"
            )
        return self._products[index]

    def _multiply(self, X: Array, index: int = 0) -> Array:
        with self._runtime.turn:
            self._tend()
            self._runtime.declare("a transposed product" if index else "a product", X)
            return self._product(index).multiply(X)

    def _ask(self, index: int, question: Callable[[Stored], Array | None]) -> Array | None:
        """Put a solver's question to the matrix's product, or with 1 to its transpose's."""
        with self._runtime.turn:
            self._tend()
            return question(self._product(index))

    def _matvec(self, x: Array) -> Array:
        return self._matmat(x.reshape(self.shape[1], 1))

    def _matmat(self, X: Any) -> Array:
        return self._multiply(_block(X))

    def _rmatvec(self, x: Array) -> Array:
        return self._rmatmat(x.reshape(x.size, 1))

    def _rmatmat(self, X: Any) -> Array:
        X = _block(X)
        if len(X) != self.shape[0]:
            raise ValueError(
                f"the matrix now has {self.shape[0]} rows, not {len(X)}; after append_rows, "
                "take .T, .H or any other operator that was made from it again"
            )
        if self.dtype.kind == "c" and Symmetry.HERMITIAN not in (self._symmetry or ()):
            return self._multiply(X.conj(), 1).conj()
        return self._multiply(X, 1)

    def _adjoint(self) -> LinearOperator:
        self._product(1)
        return super()._adjoint()

    def _transpose(self) -> LinearOperator:
        self._product(1)
        return super()._transpose()


def _block(X: Any) -> Array:
    X = dense("the vector", X)
    if X.ndim != 2:  # newer SciPy passes on batches of them
        raise ValueError(f"a block of vectors must have 2 dimensions, not shape {X.shape}")
    return X
