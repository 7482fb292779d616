"""Whether and how to code, given a trace."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codedla import _balance, _checks
from codedla._checks import Array
from codedla.stragglers import candidates, rootless, simulator, training
from codedla.stragglers.candidates import Candidate
from codedla.stragglers.replay import FLOPS
from codedla.stragglers.rootless import PlainMPI, Traffic
from codedla.stragglers.rows import LEAST_GAIN, Row
from codedla.stragglers.summary import doubt

FORMAT_VERSION = 1
_SCHEMES = {
    "matrix": ("classic MDS", "streamed MDS", "classic repetition", "streamed repetition"),
    "sparse": ("classic repetition", "streamed repetition"),
    "sum": ("sum: repetition", "sum: fractional", "sum: cyclic", "sum: partial"),
}
_MOST_WORKERS = 2**14
_TIE = 1.01
_SEARCH_ENTRIES = 2**15  # sizes are compared on so many of the times


@dataclass(frozen=True)
class Plan:
    """A table of simulated schemes, and a recommendation. Print it, or call its ``to_dict``.

    Attributes
    ----------
    arguments : dict
        The recommendation, as keywords for the job's driver or for `simulate`.
    speedup : float
        The mean uncoded round over the recommended one.
    break_even : int or None
        Given the job's size: after how many rounds the best code has repaid its set-up.
    """

    arguments: dict[str, Any]
    speedup: float
    break_even: int | None
    _rows: list[Row] = field(repr=False)
    _tried: list[Row] = field(repr=False)
    _advice: str = field(repr=False)
    _about: dict[str, Any] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as plain values, ready for JSON. An infinite time is None."""

        def plain(values: dict[str, Any]) -> dict[str, Any]:
            return {key: None if value == math.inf else value for key, value in values.items()}

        chosen = {"arguments": dict(self.arguments), "speedup": self.speedup}
        return {
            "format": "codedla-plan",
            "format_version": FORMAT_VERSION,
            "simulated": True,
            **plain(self._about),
            "recommendation": plain(chosen | {"break_even": self.break_even, "text": self._advice}),
            "schemes": [plain(asdict(row)) for row in self._rows],
        }

    def __str__(self) -> str:
        lines = [
            f"Simulated seconds a round, at {self._about['message_cost']:g} s a message:",
            f"{'scheme':20}{'mean':>10}{'99%':>10}{'memory':>8}  arguments",
        ]
        for row in self._rows:
            figures = f"{row.scheme:20}{row.mean:10.4g}{row.p99:10.4g}{row.memory:8.2f}"
            lines.append(f"{figures}  {_flags(row.arguments)}".rstrip())
        keywords = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        lines += ["", self._advice]
        if "team" not in self._about:  # the commands run on pools
            lines.append(f"  command line: {_flags(self.arguments)}")
        if self.speedup > 1 or "team" not in self._about:
            lines.append(f"  Python: {keywords}")
        return "\n".join(lines)


def _flags(arguments: dict[str, Any]) -> str:
    return " ".join(f"--{key} {value}" for key, value in arguments.items())


