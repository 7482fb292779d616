"""What a transport must do."""

from typing import Any, Literal, Protocol, TypeAlias

from codedla.pools.wire.payloads import Payload

Delivery: TypeAlias = tuple[int, Any, Payload]  # sender, message, payload
Route: TypeAlias = Literal["direct", "root"] | None  # how mail travels between workers, if it can


class Link(Protocol):
    """Carries messages between ranks. No method waits for any one of them."""

    route: Route
    asleep: bool  # set while `receive` is at a point where an interrupt loses nothing
    patient: bool  # others need the core more than this rank needs its next message soon

    def send(
        self, rank: int, message: Any, payload: Payload | None = None, urgent: bool = False
    ) -> None:
        """Start sending. The payload must stay unchanged until it has arrived."""

    def receive(self, timeout: float) -> list[Delivery]:
        """Move all transfers along until some message has arrived, or for ``timeout`` seconds."""
