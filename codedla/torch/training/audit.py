"""Checks of a pass that cost too much for every step."""

import contextlib
from collections.abc import Iterator

from torch import Tensor, nn

from codedla.torch.training import flat
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.tally import Doubt, Tally

_EVERY = 16  # steps


class Schedule:
    """The first step and every 16th after it. A rank that jumps ahead has made the first too."""

    def __init__(self) -> None:
        self._first: int | None = None

    def is_due(self, step: int) -> bool:
        if self._first is None:
            self._first = step
        return (step - self._first) % _EVERY == 0


@contextlib.contextmanager
def noting_writes(
    inventory: Inventory, unwatched: list[Tensor], tally: Tally, thorough: bool
) -> Iterator[None]:
    """Note changes that cannot be undone. Only a checksum shows one made through ``.data``."""

    def marks() -> list[int]:
        versions = [parameter._version for parameter in unwatched]
        return [*versions, *map(flat.checksum, unwatched)] if thorough else versions

    before, settings = marks(), inventory.settings() if thorough else {}
    yield
    if marks() != before:
        tally.doubt(Doubt.WEIGHTS)
    after = inventory.settings() if thorough else {}
    numbers = (key for key, value in settings.items() if type(value) in (int, float))
    if any(
        after.get(key) is not settings[key] and after.get(key) != settings[key] for key in numbers
    ):
        tally.doubt(Doubt.ATTRIBUTES)


def has_stray_parameter(inventory: Inventory, total: Tensor) -> bool:
    """Say whether the loss has a gradient for a parameter that nobody collects."""
    known = set(map(id, inventory.parameters))
    waiting, seen = [total.grad_fn], {None, total.grad_fn}
    while waiting:
        node = waiting.pop()
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter) and id(leaf) not in known:
            return True
        following = {each for each, _ in getattr(node, "next_functions", ())} - seen
        waiting += following
        seen |= following
    return False
