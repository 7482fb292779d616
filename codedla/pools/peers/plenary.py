"""A calm round without a chair: all ranks gather all pieces, and vote on what they make of them.

The answer is chosen only if every rank votes for the same one. So a rank that has voted knows the
only answer that can have been chosen this way, and must propose that if it later takes the chair.
Any other rank votes no before it turns to the chair. Whatever happens, each rank starts both of the
round's collectives, since MPI matches them by their order.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from codedla._checks import Array
from codedla.pools.peers.calls import Call, Terms
from codedla.pools.peers.messages import Answer, Kind, Minutes
from codedla.pools.peers.table import Table
from codedla.pools.report import Tally
from codedla.pools.wire.link import Collectives
from codedla.pools.wire.payloads import pack

CALM_ROUNDS = 4  # in a row, after which the next is plenary
MOST_BYTES = 2**23  # of a table
_MOST_TABLES = 8  # for one crew
_LOOK_SECONDS = 5e-4  # between looks at the messages
_ALL_BITS = 2**64 - 1

Tables = dict[Any, Table]


def after_calm(widths: tuple[int, ...], needed: int) -> tuple[int, ...]:
    """Return the minutes' ``widths`` after a calm round, which needed rows of so many bytes."""
    return (*widths[1 - CALM_ROUNDS :], needed)


class Plenaries:
    """One rank's series of them."""

    def __init__(self, collectives: Collectives, rank: int, size: int, tally: Tally) -> None:
        self.collectives = collectives
        self.rank = rank
        self.size = size
        self.tally = tally
        self.most_width = int(min(MOST_BYTES, collectives.most_bytes)) // size
        self.latest = 0, 0  # how many have begun, and the width of the last

    def convene(self, widths: tuple[int, ...]) -> "Plenary | None":
        """Begin one, if the last minutes' ``widths`` call for it."""
        if len(widths) < CALM_ROUNDS or not (width := max(widths)):
            return None
        return self._begin(width)

    def excuse(self, widths: tuple[int, ...]) -> None:
        """Do the least, in a round that this rank will not work on."""
        if (plenary := self.convene(widths)) is not None:
            plenary.withdraw()

    def keep_up(self, latest: tuple[int, int]) -> None:
        """After leaving the team: answer one that another rank has begun since."""
        count, width = latest
        if count > self.latest[0]:
            self._begin(width).withdraw()

    def _begin(self, width: int) -> "Plenary":
        self.latest = self.latest[0] + 1, width
        return Plenary(self, width)


class Plenary:
    """``answer`` is what this rank has voted for."""

    def __init__(self, series: Plenaries, width: int) -> None:
        self._series = series
        self._width = width
        self._gathering = self._voted = self._withdrawn = False
        self.answer: Answer | None = None

    def withdraw(self) -> None:
        """Wait no more, and vote no unless the vote is cast."""
        self._withdrawn = True
        if not self._gathering:
            self._gather(np.zeros((self._series.size, self._width), np.uint8))
        if not self._voted:
            self._vote(np.zeros(2, np.uint64))

    def attend(
        self,
        call: Call,
        terms: Terms,
        pieces: dict[int, Any],
        tables: Tables,
        blamed: list[int],
        seconds: tuple[float, float],
        look: Callable[[], object],
    ) -> bool:
        """Return True if the answer is chosen. It waits for so many ``seconds`` in each stage."""
        series, key = self._series, (self._width, call.kind)
        table = tables.pop(key, None) or Table(series.rank, series.size, self._width)
        said = repr((call.signature, terms.number, terms.next_spare))
        digest = xxh3_64_intdigest(said.encode()) | 1  # which no row of zeros has
        if not table.write(digest, pieces):
            return False
        self._gather(table.rows)
        if not self._wait(seconds[0], look):
            return False  # MPI still holds the table
        tables[key] = table
        if len(tables) > _MOST_TABLES:
            del tables[next(iter(tables))]
        if not table.is_unanimous(digest):
            return False
        answer = _answer(call, terms, table)
        if answer is None or blamed:
            blamed.clear()  # the chair will find them again
            return False
        return self._carry(answer, seconds[1], look)

    def _carry(self, answer: Answer, seconds: float, look: Callable[[], object]) -> bool:
        """A digest and its complement survive a bitwise AND only if all ranks gave the same."""
        digest = 0
        for part in answer.payload:
            digest = xxh3_64_intdigest(part, digest)
        mine = [digest, digest ^ _ALL_BITS]
        self.answer = answer
        self._vote(votes := np.array(mine, np.uint64))
        if not self._wait(seconds, look):
            return False
        if votes.tolist() == mine:
            return True
        self.answer = answer._replace(minutes=answer.minutes._replace(widths=()))
        return False

    def _gather(self, rows: Array) -> None:
        series = self._series
        self._gathering = True
        series.collectives.gather(rows)
        series.tally.bytes_sent += rows.nbytes - self._width
        series.tally.bytes_received += rows.nbytes - self._width

    def _vote(self, words: Array) -> None:
        self._voted = True
        self._series.collectives.conjoin(words)

    def _wait(self, seconds: float, look: Callable[[], object]) -> bool:
        now = time.monotonic()
        end = now + seconds
        while not self._series.collectives.wait(min(end, now + _LOOK_SECONDS)):
            look()
            if self._withdrawn or now >= end:
                return False
            now = time.monotonic()
        return True


def _answer(call: Call, terms: Terms, table: Table) -> Answer | None:
    """Return None if it takes a chair: to ask for more pieces, or to raise an error on all."""
    try:
        if (collector := table.collector(call.new)) is None:
            return None
        payload = pack(call.finish(collector))
    except Exception:
        return None
    minutes = Minutes(
        *(int(Kind.VALUE), call.signature, terms.chair, terms.chair, terms.next_spare),
        used=table.used,
        widths=after_calm(terms.widths, table.needed),
    )
    return Answer(minutes, payload)
