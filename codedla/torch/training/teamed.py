"""Training on a team: each rank runs its own model, and all keep the same weights.

Nothing here lasts from step to step that could change what is sent, since a rank may skip steps.
"""

import zlib
from typing import Any

import torch

from codedla.torch.training import devices, flat
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.passes import Order, Passes, Recipe
from codedla.torch.training.tally import Tally

_OTHER_DATA = (
    "the ranks' datasets or parts hold different samples, so the gradient depends on who answers. "
    "Give every rank the whole dataset, and seed any random split or shuffle of it"
)
_OTHER_WEIGHTS = (
    "the ranks' weights or buffers are no longer the same. All ranks must change them alike, on "
    "the same kind of processor with as many threads, and the state given to team.steps must hold "
    "all that steers that: the optimizer, and any scheduler or scaler"
)


class Teamed:
    def __init__(
        self, peers: Any, roots: list[Any], recipe: Recipe, device: torch.device | None
    ) -> None:
        if device is not None:
            devices.move(roots, devices.own(device, peers.host_rank))
        inventory = Inventory(roots)
        _check_alike(peers, inventory, recipe)
        self._same_data = len(set(peers.allgather(recipe.feed.sample()))) == 1
        values = peers.broadcast(flat.to_bytes(inventory.tensors) if peers.rank == 0 else None)
        flat.from_bytes(values, inventory.tensors)
        self._passes = Passes(recipe)

    def function(self) -> Any:
        return self._passes

    def begin(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._passes.begin(inventory)

    def request(self, order: Order) -> Any:
        return order

    def doubts(self, order: Order, tally: Tally) -> list[str]:
        found = [] if self._same_data else [_OTHER_DATA]
        if order.thorough:
            usual = tally["checksum"] / tally["parts"]
            if abs(usual - self._passes.checksum()) > 1e-4:
                found.append(_OTHER_WEIGHTS)
        return found


def _check_alike(peers: Any, inventory: Inventory, recipe: Recipe) -> None:
    mine = {
        "the model's layers, shapes or dtypes": inventory.outline(),
        "which parameters are frozen": [each.requires_grad for each in inventory.parameters],
        "the parts, or the length, batch size or seed of the Batches": recipe.feed.outline(),
        "the seed or gradient_dtype": (recipe.first_seed, str(recipe.gradient_dtype)),
    }
    first, *others = peers.allgather(
        {what: zlib.crc32(repr(v).encode()) for what, v in mine.items()}
    )
    for rank, theirs in enumerate(others, 1):
        for what in first:
            if theirs[what] != first[what]:
                raise ValueError(f"ranks 0 and {rank} differ in {what}")
