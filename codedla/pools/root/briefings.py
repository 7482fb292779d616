"""What each worker must be told of the root's `Surroundings` before its next order."""

from codedla.pools.surroundings import Changes, Surroundings
from codedla.pools.wire.messages import Surround


class Briefings:
    def __init__(self) -> None:
        self.current = self._first = Surroundings.now()
        self.untold: dict[int, Surround] = {}
        self._lent: dict[int, Surroundings] = {}  # what errands have put in place meanwhile

    def change(self, surroundings: Surroundings, workers: int) -> None:
        """Have so many workers do all later orders in these."""
        if not surroundings == self.current == self._first:
            self.untold = dict.fromkeys(range(workers), self._news(surroundings))
            self.current = surroundings

    def prepare(self, worker: int, surroundings: Surroundings) -> None:
        """Have one worker do its next order in these."""
        self.untold[worker] = self._news(surroundings)

    def lend(self, worker: int, surroundings: Surroundings) -> Changes | None:
        """Return what a worker must change for an errand. Its next order changes that back."""
        present = self._lent.get(worker) if worker in self.untold else self.current
        if surroundings == present:
            return None
        self._lent[worker] = surroundings
        self.prepare(worker, self.current)
        return self._news(surroundings).changes

    def take(self, worker: int) -> Surround:
        self._lent.pop(worker, None)
        return self.untold.pop(worker)

    def _news(self, surroundings: Surroundings) -> Surround:
        return Surround(surroundings.since(self._first))
