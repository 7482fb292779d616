"""A round in which any holder of a piece may answer for it, so that none is waited for."""

import pickle
from collections import Counter
from collections.abc import Collection
from typing import Any

from codedla.codes.layout import Layout
from codedla.pools.work import Collector


class AnyHolder(Collector):
    """Needs an answer for each of the data ``pieces``, or for all, of a layout of copies.

    If ``errors`` workers may be wrong, an answer counts once one more than that have given it.
    """

    def __init__(
        self, layout: Layout, errors: int = 0, pieces: Collection[int] | None = None
    ) -> None:
        self._layout, self._errors = layout, errors
        self._lacking = set(range(layout.data_pieces) if pieces is None else pieces)
        self._votes = Counter[tuple[int, bytes]]()
        self._answers: dict[int, Any] = {}
        self.senders: dict[int, int] = {}  # by data piece
        self.helpers: set[int] = set()  # who were asked for others' pieces

    def add(self, worker: int, piece: int, value: Any) -> bool:
        data_piece = piece // self._layout.code.n
        if data_piece not in self._lacking:
            return False
        if self._errors:
            self._votes[vote := (data_piece, pickle.dumps(value))] += 1
            if self._votes[vote] <= self._errors:
                return True
        self._lacking.remove(data_piece)
        self._answers[data_piece] = value
        self.senders[data_piece] = worker
        return True

    def enough(self, finished: int) -> bool:
        return not self._lacking

    def wanted(self, worker: int) -> list[int]:
        extra = self._layout.held[worker][self._layout.own[worker] :]
        wanted = [piece for piece in extra if piece // self._layout.code.n in self._lacking]
        if wanted:
            self.helpers.add(worker)
        return wanted

    def answers(self) -> list[Any]:
        """Return them in the order of the pieces."""
        return [self._answers[piece] for piece in sorted(self._answers)]
