"""The thread that speaks for a rank while its own code runs, or waits in its own collective."""

import threading
import time
from collections.abc import Callable

from codedla.pools.peers.leaving import Leaving
from codedla.pools.peers.member import Member

_SHORTEST_NAP, _LONGEST_NAP = 1e-4, 4e-3
_NAP_SHARE = 1 / 4  # of the time since it last had something to do


class Service:
    """``moving`` says if a long message needs its help. It ends once ``release`` says yes."""

    def __init__(
        self,
        member: Member,
        leaving: Leaving,
        moving: Callable[[], bool],
        release: Callable[[], bool],
    ) -> None:
        self._member, self._leaving = member, leaving
        self._moving, self._release = moving, release
        self._stopped = False
        self._active = 0.0
        self._thread = threading.Thread(target=self._serve, name="codedla team", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Call it without the member's lock."""
        self._stopped = True
        self._thread.join()

    def _serve(self) -> None:
        lock, nap = self._member.lock, _LONGEST_NAP
        while True:
            time.sleep(nap)
            if self._stopped:
                return
            nap = _LONGEST_NAP
            if lock.acquire(blocking=False):  # or else the caller is reading the messages
                try:
                    if self._release():
                        return
                    nap = self._look()
                except Exception as error:
                    self._leaving.quit(error)
                    raise
                finally:
                    lock.release()

    def _look(self) -> float:
        """Return how long to sleep."""
        member, heard = self._member, self._member.courier.last_heard
        member.pump()
        wake = member.round.tick() if member.round is not None else _LONGEST_NAP + time.monotonic()
        now = time.monotonic()
        if member.courier.last_heard != heard or self._moving():
            self._active = now
        nap = min(_LONGEST_NAP, (now - self._active) * _NAP_SHARE, wake - now)
        return max(_SHORTEST_NAP, nap)
