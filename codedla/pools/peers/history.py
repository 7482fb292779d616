"""The answers that a rank keeps: for its own caller, and for ranks that are behind."""

from codedla.pools.peers.messages import Answer, Minutes
from codedla.pools.wire.payloads import size

_OVERHEAD_BYTES = 1000  # of an answer's Python objects


class History:
    """``limit`` is in bytes for each late rank, and leaves out the newest answer.

    A rank that is *parked* will skip ahead. It gets the answers up to its gap, and those from the
    ``anchor`` on, but none in between.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._ahead: dict[int, Answer] = {}  # that the caller has yet to ask for
        self._ahead_bytes = 0
        self._recent: dict[int, tuple[Answer, int]] = {}  # with the bytes of all before each
        self._bytes = self._bytes_before_newest = 0
        self._old: dict[int, dict[int, Answer]] = {}  # by the rank that was parked
        self._resumes: dict[int, int] = {}  # where those that were parked go on after their gaps
        self._first = 0  # of the recent ones
        self._current = 0  # all but those in `behind` have passed so many rounds
        self.behind: dict[int, int] = {}
        self.parked: set[int] = set()
        self.anchor = 0

    def has_room(self) -> bool:
        """Say whether to take answers that the caller does not need yet."""
        return self._ahead_bytes <= self._limit

    def add(self, number: int, answer: Answer) -> None:
        self._ahead[number] = answer
        self._ahead_bytes += _weight(answer)

    def is_ready(self, number: int) -> bool:
        return number in self._ahead

    def find(self, number: int, rank: int) -> Answer | None:
        if number in self._recent:
            return self._recent[number][0]
        return self._ahead.get(number) or self._old.get(rank, {}).get(number)

    def take(self, number: int) -> Answer:
        """Return the next answer for the caller, and keep it for the others."""
        answer = self._ahead.pop(number)
        weight = _weight(answer)
        self._ahead_bytes -= weight
        self._recent[number] = answer, self._bytes
        self._bytes_before_newest = self._bytes
        self._bytes += weight
        self._follow(number, answer)
        return answer

    def jump(self, number: int, last: Minutes) -> None:
        """Go on at this round, which follows the minutes ``last``, without those before."""
        self._ahead = {k: answer for k, answer in self._ahead.items() if k >= number}
        self._ahead_bytes = sum(map(_weight, self._ahead.values()))
        self._recent.clear()
        self._old.clear()
        self._resumes.clear()
        self.parked.clear()
        self.behind = dict(last.behind)
        self._first = number
        self._current = number - 1

    def clear(self) -> None:
        self._ahead.clear()
        self._recent.clear()
        self._old.clear()

    def passed(self, rank: int) -> int:
        """Return how many rounds a rank is known to have passed."""
        return self.behind.get(rank, self._current)

    def trim(self, passed_by: list[int], gone: set[int]) -> None:
        """Drop what nobody needs, now that each rank is known to have passed so many rounds."""
        first = self._current
        for rank, passed in list(self.behind.items()):
            self.behind[rank] = passed = max(passed, passed_by[rank])
            if rank in gone or passed >= self.anchor:
                self.parked.discard(rank)
            if rank not in gone:
                first = min(first, self._needs(rank))
        for rank, answers in list(self._old.items()):
            if rank in gone or self.passed(rank) > next(reversed(answers)):
                del self._old[rank]
        while self._first < first:
            self._recent.pop(self._first, None)
            self._first += 1

    def overflowing(self, gone: set[int]) -> tuple[int, ...]:
        """Return the ranks whose answers take more than the limit."""
        kept = self.behind.keys() - self.parked - gone
        return tuple(rank for rank in kept if self._since(self._needs(rank)) > self._limit)

    def park(self, rank: int, gap: int) -> None:
        """Set aside what a rank needs to reach round ``gap``, and keep no more for it."""
        if rank in self.behind and rank not in self.parked:
            for number in range(max(self._needs(rank), self._first), gap):
                self._old.setdefault(rank, {})[number] = self._recent[number][0]
            self.parked.add(rank)

    def unpark(self, rank: int) -> None:
        """Keep all from the anchor on for this rank."""
        if rank in self.parked:
            self.parked.remove(rank)
            self._resumes[rank] = self.anchor

    def _needs(self, rank: int) -> int:
        """Return the first of the recent answers that is kept for a rank."""
        if rank in self.parked:
            return self.anchor
        return max(self.passed(rank), self._resumes.get(rank, 0))

    def _follow(self, number: int, answer: Answer) -> None:
        if self.behind or answer.minutes.behind:
            behind = answer.minutes.behind.items()
            self.behind = {rank: max(passed, self.passed(rank)) for rank, passed in behind}
            self.parked &= self.behind.keys()
        self._current = number

    def _since(self, number: int) -> int:
        first = self._recent.get(max(number, self._first))
        return 0 if first is None else self._bytes_before_newest - first[1]


def _weight(answer: Answer) -> int:
    return size(answer.payload) + _OVERHEAD_BYTES
