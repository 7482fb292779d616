"""`CodedDifferences`: the gradient of a black box, from differences along coded directions."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from codedla import _checks
from codedla._checks import Array
from codedla.codes import readout, schemes
from codedla.codes.layout import Demand, Layout
from codedla.drivers.differences.worker import DifferencesBlock, Point, Space
from codedla.drivers.matrix.collector import Decoder, ProductCollector
from codedla.drivers.matrix.worker import Share
from codedla.drivers.operands import batches
from codedla.drivers.resident import Resident, in_turn
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.wire import payloads

_NAMES = ("polar", "mds", "uncoded")
_MOST_GAIN = 1000.0
_MOST_OWN = 8


class CodedDifferences(Resident):
    """``g(x, *args)`` is the gradient of ``func(x, *args)``, whoever answers. It fits ``jac=``.

    It takes central differences, so it is exact for quadratics up to rounding.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    func : callable
        Returns a real number. If it returns m of them, ``g(x)`` is their Jacobian, shape (m, dim).
    dim : int
        The number of entries in x, which may have any shape.
    stragglers : int
        How many workers may never answer.
    step : float, optional
        The most that a coordinate moves. By default a direction's whole length is the cube root of
        the dtype's epsilon, and a coordinate above 1 in size moves so many times further.
    code : {"polar", "mds", "uncoded"}
        Hadamard directions; the coordinates and then random directions; or the coordinates alone.
    basis : array_like, shape (dim, r), optional
        Give the gradient's projection on the span of these columns, from r differences.
    batch : bool
        func takes many points at once, stacked along a first axis.
    bounds : scipy.optimize.Bounds or (low, high) pairs, optional
        func is called only within them. Near one, a gradient takes twice the evaluations.
    dtype : dtype, optional
        The precision that func works in, and gets its points in. The default is that of x.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(3, emulate=[0, np.inf, 0]) as pool:  # one never answers
    ...     CodedDifferences(pool, lambda x: x @ x, 2)([1.0, 2.0]).round(6)
    array([2., 4.])
    """

    def __init__(
        self,
        pool: Pool,
        func: Callable[..., Any],
        dim: int,
        *,
        stragglers: int = 1,
        step: float | None = None,
        code: str = "polar",
        basis: ArrayLike | None = None,
        batch: bool = False,
        bounds: Any = None,
        dtype: DTypeLike | None = None,
        slow_nodes: int = 0,
    ) -> None:
        _checks.function("func", func)
        self._dim = _checks.integer("dim", dim, 1)
        self._step = None if step is None else _checks.amount("step", step)
        if self._step == math.inf:
            raise ValueError("step must be finite")
        self._dtype = None if dtype is None else _real("dtype", dtype)
        self._basis = None if basis is None else _orthonormal(basis, self._dim)
        self._rank = self._dim if self._basis is None else len(self._basis)
        self._limits = None if bounds is None else _limits(bounds, self._dim)
        fixed = [] if self._limits is None else self._limits[0] == self._limits[1]
        if self._basis is not None and self._basis[:, fixed].any():
            raise ValueError("the basis moves a coordinate that the bounds fix")
        self._name = "polar" if code == "auto" else code
        self._batch = bool(batch)
        self._tolerance = (stragglers, slow_nodes)
        self._func = payloads.snapshot(func)
        super().__init__(pool, None)

    def _plan(self, hosts: list[str]) -> tuple[Demand, Layout]:
        demand = schemes.check(self._name, hosts, *self._tolerance, 0, _NAMES)
        readout.check_workers("CodedDifferences", demand.workers)
        # The finest cut that pads least: a padded slot costs a pair of evaluations.
        own = min(
            range(_MOST_OWN, 0, -1), key=lambda o: o * math.ceil(self._rank / (o * len(hosts)))
        )
        demand = dataclasses.replace(demand, own=own, gain=_MOST_GAIN)
        return demand, schemes.layout(self._name, demand)

    def _set_up(self, plan: tuple[Demand, Layout], data: None) -> list[Coding]:
        demand, layout = plan
        self._decoder = Decoder(layout, demand)
        self._crew = self._new_crew()
        code = layout.code
        generator = code.encode(np.eye(code.k))
        self._length = float(np.linalg.norm(generator, axis=1).max())
        # Random signs make the cross terms of an estimate cancel.
        self._signs = np.zeros((math.ceil(self._rank / layout.data_pieces), layout.data_pieces))
        self._signs.ravel()[: self._rank] = np.random.default_rng(0).choice([-1, 1], self._rank)
        space = Space(self._signs, self._basis, self._batch)
        blocks: dict[int, Any] = {}
        for worker, (held, own) in enumerate(zip(layout.held, layout.own, strict=True)):
            rows = {
                p: (slice(p // code.n * code.k, (p // code.n + 1) * code.k), generator[p % code.n])
                for p in held
            }
            share = Share(held, own, layout.piece_cost)
            blocks[worker] = DifferencesBlock(self._func, space, share, rows)
        self._crew.store([blocks], demand=demand)
        pieces = max(map(len, layout.held))
        return [Coding("CodedDifferences", self._name, layout.rate, demand.tolerance, pieces)]

    def __call__(self, x: ArrayLike, *args: Any) -> Array:
        """Return the gradient at x, in x's shape."""
        return self.estimate(x, math.inf, *args)[0]

    @in_turn
    def estimate(self, x: ArrayLike, deadline: float, *args: Any) -> tuple[Array, float]:
        """Return the best gradient from what arrives within ``deadline`` seconds.

        If that cannot be decoded, the polar code gives the structured-evolution estimate of every
        entry. The other codes leave the missing entries zero.

        Returns
        -------
        gradient : ndarray
        error : float
            0 if the gradient was decoded. Otherwise it is approximate, and this estimates its
            relative error, up to 1 if nothing arrived. Entries are weighted by their steps.
        """
        due = time.monotonic() + _checks.amount("deadline", deadline, zero=True)
        point = self._point(x, args)
        collector = ProductCollector(self._decoder, _MOST_GAIN, due=due)
        self._crew.run(point, collector)

        slots, pieces = self._signs.shape
        values = (value for blocks in collector.blocks for value in blocks.values())
        shape = next((value.shape[1:] for value in values if value is not None), ())
        changes = np.empty((pieces, slots * math.prod(shape)))
        zero = np.zeros(changes.shape[1])
        codewords = [
            {index: zero if value is None else value.ravel() for index, value in blocks.items()}
            for blocks in collector.blocks
        ]
        lost, _ = self._decoder.codec.decode(changes, codewords, collector.plans)
        found = changes.reshape(pieces, slots, -1).T * self._signs
        found = found.reshape(len(found), -1)[:, : self._rank]
        with np.errstate(over="ignore"):
            found = np.divide(found, point.steps, np.zeros_like(found), where=point.steps > 0)
        found = found if self._basis is None else found @ self._basis
        if not np.isfinite(found).all():
            message = "overflow in combining func's differences; scale func down"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        error = math.sqrt(np.abs(self._signs).sum(axis=0) @ lost / self._rank)
        return found.reshape((*shape, *np.shape(x))), error

    def _point(self, given: ArrayLike, args: tuple[Any, ...]) -> Point:
        batches.warn_of_labels("x", given, stacklevel=4)
        array = _checks.array("x", given)
        dtype = _real("x", array.dtype) if self._dtype is None else self._dtype
        if array.size != self._dim or array.dtype.kind == "c":
            raise ValueError(f"x must have {self._dim} real entries, not shape {array.shape}")
        x = _checks.numbers("x", array).ravel()
        steps = np.full(
            self._rank, self._step or np.finfo(dtype).eps ** (1 / 3) / self._length, float
        )
        if self._step is None:
            steps *= np.maximum(1, np.abs(x) if self._basis is None else np.abs(x).max())
        centres = [(1.0, x)]
        limits = None
        if self._limits is not None:
            limits = low, high = np.minimum(self._limits[0], x), np.maximum(self._limits[1], x)
            if self._basis is None:
                reach = steps = np.minimum(steps, (high - low) / 4)
            else:
                reach = steps[0] * self._length * np.linalg.norm(self._basis, axis=0)
                shrink = min(1, *((high - low)[reach > 0] / (4 * reach[reach > 0])))
                reach, steps = shrink * reach, shrink * steps
            # Near a bound, take two centres further in, and extrapolate back to x.
            if (shift := x.clip(low + reach, high - reach) - x).any():
                centres = [(2.0, x + shift), (-1.0, x + 2 * shift)]
        shaped = [(weight, centre.reshape(array.shape)) for weight, centre in centres]
        return Point(shaped, steps, limits, dtype, payloads.snapshot(args))


