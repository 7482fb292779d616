"""`CodedMap`: a nonlinear function of a batch, without waiting for stragglers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codedla import _checks
from codedla._checks import Array
from codedla.codes import readout, schemes
from codedla.codes.layout import Demand
from codedla.codes.nonlinear import lagrange
from codedla.codes.nonlinear.code import Inaccurate, MapCode, UsersCode, map_code
from codedla.codes.nonlinear.interpolation import CURVES, Interpolation
from codedla.codes.nonlinear.private import FixedPoint, PrivateLagrange
from codedla.drivers.map import Outputs
from codedla.drivers.map.collector import CodewordsCollector, CopiesCollector
from codedla.drivers.map.worker import Batched, MapBlock
from codedla.drivers.operands import batches
from codedla.drivers.resident import Resident, in_turn
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.wire import payloads
from codedla.pools.work import PerWorker

_NAMES = ("lagrange", *CURVES, "repetition", "uncoded")
_MOST_DEGREE = 64


class CodedMap(Resident):
    """``m(xs)`` is ``func(xs)``, with the batch shared among the workers.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    func : callable or torch.nn.Module
        Maps an array of inputs, shape (count, ...), to an array with a row for each. A row must
        depend on its own input alone. A module runs in evaluation mode.
    stragglers : int
        How many workers may never answer.
    code : str or LearnedCode
        Exact: ``"lagrange"`` for a polynomial, ``"repetition"`` or ``"uncoded"``. Approximate:
        ``"berrut"``, ``"spline"`` or a learned code. ``"auto"`` is lagrange if ``degree`` is given,
        and otherwise repetition.
    degree : int, optional
        The polynomial's total degree in the entries of an input.
    privacy : int
        With lagrange: so many workers together learn nothing about the inputs.
    bits : int
        With privacy: floats are rounded to so many bits of the batch's largest entry.
    k : int, optional
        For berrut and spline: how many blocks share a curve. Fewer are more accurate, and more
        work. The default is half the workers that must answer.
    deadline : float, optional
        For approximate codes: the seconds that a call waits for true outputs. The default is twice
        the time that the other answers took, and 50 ms.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(4, emulate=[0, np.inf, 0, 0]) as pool:  # one never answers
    ...     CodedMap(pool, lambda xs: xs**2 + 1, degree=2)([1, 2, 3]).round(9)
    array([ 2.,  5., 10.])
    """

    def __init__(
        self,
        pool: Pool,
        func: Callable[[Any], Any],
        *,
        stragglers: int = 1,
        code: str | UsersCode = "auto",
        degree: int | None = None,
        privacy: int = 0,
        bits: int = 40,
        k: int | None = None,
        deadline: float | None = None,
        slow_nodes: int = 0,
    ) -> None:
        _checks.function("func", func)
        self._degree = 0 if degree is None else _checks.integer("degree", degree, 1, _MOST_DEGREE)
        self._privacy = _checks.integer("privacy", privacy, 0)
        self._bits = _checks.integer("bits", bits, 1)
        self._k = None if k is None else _checks.integer("k", k, 1)
        if deadline is not None:
            deadline = _checks.amount("deadline", deadline, zero=True)
        self._learned = map_code(code)
        if self._learned is None:
            _checks.choice("code", code, ["auto", *_NAMES])
        self._name = "learned" if self._learned else str(code)
        if self._name == "auto":
            self._name = "lagrange" if degree or privacy else "repetition"
        if self._name == "lagrange" and not degree:
            raise ValueError("code='lagrange' and privacy need a polynomial: give its degree=")
        if privacy and self._name != "lagrange":
            raise ValueError(f"privacy needs code='lagrange', not {self._name!r}")
        if k is not None and self._name not in CURVES:
            raise ValueError(f"k is for the codes {' and '.join(CURVES)}, not {self._name!r}")
        self._tolerance = (stragglers, slow_nodes)
        self._deadline = deadline
        self._func = Batched(payloads.snapshot(func))
        super().__init__(pool, None)

    def _plan(self, hosts: list[str]) -> Demand:
        demand = schemes.check(self._name, hosts, *self._tolerance, 0, [self._name])
        workers = demand.workers
        lost = demand.lost
        code = self._learned
        if self._name == "lagrange" or self._name in CURVES:
            readout.check_workers(f"code={self._name!r}", workers)
        if code is not None and lost > code.n - code.k:
            raise ValueError(f"the code has parity={code.n - code.k}, so cannot do without {lost}")
        what, least = f"k={self._k}", (self._k or 1) + lost
        if code is not None:
            what, least = "the learned code", code.n
        elif self._privacy:
            what = f"privacy={self._privacy} at degree {self._degree}"
            least = self._degree * self._privacy + 1 + lost
        if least > workers:
            raise ValueError(f"{what}, with {lost} silent, needs {least} workers, not {workers}")
        return demand

    def _code(self, inputs: int) -> MapCode | None:
        """Return the code for a batch of so many, or None for plain copies."""
        workers = self._demand.workers
        lost = self._demand.lost
        degree = self._degree
        if self._privacy:
            k = (workers - lost - 1) // degree + 1 - self._privacy
            return PrivateLagrange(workers, min(k, inputs), degree, self._privacy)
        if self._name == "lagrange":
            return lagrange.build(workers, lost, degree, min(workers, inputs))
        if self._name in CURVES:
            k = self._k or max(1, (workers - lost) // 2)
            return Interpolation(CURVES[self._name], workers, min(k, inputs), lost)
        return self._learned

    def _set_up(self, plan: Demand, data: None) -> list[Coding]:
        self._demand = plan
        self._crew = self._new_crew()
        code = self._code(plan.workers)
        func = self._func
        blocks: dict[int, Any] = {
            w: MapBlock(func, func if code is None else code.function(w % code.n, func))
            for w in range(plan.workers)
        }
        self._crew.store([blocks], demand=plan)
        rate = 1 / (plan.lost + 1) if code is None else code.k / code.n
        return [Coding("CodedMap", self._name, rate, plan.tolerance)]

    def __call__(self, xs: ArrayLike) -> Array:
        """Return the outputs for a batch, shape (count, ...)."""
        return self.call(xs).ys

    @in_turn
    def call(self, xs: ArrayLike) -> Outputs:
        """Return ``(ys, reconstructed)``: the outputs, and for each whether it was decoded.

        The others are func's own, from a worker that had the input as it is.
        """
        batches.warn_of_labels("xs", xs, stacklevel=3)
        copies = self._name in ("repetition", "uncoded")
        batch = batches.uncoerced("xs", xs) if copies else _checks.array("xs", xs)
        if not batch.ndim:
            raise ValueError("xs must be a batch, of shape (count, ...), not a single value")
        if not len(batch):
            return Outputs(self._func(batch), np.zeros(0, bool))
        workers = self._demand.workers
        code = self._code(len(batch))
        if self._privacy:
            field = FixedPoint(self._func, batch, self._degree, self._bits)
            assert code is not None
            ys, reconstructed = self._round(CodewordsCollector(field.inputs, workers, code, None))
            return Outputs(field.outputs(ys), reconstructed)
        if code is not None:
            batch = batch.astype(_checks.floating("xs", batch.dtype), copy=False)
            if not (code.exact or np.isfinite(batch).all()):
                raise ValueError("xs contains NaN or infinity, which would spread to other outputs")
            try:
                return self._round(CodewordsCollector(batch, workers, code, self._deadline))
            except Inaccurate:
                pass
        copied = CopiesCollector(batch.copy(), workers, self._demand.lost + 1)
        return self._round(copied, again=code is not None)

    def _round(self, call: CodewordsCollector | CopiesCollector, again: bool = False) -> Outputs:
        self._crew.run(PerWorker(call.queries), call, again=again)
        call.check_labels()
        return Outputs(*call.result())
