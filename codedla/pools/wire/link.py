"""What a transport must do."""

from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from codedla._checks import Array
from codedla.pools.wire.payloads import Payload

Delivery: TypeAlias = tuple[int, Any, Payload]  # sender, message, payload
Route: TypeAlias = Literal["direct", "root"] | None  # how mail travels between workers, if it can


class Link(Protocol):
    """Carries messages between ranks. No method waits for any one of them."""

    route: Route
    asleep: bool  # set while `receive` is at a point where an interrupt loses nothing

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        """Start sending. The payload must stay unchanged until it has arrived."""

    def receive(self, timeout: float) -> list[Delivery]:
        """Move all transfers along until some message has arrived, or for ``timeout`` seconds."""


class Collectives(Protocol):
    """All ranks must start the same ones in the same order. None can be cancelled."""

    most_bytes: float  # that may be gathered without holding up others, should a rank be frozen

    def gather(self, table: Array) -> None:
        """Start filling in each rank's row of bytes from that rank."""

    def conjoin(self, words: Array) -> None:
        """Start replacing these by the bitwise AND of all ranks'."""

    def wait(self, until: float) -> bool:
        """Return True once the newest is complete, or False at that monotonic time."""

    def busy(self) -> bool: ...


class Exchange(Protocol):
    """Sends one buffer to some workers as a Repeat, and takes each one's Share into its slot."""

    def ready(self) -> bool:
        """Say whether the order has left since the last `hand_over`, and so may be rewritten."""

    def start(self) -> None: ...

    def wait(self, until: float) -> bool:
        """Return True once all shares are in their slots, or False at that monotonic time."""

    def arrived(self) -> int: ...

    def finish(self) -> None:
        """End a round whose shares have all arrived, and were used."""

    def hand_over(self) -> None:
        """Or else have `Link.receive` deliver all the shares, those that have arrived too."""

    def close(self) -> None: ...


@runtime_checkable
class PlanningLink(Link, Protocol):
    """A link that also carries planned rounds."""

    def own_core(self) -> None:
        """Learn that no other rank needs this one's core."""

    def exchange(
        self, ranks: list[int], order: memoryview, slots: list[memoryview]
    ) -> Exchange | None:
        """Return None if so long an order could hold up others, should its worker be frozen."""

    def answer(self, share: memoryview, listen: bool) -> memoryview | None:
        """Answer a Repeat. The share may be rewritten once the next order has come.

        With ``listen``, it may wait a little and return that order, which lasts until the next
        call. Whatever else comes is left for `receive`.
        """
