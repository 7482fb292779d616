"""The schemes that a plan compares, each in several sizes."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from codedla._checks import Array
from codedla.codes import lt, polar, random_mds
from codedla.codes.layout import Demand, Layout
from codedla.stragglers import simulator
from codedla.stragglers.replay import Workload

_MOST_SPARSE_BLOCKS = 128  # their decodability is slow to find
_MOST_COPIES = 4


class Schedule(Protocol):
    def replay(self, times: Array, message_cost: float, adapt: bool = False) -> Array:
        """Return each round's seconds."""


class Candidate(NamedTuple):
    scheme: str
    arguments: dict[str, Any]
    memory: float  # over the uncoded job's
    parity: int  # blocks that take a pass over the whole matrix to encode
    schedule: Schedule


def _matrix(scheme: str, arguments: dict[str, Any], layout: Layout) -> Candidate:
    parity = layout.code.n - layout.code.k if arguments.get("code") == "mds" else 0
    return Candidate(scheme, arguments, 1 / layout.rate, parity, Workload.of_matrix(layout))


def _matrices(scheme: str, code: str, n: int, sizes: set[tuple[int, int]]) -> Iterator[Candidate]:
    for s, pieces in sorted(sizes):
        with contextlib.suppress(ValueError):  # there is no such code
            layout = simulator.matrix_layout(code, n, s, pieces)
            yield _matrix(scheme, {"code": code, "stragglers": s, "pieces": pieces}, layout)


def uncoded(n: int) -> Candidate:
    return _matrix("uncoded", {"code": "uncoded"}, simulator.matrix_layout("uncoded", n, 0, None))


def everything(n: int, memory: float, max_pieces: int) -> Iterator[Candidate]:
    """Yield all candidates within the limits, but for `uncoded` and `sparse_codes`."""
    for candidate in _all(n, memory, max_pieces):
        if candidate.memory <= memory * (1 + 1e-9):
            yield candidate


def _all(n: int, memory: float, max_pieces: int) -> Iterator[Candidate]:
    most = min(n - 1, math.floor(n - n / memory + 1e-9))
    classic = {round(s) for s in (*np.geomspace(1, max(1, most), 8), *np.linspace(1, most, 10))}
    yield from _matrices("classic MDS", "mds", n, {(s, 1) for s in classic if 0 < s <= most})
    counts = {min(max_pieces, count) for count in (2, 4, 8, 16, max_pieces)} - {1}
    spares = random_mds.spares(Demand((0, 0), 1))
    streamed = set()
    for pieces in counts:
        for own in {
            round(each) for each in np.linspace(math.ceil(pieces / memory), pieces - 1, 12)
        }:
            # The most stragglers that leave each worker so many pieces of its own.
            streamed.add((max(1, n - math.ceil((own * n + spares) / pieces)), pieces))
    yield from _matrices("streamed MDS", "mds", n, streamed)
    levels = range(1, min(n, _MOST_COPIES, math.floor(memory + 1e-9)))
    yield from _matrices("classic repetition", "repetition", n, {(s, 1) for s in levels})
    copied = {(s, count - count % (s + 1)) for s in levels for count in counts if count > s}
    yield from _matrices("streamed repetition", "repetition", n, copied)
    for code in ("repetition", "fractional", "cyclic", "partial"):
        for s in levels:
            with contextlib.suppress(ValueError):
                built = simulator.sum_code(code, n, s)
                arguments = {"code": code, "stragglers": s}
                yield Candidate(f"sum: {code}", arguments, s + 1, 0, Workload.of_sum(built))


def sparse_codes(n: int, memory: float, max_pieces: int) -> Iterator[Candidate]:
    """Yield polar and LT codes of about this memory, whatever stragglers they then allow."""
    pieces = max(1, min(max_pieces, _MOST_SPARSE_BLOCKS // n))
    k = math.ceil(n * pieces / memory - 1e-9)
    k = min(n * pieces, k + -k % n) if k > n else k
    deals: dict[str, Callable[[int, int, Demand], Layout]] = {"polar": polar.deal, "LT": lt.deal}
    for scheme, deal in deals.items():
        yield _matrix(scheme, {}, deal(n * pieces, k, Demand((0,) * n, 1, pieces=pieces)))
