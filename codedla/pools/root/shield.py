"""Holding Ctrl-C back while the root is in mid-message, so that the pool outlives it."""

# The wrappers in `signal` would add 6 microseconds to a round, and these add a half.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class Shield:
    """Within it, the handler of SIGINT runs only in `deliver`, in `lowered`, and at the exit.

    It may be nested. Enter it with the root's lock held.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._lowered_at = -1  # the depth at which nothing is held back
        self._handler: Any = None  # the caller's, while ours stands in for it
        self._held: list[FrameType | None] = []

    def __enter__(self) -> None:
        if not self._depth and callable(getsignal(SIGINT)):
            try:
                self._handler = signal(SIGINT, self._hold)
            except ValueError:  # only the main thread is ever interrupted
                self._handler = None
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth == self._lowered_at:
            self.deliver()
        elif not self._depth and (handler := self._handler):
            self._handler = None
            if (current := signal(SIGINT, handler)) != self._hold:  # a callback has set its own
                signal(SIGINT, current)
            if self._held:
                handler(SIGINT, self._held.pop())

    def deliver(self) -> None:
        if self._held:
            lowered_at, self._lowered_at = self._lowered_at, -1  # for the way out, if it raises
            self._handler(SIGINT, self._held.pop())
            self._lowered_at = lowered_at

    def lowered(self, work: Callable[[], T]) -> T:
        """Do long work, which may be interrupted anywhere."""
        before = self._lowered_at
        try:
            self._lowered_at = self._depth
            self.deliver()
            return work()
        finally:
            self._lowered_at = before

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._held[:] = [frame]
        if self._depth == self._lowered_at:
            self.deliver()
