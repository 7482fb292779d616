"""`CodedSum`: a function summed over parts of the data, without waiting for stragglers."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import schemes
from codedla.codes.gradient import copies, moved
from codedla.codes.gradient import schemes as gradient_schemes
from codedla.codes.gradient.code import GradientCode
from codedla.codes.gradient.copies import Copies
from codedla.codes.gradient.tree import Tree
from codedla.codes.layout import Demand
from codedla.drivers.adaptive import Adaptive
from codedla.drivers.resident import in_turn
from codedla.drivers.sum import summands
from codedla.drivers.sum.collector import PartsCollector, Remarks, SumCollector, TreeCollector
from codedla.drivers.sum.summands import Summand
from codedla.drivers.sum.tree_worker import TreeBlock
from codedla.drivers.sum.worker import Request, SumBlock, request_for
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.runtime import Coding
from codedla.pools.team import Team
from codedla.pools.wire import payloads
from codedla.pools.work import Added, PerWorker, Update

_TURNS = 8  # in which a worker gets its own share
_LEAST_GAIN = 0.98  # a new round's length over the old, for shares to move


class _Placement(NamedTuple):
    demand: Demand
    code: GradientCode  # among those that the root hears
    tree: Tree | None
    held: list[list[int]]  # each worker's parts


class CodedSum(Adaptive):
    """``f(x)`` is the sum of ``func(x, part)`` over all parts, whoever answers.

    Parameters
    ----------
    pool : pool or Team
        From `run`, or a `LocalPool`. All ranks of a team must pass the same parts.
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
    fanout : int, optional
        Arrange the workers as a tree, in which the root and each parent have so many children, and
        do without any ``stragglers`` of them. ``code`` applies to the root's; the rest hold copies.
    slow_nodes : int
        How many whole hosts may never answer, instead of the stragglers.
    slowdown : float
        For ``code="partial"``: how many times slower a straggler is expected to be.
    adapt : bool
        Between calls, rebuild a lost worker's parts on the others, and let shares follow the
        workers' speeds. Each move costs a set-up, in which ``load`` runs again.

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

    _suits_teams = True

    def __init__(
        self,
        pool: Pool | Team,
        func: Callable[[Any, Any], Any],
        parts: Iterable[Any],
        *,
        load: Callable[[Any], Any] | None = None,
        stragglers: int = 1,
        code: str = "auto",
        fanout: int | None = None,
        slow_nodes: int = 0,
        slowdown: float = 2.0,
        adapt: bool = True,
    ) -> None:
        workers = runtime.of(pool)
        _checks.function("func", func)
        if load is not None:
            _checks.function("load", load)
        if not 1 <= _checks.amount("slowdown", slowdown) < np.inf:
            raise ValueError(f"slowdown must be finite and at least 1, not {slowdown}")
        self._name = "repetition" if code == "auto" else code
        self._fanout = None if fanout is None else _checks.integer("fanout", fanout, 2)
        inexact = self._name in gradient_schemes.INEXACT
        if fanout is not None:
            runtime.require_pool(pool, "fanout")
            runtime.require_mail(pool, "fanout")
            if inexact or slow_nodes:
                raise ValueError(
                    "fanout needs an exact code, and stragglers rather than slow_nodes"
                )
        parts = _checks.listed("parts", parts)
        self._count = len(parts)
        self._asked = stragglers, slow_nodes
        self._slowdown = slowdown
        self._loads = load is not None
        self._functions = workers.carry((func, load))
        # For a resize. Otherwise the workers have copies of the parts as they are, to give back.
        self._parts = workers.carry(parts) if load is not None or inexact else None
        self.error = 0.0
        self._disputed = False
        # A move would change the others' bits, or they do without more than a set-up can.
        movable = not (inexact or fanout or self._name in ("fractional", "uncoded"))
        workers.declare("a new CodedSum", parts, self._count, self._name, self._asked, slowdown)
        super().__init__(pool, parts, adapt=adapt and movable, spare=stragglers)

    @classmethod
    def from_local(
        cls,
        team: Team,
        func: Callable[[Any, Any], Any],
        parts: Iterable[Any],
        *,
        load: Callable[[Any], Any] | None = None,
        stragglers: int = 1,
        **options: Any,
    ) -> "CodedSum":
        """Return the sum over the parts of all ranks of a team, which each pass their own.

        Other ranks get copies of them, so ``func`` must give the same for a part on any rank.
        It waits for every rank.

        Parameters
        ----------
        team : Team
        func : callable
            As for `CodedSum`. Each rank runs its own, which is never pickled.
        parts : iterable
            This rank's. The ranks may have different numbers of them, or none.
        load : callable, optional
            As for `CodedSum`. It runs on each rank that holds a part.
        stragglers : int
            How many ranks may never answer.
        **options
            As for `CodedSum`, but for ``fanout``.
        """
        if load is not None:
            _checks.function("load", load)
        mine = _checks.listed("parts", parts, empty=True)
        with runtime.peers_of(team).lending(mine) as (tickets, fetch):
            fetched = fetch if load is None else lambda ticket: load(fetch(ticket))
            return cls(team, func, tickets, load=fetched, stragglers=stragglers, **options)

    def _plan(self, hosts: list[str]) -> _Placement:
        demand = schemes.check(self._name, hosts, *self._asked, 0, gradient_schemes.NAMES)
        self._runtime.tolerate(demand.lost)
        fanout = min(self._fanout or len(hosts), len(hosts))
        if demand.stragglers >= fanout:
            raise ValueError(f"stragglers={demand.stragglers} must be less than fanout={fanout}")
        top = dataclasses.replace(demand, hosts=demand.hosts[:fanout])
        if fanout == len(hosts) and self._name == "repetition":
            code: GradientCode = copies.movable(demand, self._count)
        else:
            code = gradient_schemes.build(self._name, top, self._count, self._slowdown)
        if fanout == len(hosts):
            return _Placement(demand, code, None, _held(code))
        tree = Tree(len(hosts), demand.stragglers, _held(code))
        return _Placement(demand, code, tree, [tree.held(worker) for worker in range(len(hosts))])

    def _adapted(self, hosts: list[str], shares: tuple[float, ...] | None) -> _Placement:
        plan = self._plan(hosts)
        if not isinstance(self._code, Copies):
            if shares is not None:
                raise ValueError(f"code={self._name!r} has equal shares")
            return plan
        demand = dataclasses.replace(plan.demand, shares=shares)
        code = moved.moved(self._code, demand)
        if shares and moved.slowest(code, shares) > _LEAST_GAIN * moved.slowest(self._code, shares):
            raise ValueError("the parts are too few")
        return _Placement(demand, code, None, _held(code))

    def _set_up(self, plan: _Placement, data: list[Any]) -> list[Coding]:
        self._demand, self._code, self._tree, self._held = plan
        self._crew = self._new_crew()
        exact = self._name not in gradient_schemes.INEXACT  # so others hold a late worker's parts
        if not self._crew.store(self._updates(data), demand=self._demand if exact else None):
            self._confirm(self._witness())
        rate = self._count / sum(map(len, self._held))
        pieces = max(len(each.own) + len(each.extra) for each in self._code.duties)
        return [Coding("CodedSum", self._name, rate, self._demand.tolerance, pieces)]

    def _updates(self, parts: list[Any]) -> Iterator[dict[int, Update]]:
        """Yield the blocks, and then a few parts for each worker at a time."""
        yield {worker: self._block(worker) for worker in range(len(self._held))}
        size = math.ceil(self._count / (len(self._held) * _TURNS))
        for first in range(0, max(map(len, self._held)), size):
            yield {
                worker: partial(
                    SumBlock.keep, parts={i: parts[i] for i in held[first : first + size]}
                )
                for worker, held in enumerate(self._held)
                if first < len(held)
            }

    def _block(self, worker: int) -> SumBlock:
        codes = [code for code in (self._code, self._code.fallback) if code is not None]
        duties = [code.duties[worker] for code in codes if worker < len(code.duties)]
        chunks = {chunk: self._code.chunks[chunk] for each in duties for chunk in each.chunks()}
        shared = self._functions, duties, chunks, len(self._held) / self._count
        if self._tree is None:
            return SumBlock(*shared)
        node = self._tree.nodes[worker]
        members = self._crew.addresses
        addresses = {w: members[w] for w in (node.parent, *node.children) if w is not None}
        return TreeBlock(worker, node, addresses, self._demand.stragglers, *shared)

    def _recall(self) -> list[Any]:
        if self._parts is not None:
            return payloads.restore(self._parts)
        parts = PartsCollector(self._held)
        self._crew.run(PerWorker(parts.request), parts)
        return parts.parts()

    def _witness(self) -> dict[int, int] | None:
        """Return a digest of each loaded part. A worker that loads it later may find it changed."""
        if not self._loads:
            return None
        new = partial(PartsCollector, self._held, digests=True)
        return self._crew.ask(PerWorker(new().request), new, lambda digests: digests.found)

    def _confirm(self, witness: dict[int, int] | None) -> None:
        if witness is not None:
            updates: dict[int, Update] = {
                worker: partial(SumBlock.confirm, digests={part: witness[part] for part in held})
                for worker, held in enumerate(self._held)
            }
            self._crew.store([updates], demand=self._demand)

    @in_turn
    def __call__(self, x: Any) -> Any:
        """Return the sum at ``x``, which may be anything that can be pickled."""
        self._tend()
        outcome = self._round(self._code, x)
        if outcome is None:
            assert self._code.fallback is not None
            outcome = self._round(self._code.fallback, x)
        assert outcome is not None
        self.error = 0.0
        if isinstance(outcome, Remarks):
            self._heed(outcome)
            outcome = outcome.total
        return summands.result(outcome)

    def _round(self, code: GradientCode, x: Any) -> Summand | Remarks | None:
        again = code is not self._code
        new: Callable[[], SumCollector] = partial(SumCollector, code)
        finish = SumCollector.outcome
        if (peers := self._runtime.peers) is not None:
            self._runtime.declare("a sum", x)
            request: Any = Request(self._runtime.carry(x), again)
            if isinstance(code, Copies) and not again:
                found = peers.add_up(self._crew, request, new, finish)
                return summands.added(*found) if isinstance(found, Added) else found
        else:
            request = request_for(x, again)
        if self._tree is not None:
            new = partial(TreeCollector, code, self._check_tree)
        elif isinstance(code, Copies) and _numbers(request):  # other codes take whoever is first
            return self._crew.repeat(request, new, finish)
        return self._crew.ask(request, new, finish, again=again)

    def _heed(self, remarks: Remarks) -> None:
        self.error = remarks.error
        if not self._disputed and (parts := remarks.dispute) is not None:
            self._disputed = True
            warnings.warn(
                f"two workers disagree on a sum of parts that starts at part {parts.start}, so "
                "the result depends on who answers. Either func keeps state or draws random "
                "numbers that x and the part do not fix, or a worker is faulty",
                RuntimeWarning,
                stacklevel=2,
            )

    def _check_tree(self) -> None:
        if (dead := self._crew.dead()) and self._tree and not self._tree.survives(dead):
            raise self._crew.death_error()


def _held(code: GradientCode) -> list[list[int]]:
    return [[i for chunk in each.chunks() for i in code.chunks[chunk]] for each in code.duties]


def _numbers(request: Any) -> TypeGuard[Array]:
    plain = type(request) is np.ndarray and request.dtype.kind in "biufc"
    return plain and request.flags.c_contiguous
