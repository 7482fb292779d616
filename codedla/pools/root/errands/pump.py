"""The thread that keeps errands moving while no caller is using the pool."""

import threading
import time

from codedla._errors import CodedlaError
from codedla.pools.root.root import Root
from codedla.pools.surroundings import Surroundings
from codedla.pools.work import Errand

_TURN_SECONDS = 2e-3  # so long may another thread wait for the lock
_COURTESY_SECONDS = 5e-5  # Python's locks are not fair, so a waiting thread needs a gap
_LINGER_SECONDS = 0.05


class Pump:
    """Its thread runs only while there are errands, and keeps the program alive for so long."""

    def __init__(self, root: Root) -> None:
        self._root, self._dispatch = root, root.errands
        self._guard = threading.Lock()
        self._thread: threading.Thread | None = None
        self._submitted = threading.Event()
        self._surroundings = root.briefings.current

    def submit(self, errand: Errand) -> None:
        if not self._root.any_thread:
            raise CodedlaError(
                "tasks are moved by a thread, so they need MPI_THREAD_SERIALIZED, and MPI was "
                "started with less; leave mpi4py.rc.thread_level alone"
            )
        if not self._surroundings.are_current():
            self._surroundings = Surroundings.now()
        with self._guard:
            if self._root.closed:
                raise ValueError("the pool is closed")
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="codedla-tasks", daemon=False)
                thread.start()
                self._thread = thread
            self._dispatch.submit(errand, self._surroundings)
        if not self._submitted.is_set():
            self._submitted.set()

    def _run(self) -> None:
        while self._wanted():
            worked = False
            if self._root.lock.acquire(blocking=False):
                try:
                    worked = self._turn()
                finally:
                    self._root.lock.release()
            if not self._dispatch.settled:  # whoever holds the lock moves the errands
                time.sleep(_COURTESY_SECONDS if worked else _TURN_SECONDS / 2)
            while self._dispatch.settled:
                self._dispatch.settled.popleft()()

    def _wanted(self) -> bool:
        self._submitted.clear()
        if self._dispatch.busy() or self._dispatch.settled:
            return True
        self._submitted.wait(_LINGER_SECONDS)
        with self._guard:
            if self._dispatch.busy() or self._dispatch.settled:
                return True
            self._thread = None
            return False

    def _turn(self) -> bool:
        root = self._root
        if root.closed:
            self._dispatch.close()
            return False
        try:
            self._dispatch.step()
            root.receive(_TURN_SECONDS)
        except Exception as error:  # no future may be left waiting
            text = f"the pool failed: {error}"
            self._dispatch.abandon(lambda: CodedlaError(text))
        return True