def _real(name: str, given: DTypeLike) -> np.dtype[Any]:
    if (dtype := _checks.floating(name, given)).kind != "f":
        raise TypeError(f"{name} must be real, not {dtype}")
    return dtype


def _orthonormal(basis: ArrayLike, dim: int) -> Array:
    columns = _checks.numbers("basis", _checks.array("basis", basis))
    if columns.ndim != 2 or len(columns) != dim or not 0 < columns.shape[1] <= dim:
        raise ValueError(
            f"basis must have shape ({dim}, r), with r up to {dim}, not {columns.shape}"
        )
    q, r = np.linalg.qr(columns)
    if (np.abs(np.diag(r)) <= 1e-10 * np.linalg.norm(columns, axis=0)).any():
        raise ValueError("the columns of basis must be independent")
    q[~columns.any(axis=1)] = 0
    return np.ascontiguousarray(q.T)


def _limits(bounds: Any, dim: int) -> tuple[Array, Array]:
    try:
        if hasattr(bounds, "lb"):
            sides = [bounds.lb, bounds.ub]
        else:
            pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
            sides = list(zip(*pairs, strict=True))
        low, high = (np.broadcast_to(np.array(side, float).ravel(), dim) for side in sides)
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a Bounds, or {dim} (low, high) pairs") from None
    if not (low <= high).all():
        raise ValueError("bounds must have each low at most its high")
    return low, high
