"""What LT and LDPC codes share: sparse equations with signs for weights, solved by peeling."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes import accuracy
from codedla.codes.code import Code, Decoding
from codedla.kernels.rows import Peeling, Rows, Schedule, peel_trials, plan_peeling, replay


class PeelingCode(Code):
    """A code defined by one equation for each parity block.

    The symbols are the k data blocks and then the parity. A subclass calls `_define` with each
    equation's symbols, from which peeling must give the parity once the data is known.
    """

    def __init__(self, n: int, k: int, seed: int, systematic: bool) -> None:
        super().__init__(n, k, systematic=systematic)
        self._random = np.random.RandomState(_checks.integer("seed", seed, 0, 2**32 - 1))
        self._first_symbol = 0 if systematic else self.k  # the symbol of coded block 0
        self._symbols = self._first_symbol + self.n

    def _define(self, equations: Sequence[Sequence[int]]) -> None:
        starts = np.cumsum([0, *map(len, equations)], dtype=np.int64)
        members = np.array([symbol for row in equations for symbol in row], np.int64)
        # With random signs, a sum of similar blocks is no larger than its row of the generator.
        self._equations = starts, members, self._random.choice([-1.0, 1.0], len(members))

    def _draws(self, size: int, counts: Sequence[int]) -> Iterator[list[int]]:
        """Yield random sets below ``size``, of the given counts, that cover it evenly."""
        deck: list[int] = []
        for count in counts:
            hand = deck[len(deck) - min(count, len(deck)) :]
            del deck[len(deck) - len(hand) :]
            if len(hand) < count:
                taken = set(hand)
                deck = self._random.permutation(size).tolist()
                extra = [card for card in deck if card not in taken][: count - len(hand)]
                hand, taken = hand + extra, set(extra)
                deck = [card for card in deck if card not in taken]
            yield hand

    @cached_property
    def _encoder(self) -> Schedule:
        data, parity = np.arange(self.k), np.arange(self.k, self._symbols)
        schedule = plan_peeling(self._symbols, self._equations, data, parity)
        assert schedule is not None
        return schedule

    @cached_property
    def _noise(self) -> Array:
        """Noise on each coded block, as large as its row of the generator."""
        parity = accuracy.response(self._encoder, self._symbols - self.k, accuracy.probes(self.k))
        norms = np.concatenate([np.ones(self.k), parity.clip(1)])[self._first_symbol :]
        return accuracy.probes(self.k + self.n)[self.k :] * norms[:, None]

    def _parity(self, out: Rows, data: Rows) -> None:
        replay(self._encoder, out, data)

    def _schedule(self, known: Array, wanted: Array) -> Schedule | None:
        return plan_peeling(self._symbols, self._equations, known + self._first_symbol, wanted)

    def _decodes(self, known: Array) -> bool:
        wanted = self._missing(known)
        return not len(wanted) or self._schedule(known, wanted) is not None

    def _decodes_all(self, known: Array) -> bool:
        symbols = np.zeros(self._symbols, np.uint64)
        for words in known.T:
            symbols[: self._first_symbol], symbols[self._first_symbol :] = 0, words
            peel_trials(symbols, self._equations)
            if (~symbols[: self.k]).any():
                return False
        return True

    def _watcher(self) -> Callable[[int], bool]:
        peeling = Peeling(self._symbols, self.k, *self._equations[:2])
        return lambda index: not peeling.learn(index + self._first_symbol)

    def _solve(self, known: Array, wanted: Array) -> Decoding | None:
        schedule = self._schedule(known, wanted)
        if schedule is None:
            return None
        gain = accuracy.response(schedule, len(wanted), self._noise[known]).max(initial=1.0)
        return Decoding(wanted, known, partial(replay, schedule), float(gain))