def plan(
    times: ArrayLike,
    *,
    job: str = "matrix",
    memory: float = 3.0,
    max_pieces: int = 16,
    message_cost: float = simulator.MESSAGE_COST,
    size: float | None = None,
    bandwidth: float = 1e9,
    rounds: int | None = None,
    team: bool = False,
    model_size: float | None = None,
) -> Plan:
    """Replay ``times`` under each scheme, and recommend one. That may be not to code.

    Where workers differ steadily, shares follow their speeds, as in `simulate`.

    Parameters
    ----------
    times : array_like, shape (rounds, workers)
    job : {"matrix", "sparse", "sum", "training"}
        A dense or a sparse `CodedMatrix`, a `CodedSum`, or `CodedBackward` on a team beside DDP.
    memory : float
        The most that the workers may hold, as a multiple of the data.
    max_pieces : int
        The most pieces for a matrix on each worker.
    message_cost : float
        The seconds that the root spends on each message.
    size : float, optional
        The data's bytes, to find when the set-up pays for itself.
    bandwidth : float
        The bytes a second that the root sends during set-up, or that each rank of a team sends.
    rounds : int, optional
        How many the job will run. With ``size``, the set-up then counts in the choice.
    team : bool
        Plan for a `Team` in place of a pool, beside a plain MPI program. Training always does.
    model_size : float, optional
        The bytes that a team adds up in each round, which for training are those of the trained
        weights. Training needs it.

    Examples
    --------
    >>> plan([[1.0, 1.0, 1.0, 1.01]]).arguments
    {'code': 'uncoded'}
    >>> plan([[1.0, 1.0, 1.0, 9.0]]).speedup > 6
    True
    """
    table, cost = _checks.times("times", times), simulator.checked_cost(message_cost)
    n = _checks.integer("the number of workers", table.shape[1], 1, _MOST_WORKERS)
    _checks.choice("job", job, (*simulator.JOBS, "training"))
    if _checks.amount("memory", memory) < 1:
        raise ValueError(f"memory is a multiple of the data's size, so at least 1, not {memory}")
    memory, max_pieces = min(memory, n, 16), _checks.integer("max_pieces", max_pieces, 1, 1024)
    nbytes = 0.0 if size is None else _checks.amount("size", size)
    bandwidth = _checks.amount("bandwidth", bandwidth)
    if nbytes == math.inf:
        raise ValueError("size must be finite")
    if rounds is not None and _checks.integer("rounds", rounds, 1) and size is None:
        raise ValueError("rounds needs the job's size too")
    about = {"rounds": len(table), "workers": n, "job": job, "message_cost": cost}
    traffic = _traffic(job, team, model_size, bandwidth)
    if traffic is not None:
        about |= {"team": True, "model_size": traffic.nbytes, "bandwidth": bandwidth}
        nbytes /= n  # the ranks set up side by side
        if job == "training":
            if size is not None:
                raise ValueError("training has no set-up to repay, so it takes no size")
            rows, chosen, advice = training.compare(table, cost, traffic)
            return _conclude(table, rows, [], chosen, advice, None, about)

    def placed(found: Iterable[Candidate]) -> Iterable[Candidate]:
        return found if traffic is None else rootless.on_team(found, n, traffic)

    def set_up(each: Candidate) -> float:
        """Return the seconds beyond the uncoded job's."""
        return nbytes * ((each.memory - 1) / bandwidth + each.parity / 4 / FLOPS)

    def amortised(each: Candidate) -> float:
        return set_up(each) / rounds if rounds else 0.0

    fitting = (c for c in candidates.everything(n, memory, max_pieces) if c.scheme in _SCHEMES[job])
    tried, best = _search(table, placed(fitting), cost, amortised)
    uncoded = candidates.uncoded(n)
    listed = [uncoded if traffic is None else uncoded._replace(schedule=PlainMPI(traffic)), *best]
    if rival := next((each for each in best if each.scheme == "streamed MDS"), None):
        listed += placed(candidates.sparse_codes(n, rival.memory, max_pieces))
    rows = [_replayed(each, table, cost) for each in listed]
    able = [pair for pair in zip(listed, rows, strict=True) if pair[0].scheme in _SCHEMES[job]]
    plain, advice, break_even = rows[0], "Do not code: no code fits these limits.", None
    chosen = plain
    if able:
        code, row = able[_choose([(r.mean + amortised(c), c) for c, r in able])]
        if size is not None and row.mean < plain.mean:
            break_even = max(1, math.ceil(set_up(code) / (plain.mean - row.mean)))
        pays, advice = _judge(plain, row, set_up(code), break_even, rounds)
        chosen = row if pays else plain
        if pays and len(table) < _balance.LEAST_ROUNDS:
            advice += _if_unsteady(plain, row, _replayed(code, table, cost, adapt=False))
    if traffic is None:
        rows.append(Row.of("speculative", simulator.speculative(table, cost), 1.0, {}))
    return _conclude(table, rows, tried, chosen, advice, break_even, about)


