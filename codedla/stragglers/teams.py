"""What a team's calm round costs beyond the work itself, from the messages that it takes.

It follows the protocol in docs/internals/teams.md stage by stage, and charges each rank for its
messages and its passes over memory. benchmarks/teams.py checks it against real runs.
"""

import math
from typing import NamedTuple

# As in pools/peers/allreduce.py and plenary.py, which a test holds these to.
LEAST_BYTES, LEAST_SLICE_BYTES = 2**16, 2**14
MOST_TABLE_BYTES = 2**23
_ROW = 0.25  # the cost of gathering and adding one, in messages
_MINUTES_BYTES, _PLAN_BYTES = 1, 14  # for each rank


class Costs(NamedTuple):
    """The defaults are those of Python on a server's core, and of a 100 Gbit/s network."""

    call: float = 6e-5  # seconds that any round takes on each rank
    message: float = 1.2e-5  # seconds to send one, and again to receive it
    byte: float = 2e-10  # seconds for a pass over one in memory
    latency: float = 2e-6
    bandwidth: float = 12.5e9  # bytes a second, each way


class _Stage(NamedTuple):
    """All ranks go through it at once. It lasts as long as it keeps the busiest."""

    messages: float  # in all
    nbytes: float  # of each
    busiest: float  # how many of them one rank sends, or receives
    passes: float = 1  # over each, in all


def round_seconds(
    ranks: int,
    nbytes: float,
    stragglers: int = 1,
    costs: Costs = Costs(),  # noqa: B008
    cores: float = math.inf,
) -> float:
    """Return the seconds for a sum of so many bytes, if all ranks share so many ``cores``."""
    own = costs.call + 3 * nbytes * costs.byte  # it digests x, and copies its piece and the answer
    if nbytes < LEAST_BYTES and ranks * nbytes < MOST_TABLE_BYTES:
        return _plenary_seconds(ranks, nbytes, own, costs, cores)
    path, work = own, ranks * own
    for stage in _stages(ranks, nbytes, stragglers):
        handling = stage.passes * stage.nbytes * costs.byte
        each = max(costs.message + handling, stage.nbytes / costs.bandwidth)
        path += costs.latency + stage.busiest * each + costs.message
        work += stage.messages * (2 * costs.message + handling)
    return max(path, work / cores)


def allreduce_seconds(ranks: int, nbytes: float, costs: Costs = Costs()) -> float:  # noqa: B008
    """Return the seconds for MPI's own, by Rabenseifner's algorithm, with a core for each rank."""
    share = (ranks - 1) / ranks * nbytes
    moving = 2 * share * max(costs.byte, 1 / costs.bandwidth)
    return 2 * math.log2(ranks) * costs.latency + moving + share * costs.byte


def _plenary_seconds(ranks: int, nbytes: float, own: float, costs: Costs, cores: float) -> float:
    """Every rank gathers all the others' rows, and then they vote along a tree and back."""
    row = _ROW * costs.message + nbytes * max(2 * costs.byte, 1 / costs.bandwidth)
    work = own + (ranks - 1) * row
    return max(work + 3 * math.log2(ranks) * costs.latency, work * ranks / cores)


def _stages(ranks: int, nbytes: float, stragglers: int) -> list[_Stage]:
    others, minutes = ranks - 1, _MINUTES_BYTES * ranks
    votes = _Stage(2 * stragglers, 0, stragglers)
    chosen = _Stage(others, 0, others)
    if nbytes < LEAST_BYTES:
        stages = [
            _Stage(others, nbytes, others, 2),
            _Stage(others, nbytes + minutes, others),
            votes,
        ]
        return [*stages, chosen] if stragglers > 1 else stages
    adders = min(ranks, nbytes // LEAST_SLICE_BYTES)
    return [
        _Stage(others, 0, others),
        _Stage(others, minutes + _PLAN_BYTES * ranks, others),
        _Stage(adders * others, nbytes / adders, others, 2),
        _Stage(adders * others, nbytes / adders, others),
        votes,
        chosen,
    ]
