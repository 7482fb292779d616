"""A worker's side of a sum over a tree.

The root's children answer it as in any sum, but get each total with their own children's help. All
other workers only read letters: an `Ask` from their parent, and an `Answer` from a child.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from codedla import _lateness
from codedla.codes.gradient.code import Weights
from codedla.codes.gradient.tree import Node
from codedla.drivers.sum import summands
from codedla.drivers.sum.summands import Summand
from codedla.drivers.sum.worker import Recall, SumBlock, Total, argument
from codedla.pools.work import Collect, Post, Work

Tag: TypeAlias = tuple[int, ...]


class Ask(NamedTuple):
    """All that the parent wants now, in place of what it wanted before."""

    request: Any  # only in a round's first letter
    totals: dict[Tag, list[int]]  # of these parts


class Answer(NamedTuple):
    tag: Tag
    total: Summand | None


class _Withdrawn(Exception):
    """The parent no longer wants the total in hand."""


class TreeBlock(SumBlock):
    def __init__(
        self, worker: int, node: Node, addresses: dict[int, int], stragglers: int, *shared: Any
    ) -> None:
        super().__init__(*shared)
        self._worker = worker
        self._node = node
        self._addresses = addresses
        self._stragglers = stragglers

    def own(self, request: Any) -> Work:
        self._request = request
        self._turn = 0
        self._informed: set[int] = set()  # the children who have the request
        self._asked: dict[int, dict[Tag, list[int]]] = {}
        self._answers: dict[Tag, Summand | None] = {}
        self._wanted: dict[Tag, list[int]] = {}
        self._current: Tag | None = None
        direct = self._node.parent is None or isinstance(request, Recall)
        return super().own(request) if direct else self._help(self._node.parent)

    def _help(self, parent: Any) -> Work:
        done = set()
        arguments: list[Any] = []  # x, once it is needed; it may be None
        while True:
            self._current = tag = next((tag for tag in self._wanted if tag not in done), None)
            if tag is None:
                yield from self._read(1)
                continue
            if not arguments:
                arguments.append(argument(self._request))
            try:
                total = yield from self._total(arguments[0], self._wanted[tag])
            except _Withdrawn:
                yield from self._ask({})
            else:
                done.add(tag)
                yield Post(self._addresses[parent], Answer(tag, total), guarded=True)

    def _plain(self, x: Any, weights: Weights) -> Total:
        return self._total(x, [part for chunk in weights for part in self._chunks[chunk]])

    def _total(self, x: Any, parts: Sequence[int]) -> Total:
        start = time.monotonic()
        self._turn += 1
        self._answers = {}
        # A child's share has the tag (turn, child), and a group of it (turn, *its holders).
        shares: dict[int, dict[Tag, list[int]]] = defaultdict(lambda: defaultdict(list))
        for part in parts:
            holders = self._node.holders[part]
            shares[holders[0]][(self._turn, *holders)].append(part)
        mine = shares.pop(self._worker, {})
        asks: dict[int, dict[Tag, list[int]]] = {
            child: {(self._turn, child): [part for group in groups.values() for part in group]}
            for child, groups in shares.items()
        }
        yield from self._ask(asks)
        total = yield from self._local(x, [part for group in mine.values() for part in group])

        release = math.inf  # when the copies start; 0 once they have
        count = -1
        while late := [child for child in shares if not self._has(child, shares[child])]:
            if len(late) != count and len(late) <= self._stragglers and release:
                count = len(late)
                release = start + _lateness.due(time.monotonic() - start, _lateness.HOLD_SECONDS)
            if release and time.monotonic() >= release:
                release = 0.0
                yield from self._replace(x, {child: shares[child] for child in late}, asks)
            else:
                yield from self._read(1, release - time.monotonic() if release else math.inf)
        yield from self._ask({})
        for child, groups in shares.items():
            whole = self._turn, child
            for tag in [whole] if whole in self._answers else groups:
                total = summands.add(total, self._answers[tag])
        return total

    def _has(self, child: int, groups: Iterable[Tag]) -> bool:
        return (self._turn, child) in self._answers or all(tag in self._answers for tag in groups)

    def _replace(
        self,
        x: Any,
        late: dict[int, dict[Tag, list[int]]],
        asks: dict[int, dict[Tag, list[int]]],
    ) -> Work:
        """Have the holders of copies do the late children's shares."""
        asks = {child: dict(asks[child]) for child in late}
        for groups in late.values():
            for tag, group in groups.items():
                for holder in tag[2:]:
                    asks.setdefault(holder, {})[tag] = group
        mine = asks.pop(self._worker, {})
        yield from self._ask(asks)
        for tag, group in mine.items():
            if not self._has(tag[1], [tag]):
                self._answers[tag] = yield from self._local(x, group)

    def _local(self, x: Any, parts: list[int]) -> Total:
        total = yield from self._add_up(x, parts)
        return summands.add(None, total) if len(parts) == 1 else total

    def _after_part(self) -> Work:
        yield from super()._after_part()
        yield from self._read(0)

    def _ask(self, asks: dict[int, dict[Tag, list[int]]]) -> Work:
        """Tell the children what is wanted now: nothing, from those who are not in ``asks``."""
        busy = [child for child, tags in self._asked.items() if tags.keys() - self._answers.keys()]
        for child in dict.fromkeys([*asks, *busy]):
            letter = Ask(None if child in self._informed else self._request, asks.get(child, {}))
            yield Post(self._addresses[child], letter, guarded=True)
            self._informed.add(child)
        self._asked = asks

    def _read(self, least: int, seconds: float = math.inf) -> Work:
        letters: list[Ask | Answer] = []
        yield Collect(least, letters, seconds)
        for letter in letters:
            if isinstance(letter, Answer):
                self._answers[letter.tag] = letter.total
            else:
                self._wanted = letter.totals
                if letter.request is not None:
                    self._request = letter.request
        if self._current is not None and self._current not in self._wanted:
            raise _Withdrawn
