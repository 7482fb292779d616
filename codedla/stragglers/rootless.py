"""The schemes of a plan as a team runs them, and the plain program that a team replaces."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from codedla._checks import Array
from codedla.stragglers import teams
from codedla.stragglers.candidates import Candidate, Schedule

# One rank would have to receive all the pieces of these.
_POOLS_ONLY = "sum: fractional", "sum: cyclic", "sum: partial"


class Traffic(NamedTuple):
    nbytes: float  # of a sum
    bandwidth: float  # each rank's

    @property
    def costs(self) -> teams.Costs:
        return teams.Costs(bandwidth=self.bandwidth)


class OnTeam(NamedTuple):
    """The chair waits for pieces as a pool's root does, and then the ranks agree. Nothing moves."""

    schedule: Schedule
    stragglers: int
    traffic: Traffic

    def replay(self, times: Array, message_cost: float, adapt: bool = False) -> Array:
        nbytes, bandwidth = self.traffic
        seconds = self.schedule.replay(times, message_cost)
        agreeing = teams.round_seconds(times.shape[1], nbytes, self.stragglers, self.traffic.costs)
        helped = seconds < times.max(axis=1)  # so some rank has one more piece to send
        return seconds + agreeing + np.where(helped, nbytes / bandwidth, 0)


class PlainMPI(NamedTuple):
    traffic: Traffic

    def replay(self, times: Array, message_cost: float, adapt: bool = False) -> Array:
        adding = teams.allreduce_seconds(times.shape[1], self.traffic.nbytes, self.traffic.costs)
        return times.max(axis=1) + adding


def most_stragglers(ranks: int) -> int:
    return (ranks - 1) // 2


def on_team(found: Iterable[Candidate], ranks: int, traffic: Traffic) -> Iterator[Candidate]:
    """Yield those that a team can run."""
    for each in found:
        stragglers = each.arguments.get("stragglers", 1)
        if stragglers <= most_stragglers(ranks) and each.scheme not in _POOLS_ONLY:
            yield each._replace(schedule=OnTeam(each.schedule, stragglers, traffic))
