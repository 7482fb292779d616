"""Which solver takes which problem, and when a Hessian is worth forming.

The choice follows from the problem's size and never from the clock, so it is the same on every
run, and on every rank of a team.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from codedla._checks import Array
from codedla.models import losses
from codedla.models.backend import Backend
from codedla.models.census import Census
from codedla.models.objective import Objective, Penalty
from codedla.models.solvers import gradient
from codedla.models.solvers.gradient import Result, Seen
from codedla.models.solvers.newton import newton
from codedla.models.sums import DENSE_ENOUGH

Run: TypeAlias = Callable[[Objective, Array, float, int, Seen], Result]

_MOST_UNKNOWNS = 2048
_MOST_REPLY_BYTES = 2**28  # of Hessians, from all workers together
_FEW_GRADIENTS = 8  # hardly any fit gets by on so few
_FACTORINGS = 20  # that a step with bounds or an L1 penalty usually takes


class Solver(NamedTuple):
    run: Run
    tol: float  # the default
    takes: tuple[str, ...]  # beyond a plain quadratic
    hessian_cost: float = math.inf  # in gradients


_SMOOTH = "this loss"
_BOUNDS = "bounds"
_L1 = "an L1 penalty"
_ESTIMATES = "an approximate code"
_ALL = (_SMOOTH, _BOUNDS, _L1, _ESTIMATES)
# By preference: the first that takes a problem is the default, as long as it forms no Hessian.
SOLVERS = {
    "cg": Solver(gradient.cg, 1e-12, ()),
    "lbfgs": Solver(gradient.lbfgs, 1e-7, (_SMOOTH, _BOUNDS)),
    "newton-cg": Solver(gradient.newton_cg, 1e-7, (_SMOOTH,)),
    "proximal": Solver(gradient.proximal, 1e-7, (_SMOOTH, _BOUNDS, _L1)),
    "nesterov": Solver(partial(gradient.descent, accelerated=True), 1e-7, _ALL),
    "gd": Solver(partial(gradient.descent, accelerated=False), 1e-7, _ALL),
    "newton": Solver(newton, 1e-7, (_SMOOTH, _BOUNDS, _L1)),
}


def choose(
    name: str, loss: losses.Loss, penalty: Penalty, census: Census, backend: Backend
) -> Solver:
    quadratic = isinstance(loss, losses.Squared)
    has = not quadratic, penalty.bounded, penalty.l1 > 0, not backend.exact
    needs = [need for need, present in zip(_ALL, has, strict=True) if present]
    able = [each for each, solver in SOLVERS.items() if set(needs) <= set(solver.takes)]
    if name not in ("auto", *able):
        lacking = next(need for need in needs if need not in SOLVERS[name].takes)
        raise ValueError(f"solver={name!r} does not take {lacking}; use {', '.join(able)}")
    if name not in ("auto", "newton"):
        return SOLVERS[name]
    plain = SOLVERS[able[0]]
    constrained = _BOUNDS in needs or _L1 in needs
    unknowns = (census.features + 1) * (loss.outputs if constrained else loss.coupled)
    cost = _hessian_cost(census, loss, backend.workers, unknowns, constrained)
    second = SOLVERS["newton"]._replace(tol=plain.tol, hessian_cost=cost)
    if name == "newton":
        _check_newton(backend, unknowns)
        return second
    replies = 4 * backend.workers * loss.grams * (census.features + 1) ** 2
    if not backend.gives_hessians or unknowns > _MOST_UNKNOWNS or replies > _MOST_REPLY_BYTES:
        return plain
    if cost <= _FEW_GRADIENTS:
        return second
    return second._replace(run=partial(_newton_if_slow, plain.run, round(cost)))


def _check_newton(backend: Backend, unknowns: int) -> None:
    if not backend.gives_hessians:
        raise ValueError("solver='newton' needs route='sums' and a gradient code; use 'auto'")
    if unknowns > _MOST_UNKNOWNS:
        raise ValueError(
            f"solver='newton' takes up to {_MOST_UNKNOWNS} unknowns, not {unknowns}; use 'auto'"
        )


def _hessian_cost(
    census: Census, loss: losses.Loss, workers: int, unknowns: int, constrained: bool
) -> float:
    """Return a Hessian's time over a gradient's. The terms are rough nanoseconds on one core."""
    rows = census.rows / workers
    filled = census.entries / sum(census.stored) + 1
    width = census.features + 1
    for_entry = (1 + loss.outputs) * (1 if census.sparse else 0.4)
    one_gradient = 2e5 + rows * (filled * for_entry + 10 * loss.outputs)
    for_row = width * (2 + width / 35) if filled >= DENSE_ENOUGH * width else 8 * filled**2
    messages = width**2 * (20 + 2 * workers)
    factoring = unknowns**3 / 50 * (_FACTORINGS if constrained else 1)
    return 1 + (loss.grams * (rows * for_row + messages) + factoring) / one_gradient


def _newton_if_slow(
    first: Run, budget: int, f: Objective, x: Array, tol: float, max_iter: int, seen: Seen
) -> Result:
    """Give a solver without Hessians the time that one would take. Easy problems need no more."""
    count = 0

    def counted(x: Array) -> None:
        nonlocal count
        count += 1
        seen(x)

    x, done = first(f, x, tol, min(budget, max_iter), counted)
    if done or count >= max_iter:
        return x, done
    return newton(f, x, tol, max_iter - count, seen)
