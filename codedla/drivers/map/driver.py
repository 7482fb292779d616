"""`CodedMap`: a nonlinear function of a batch, without waiting for stragglers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import readout, schemes
from codedla.codes.layout import Demand
from codedla.codes.nonlinear import lagrange
from codedla.codes.nonlinear.code import Inaccurate, MapCode, UsersCode, map_code
from codedla.codes.nonlinear.interpolation import CURVES, Interpolation
from codedla.codes.nonlinear.private import FixedPoint, PrivateLagrange
from codedla.drivers.map import Outputs
from codedla.drivers.map.arguments import Arguments
from codedla.drivers.map.batch import Batch
from codedla.drivers.map.collector import CodewordsCollector, CopiesCollector, Result
from codedla.drivers.map.sharing import Sharing
from codedla.drivers.map.worker import Batched, MapBlock
from codedla.drivers.resident import Resident, in_turn
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.wire import payloads
from codedla.pools.work import PerWorker

_NAMES = ("lagrange", *CURVES, "repetition", "uncoded")
_MOST_DEGREE = 64


class CodedMap(Resident):
    """``m(xs)`` is ``func(xs)``, with the batch shared among the workers.

    Calls that several threads make at the same time share rounds.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`.
    func : callable or torch.nn.Module
        Maps an array of inputs, shape (count, ...), to an array with a row for each. A row must
        depend on its own input alone. It may take several such arrays, and take or return dicts and
        tuples of them. A module runs in evaluation mode.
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
    threshold : float, optional
        For a learned code: the least confidence, from 0 to 1, with which a reconstruction is
        served. Below it, the call waits for the true output, and asks other workers for that.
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
        threshold: float | None = None,
        slow_nodes: int = 0,
    ) -> None:
        _checks.function("func", func)
        self._degree = 0 if degree is None else _checks.integer("degree", degree, 1, _MOST_DEGREE)
        self._privacy = _checks.integer("privacy", privacy, 0)
        self._bits = _checks.integer("bits", bits, 1)
        self._k = None if k is None else _checks.integer("k", k, 1)
        if deadline is not None:
            deadline = _checks.amount("deadline", deadline, zero=True)
        self._func = Batched(payloads.snapshot(func))
        self._learned = map_code(code, func, self._func) if isinstance(code, UsersCode) else None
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
        self._threshold = 0.0 if threshold is None else self._checked_threshold(threshold)
        self._arguments = Arguments(func, uncoerced=self._name in ("repetition", "uncoded"))
        super().__init__(pool, None)
        self._sharing = Sharing(self._runtime.turn)

    def _checked_threshold(self, threshold: float) -> float:
        if (least := _checks.amount("threshold", threshold, zero=True)) > 1:
            raise ValueError(f"threshold is a probability, so it must be at most 1, not {least}")
        if self._name in CURVES:
            raise ValueError(f"threshold needs a confidence, which code={self._name!r} lacks")
        if self._learned and not self._learned.calibrated:
            raise ValueError(
                "threshold needs a confidence, which codes from the first release lack; "
                "learn the code again"
            )
        return least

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
        code = self._learned
        if code is not None and inputs < code.k and inputs * self._copies() <= code.n:
            return None  # true copies cost less than a group that is mostly padding
        return code

    def _copies(self) -> int:
        code = self._learned
        return 1 + (self._demand.lost if code is None else code.n - code.k)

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

    def __call__(self, /, *xs: Any, **named: Any) -> Any:
        """Return ``func(*xs, **named)``, whose arrays have shape (count, ...)."""
        return self._call(xs, named).ys

    def call(self, /, *xs: Any, **named: Any) -> Outputs:
        """Return ``(ys, reconstructed)``: the outputs, and for each whether it was decoded.

        The others are func's own, from a worker that had the input as it is. The pair also has the
        attribute ``confidence``: for each output, 1 if it is exact, the chance that a learned
        reconstruction agrees with the model, or NaN if that is not known.
        """
        return self._call(xs, named)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outputs:
        xs = self._arguments.read(args, kwargs)
        if len(xs) and not self._privacy:  # whose rounding goes by the whole batch
            found = self._sharing.call(xs, self._rounds)
        else:
            (found,) = self._rounds([xs])
        return Outputs(found.ys.value(), found.reconstructed, found.confidence)

    @in_turn
    def _rounds(self, batches: list[Batch]) -> list[Result]:
        if not len(batches[0]):
            return [Result.true(self._func.apply(batches[0]))]
        if self._name in ("repetition", "uncoded"):
            return self._copied(batches)
        return [self._private(xs) if self._privacy else self._coded(xs) for xs in batches]

    def _copied(self, batches: list[Batch], again: bool = False) -> list[Result]:
        workers = self._demand.workers
        found = []
        for first in range(0, len(batches), workers):
            collector = CopiesCollector(batches[first : first + workers], workers, self._copies())
            self._crew.run(PerWorker(collector.queries), collector, again=again)
            found += collector.results()
        return found

    def _coded(self, xs: Batch) -> Result:
        packed = xs.packed()
        packed = packed.astype(_checks.floating("xs", packed.dtype), copy=False)
        if self._name != "lagrange" and not np.isfinite(packed).all():
            raise ValueError("xs contains NaN or infinity, which would spread to other outputs")
        if self._learned is not None:
            self._learned.check(packed.shape[1:])
        xs = xs.form().unpack(packed)
        if (code := self._code(len(xs))) is None:
            return self._copied([xs])[0]
        try:
            found = self._codewords(packed, xs, code)
        except Inaccurate:
            return self._copied([xs], again=True)[0]
        if (doubtful := found.confidence < self._threshold).any():
            (true,) = self._copied([xs.rows(doubtful)], again=True)
            for ys, better in zip(found.ys.arrays, true.ys.arrays, strict=True):
                ys[doubtful] = better
            found.reconstructed[doubtful] = False
            found.confidence[doubtful] = 1.0
        return found

    def _private(self, xs: Batch) -> Result:
        self._func.takes = xs.form()
        if len({array.dtype.kind == "f" for array in xs.arrays}) > 1:
            raise TypeError("with privacy, the arrays must be all integers or all floats")
        field = FixedPoint(self._func, xs.packed(), self._degree, self._bits)
        code = self._code(len(xs))
        assert code is not None
        found = self._codewords(field.inputs, xs, code)
        return found._replace(ys=found.ys.form().unpack(field.outputs(found.ys.packed())))

    def _codewords(self, packed: Array, xs: Batch, code: MapCode) -> Result:
        collector = CodewordsCollector(
            packed, xs.form(), self._demand.workers, code, self._deadline
        )
        self._crew.run(PerWorker(collector.queries), collector)
        return collector.result(self._func.gave)
