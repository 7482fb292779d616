"""After a product has failed its test: whose replies were wrong, and what the right answer is."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from codedla._checks import Array
from codedla.codes.layout import Demand, Layout
from codedla.pools.work import Collector

_MOST_TRIALS = 1000

Piece: TypeAlias = tuple[int, int, Array]  # its sender, its number and its value
# Decodes from the first of these pieces that suffice. It gives the misfit and the product.
Trial: TypeAlias = Callable[[list[Piece]], tuple[float, Array] | None]


class Verdict(NamedTuple):
    product: Array
    culprits: tuple[int, ...]


class Inquest(Collector):
    """Asks for every piece, until leaving out some workers gives a product that passes the test.

    The pieces that failed come first in each trial, since a fault may not happen twice.
    """

    def __init__(self, layout: Layout, demand: Demand, failed: list[Piece], trial: Trial) -> None:
        self._layout, self._demand, self._failed, self._trial = layout, demand, failed, trial
        self._fresh: list[Piece] = []
        self._tried = demand.workers - demand.lost - 1  # workers that had finished by then
        self.verdict: Verdict | None = None

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self._fresh.append((worker, piece, value))
        return False

    def wanted(self, worker: int) -> list[int]:
        return self._layout.held[worker][self._layout.own[worker] :]

    def enough(self, finished: int) -> bool:
        if finished > self._tried:
            self._tried = finished
            self.verdict = self._judge()
        return self.verdict is not None or finished == self._demand.workers

    def _judge(self) -> Verdict | None:
        old = {piece for _, piece, _ in self._failed}
        evidence = self._failed + [each for each in self._fresh if each[1] not in old]
        # Fresh pieces are of double precision, so they can be decoded where the others cannot.
        trials = itertools.chain(self._trials(evidence), self._trials(self._fresh))
        return next(filter(None, trials), None)

    def _trials(self, pieces: list[Piece]) -> Iterator[Verdict | None]:
        """Yield the best verdict with no culprit, then with one, and so on."""
        senders = sorted({worker for worker, _, _ in pieces})
        for count in range(self._demand.lost + 1):
            best, verdict = 1.0, None
            for culprits in itertools.islice(itertools.combinations(senders, count), _MOST_TRIALS):
                found = self._trial([each for each in pieces if each[0] not in culprits])
                if found is not None and found[0] <= best:
                    best, verdict = found[0], Verdict(found[1], culprits)
            yield verdict
