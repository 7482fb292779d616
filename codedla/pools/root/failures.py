"""Workers' errors, kept until a call can raise them."""

from collections import deque
from collections.abc import Iterable

from codedla._errors import RemoteTraceback, WorkerError
from codedla.pools.root.members import Members
from codedla.pools.wire.messages import Failure


class Failures:
    def __init__(self, members: Members) -> None:
        self._members = members
        self.owed: deque[tuple[int | None, WorkerError]] = deque()  # with the order's serial
        self._muted: set[int] = set()

    def note(self, worker: int, failure: Failure) -> None:
        if failure.serial not in self._muted:
            text = f"{self._members.names([worker])} raised {failure.summary}"
            self.owed.append((failure.serial, self.error(worker, text, failure.traceback)))

    def note_crash(self, worker: int, text: str) -> None:
        self.owed.append((None, self.error(worker, text)))

    def mute(self, serial: int) -> None:
        """Ignore this order's errors."""
        self._muted.add(serial)
        self.owed = deque(entry for entry in self.owed if entry[0] != serial)

    def raise_first(self) -> None:
        if self.owed:
            serial, error = self.owed.popleft()
            if serial is not None:
                self.mute(serial)
            raise error

    def raise_last(self) -> None:
        """Raise the first error that is still owed, and drop the rest."""
        try:
            self.raise_first()
        finally:
            self.owed.clear()

    def death_error(self, crew: Iterable[int]) -> WorkerError:
        dead = sorted(self._members.dead.intersection(crew))
        text = f"{self._members.names(dead)} died, which is more than the code can do without"
        return self.error(dead[0], text)

    def death_of_all(self, workers: list[int]) -> WorkerError:
        return self.error(workers[0], f"no worker is left: {self._members.names(workers)} died")

    def erasure_error(self, causes: dict[int, str]) -> WorkerError:
        lost = sorted(causes)
        return self.error(
            lost[0],
            f"the calls to {self._members.names(lost)} were lost, which is more than the code can "
            f"do without; the first: {causes[lost[0]]}",
        )

    def error(self, worker: int, text: str, traceback: str = "") -> WorkerError:
        place = self._members.places.get(worker)
        error = WorkerError(text, worker, worker + 1, place.host if place else "", traceback)
        if traceback:
            error.__cause__ = RemoteTraceback(f"\n{traceback.rstrip()}")
        return error