def _traffic(job: str, team: bool, model_size: float | None, bandwidth: float) -> Traffic | None:
    """Return None for a pool."""
    if model_size is None:
        if job == "training":
            raise ValueError("training needs model_size (--model-size): the trained weights' bytes")
        return Traffic(0.0, bandwidth) if team else None
    if not (job == "training" or (team and job == "sum")):
        raise ValueError("model_size is for training, or for a sum on a team")
    if _checks.amount("model_size", model_size) == math.inf:
        raise ValueError("model_size must be finite")
    return Traffic(float(model_size), bandwidth)


def _conclude(
    times: Array,
    rows: list[Row],
    tried: list[Row],
    chosen: Row,
    advice: str,
    break_even: int | None,
    about: dict[str, Any],
) -> Plan:
    plain = rows[0]
    if chosen is plain:
        advice = doubt(times) or advice
    rows = [*rows, Row.of("perfect balance", simulator.perfect(times), 1.0, {})]
    speedup = 1.0 if chosen is plain else plain.mean / chosen.mean
    return Plan(chosen.arguments, speedup, break_even, rows, tried, advice, about)


def _if_unsteady(plain: Row, steady: Row, unsteady: Row) -> str:
    if not _TIE * steady.mean < unsteady.mean:
        return ""
    return (
        " That assumes that the same workers stay slow, so that shares can follow, which so few "
        f"rounds cannot show. Otherwise the gain is {plain.mean / unsteady.mean:.3g} times."
    )


def _replayed(each: Candidate, times: Array, cost: float, adapt: bool = True) -> Row:
    seconds = each.schedule.replay(times, cost, adapt)
    return Row.of(each.scheme, seconds, each.memory, each.arguments)


def _search(
    times: Array, found: Iterable[Candidate], cost: float, amortised: Callable[[Candidate], float]
) -> tuple[list[Row], list[Candidate]]:
    """Return a row for every candidate, and the best of each scheme.

    A long trace is sampled evenly by its rounds' slowest time, so that rare bad rounds are seen.
    A short one cannot show that speeds are steady, so its codes are sized as if they were not.
    """
    count = min(len(times), max(32, _SEARCH_ENTRIES // times.shape[1]))
    by_slowest = np.argsort(times.max(axis=1), kind="stable")
    sample = times[np.sort(by_slowest[np.linspace(0, len(times) - 1, count).round().astype(int)])]
    rows: list[Row] = []
    schemes: dict[str, list[tuple[float, Candidate]]] = {}
    for each in found:
        rows.append(_replayed(each, sample, cost, adapt=len(times) >= _balance.LEAST_ROUNDS))
        schemes.setdefault(each.scheme, []).append((rows[-1].mean + amortised(each), each))
    return rows, [scored[_choose(scored)][1] for scored in schemes.values()]


def _choose(scored: list[tuple[float, Candidate]]) -> int:
    """Return the place of the one with the least memory, among those that are about fastest."""
    fastest = min(seconds for seconds, _ in scored)
    close = (place for place, (seconds, _) in enumerate(scored) if seconds <= _TIE * fastest)
    return min(close, key=lambda place: (round(scored[place][1].memory, 6), scored[place][0]))


def _judge(
    plain: Row, best: Row, set_up: float, break_even: int | None, rounds: int | None
) -> tuple[bool, str]:
    """Say whether the best code pays, and why."""
    if best.mean == math.inf:
        return False, "Do not count on coding: in some round, too many workers never answer."
    if not plain.mean > LEAST_GAIN * best.mean:
        saving = max(0.0, 1 - best.mean / plain.mean) if plain.mean else 0.0
        return False, f"Do not code: the best code would save {saving:.1%} of a round."
    repaid = f"{set_up:.3g} s more of set-up, which takes {break_even} rounds to repay"
    if rounds and break_even and break_even >= rounds:
        return False, f"Do not code for {rounds} rounds: {best.scheme} needs {repaid}."
    gain = f"rounds are {plain.mean / best.mean:.3g} times faster"
    gain = "rounds end that uncoded never would" if plain.mean == math.inf else gain
    text = f"Use {best.scheme}: {gain}, for {best.memory:.3g} times the memory."
    return True, f"{text} It needs {repaid}." if break_even else text
