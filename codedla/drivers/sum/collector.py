"""The pieces of a sum that have arrived in one round, and the total that they give."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from codedla.codes.gradient.code import Combination, GradientCode
from codedla.drivers.sum import audit, summands
from codedla.drivers.sum.summands import Plain, Summand
from codedla.drivers.sum.worker import Recall, Weighted
from codedla.pools.work import Adder, Collector

_MOST_NOISE = 1e-10


@dataclass(frozen=True)
class Remarks:
    total: Summand
    error: float
    dispute: range | None


class SumCollector(Adder):
    costly_extras = True

    def __init__(self, code: GradientCode) -> None:
        self._code = code
        self._values: dict[int, Any] = {}
        self._heard: list[audit.Heard] = []
        self._asked: dict[int, int] = {}
        self._combination = Combination([])

    def add(self, worker: int, piece: int, value: Any) -> bool:
        new = piece not in self._values
        self._heard.append(audit.Heard(worker, piece, value))
        self._values.setdefault(piece, value)
        return new

    def enough(self, finished: int) -> bool:
        combination = self._code.combine(self._values)
        self._combination = combination or self._combination
        return combination is not None

    def wanted(self, worker: int) -> list[int]:
        return self._code.wanted(worker, self._values, self._asked)

    def terms(self) -> list[list[int]]:
        return [list(weights) for weights in self._combination.terms]

    def outcome(self) -> Summand | Remarks | None:
        """Return what `decode` does, with anything else that the caller should know."""
        if (total := self.decode()) is None:
            return None
        error, dispute = self.error(total), self.dispute
        return Remarks(total, error, dispute) if error or dispute is not None else total

    def decode(self) -> Summand | None:
        """Return the sum, or None if it takes the code's fallback to get it right."""
        if not self._combination.noise <= _MOST_NOISE:
            return None
        if self._alike is not None and (quick := summands.add_alike(self._alike)) is not None:
            return quick
        total = None
        with np.errstate(all="ignore"):
            for weights in self._combination.terms:
                if list(weights.values()) == [1]:
                    term = self._value(*weights)
                else:
                    term = None
                    for piece, weight in weights.items():
                        term = summands.add(term, self._value(piece), weight)
                total = summands.add(total, term)
            assert total is not None
            if self._code.fallback is not None:
                return self._narrowed(total)
            if self._combination.sampled:
                dtypes = [array.dtype for array in summands.arrays(self._used()[0])]
                return summands.each(
                    lambda a, dtype: a.astype(dtype) if dtype.kind in "fc" else a, total, dtypes
                )
        return total

    @cached_property
    def dispute(self) -> range | None:
        """After the round: some parts for which two workers gave different results."""
        used = sum(map(len, self._combination.terms))
        if len(self._heard) == used or self._code.fallback is not None:
            return None
        return audit.dispute(self._code, self._heard)

    def error(self, total: Summand) -> float:
        if not self._combination.sampled:
            return 0.0
        with np.errstate(all="ignore"):
            return summands.sampling_error(total, self._used(), self._combination.sampled)

    @cached_property
    def _alike(self) -> list[Plain] | None:
        """After the round: the pieces in order, if they have one form and need only be added."""
        terms = self._combination.terms
        if self._combination.sampled or any(list(weights.values()) != [1] for weights in terms):
            return None
        values = [self._values[piece] for weights in terms for piece in weights]
        return values if summands.alike(values) else None

    def _value(self, piece: int) -> Summand | None:
        value = self._values[piece]
        return value.value if isinstance(value, Weighted) else value

    def _used(self) -> list[Any]:
        values = (self._values[piece] for weights in self._combination.terms for piece in weights)
        return [value for value in values if value is not None]

    def _narrowed(self, total: Summand) -> Summand | None:
        """Return a total of weighted pieces in func's dtypes, unless that would be wrong."""
        used: list[Weighted] = self._used()
        dtypes = [np.result_type(*each) for each in zip(*(w.dtypes for w in used), strict=True)]
        largest = max(np.sum([w.magnitudes for w in used], axis=0), default=0.0)
        # Weights turn an infinity into NaN, and large integers into fractions.
        if largest * (self._combination.noise + np.finfo(float).eps) > 0.25:
            return None
        if not all(np.isfinite(array).all() for array in summands.arrays(total)):
            return None
        return summands.each(
            lambda a, dtype: np.asarray(a if dtype.kind in "fc" else np.rint(a), dtype),
            total,
            dtypes,
        )


class TreeCollector(SumCollector):
    """``check`` raises if so many have died that the tree cannot answer."""

    mails = True

    def __init__(self, code: GradientCode, check: Callable[[], None]) -> None:
        super().__init__(code)
        self.heard = len(code.duties)
        self._check = check

    def enough(self, finished: int) -> bool:
        if not (found := super().enough(finished)):
            self._check()
        return found


class PartsCollector(Collector):
    """Gets the parts, or their ``digests``, from the workers that hold them."""

    costly_extras = True

    def __init__(self, held: list[list[int]], digests: bool = False) -> None:
        self._held, self._digests = held, digests
        self._first = {part: w for w, parts in enumerate(held) for part in parts}
        self.found: dict[int, Any] = {}

    def request(self, worker: int) -> Recall:
        own = [part for part in self._held[worker] if self._first[part] == worker]
        return Recall(own, self._digests)

    def add(self, worker: int, piece: int, value: Any) -> bool:
        self.found[piece] = value
        return True

    def enough(self, finished: int) -> bool:
        return len(self.found) == len(self._first)

    def wanted(self, worker: int) -> list[int]:
        return [part for part in self._held[worker] if part not in self.found]

    def parts(self) -> list[Any]:
        return [pickle.loads(self.found.pop(part).data) for part in range(len(self._first))]
