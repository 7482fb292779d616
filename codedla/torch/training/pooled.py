"""Training on a pool: the root has the model, and each step tells the workers' copies of it."""

from typing import Any, NamedTuple

import torch

from codedla._checks import Array
from codedla.pools import hosts
from codedla.torch.training import devices, flat, shipping
from codedla.torch.training.feeds import Part
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.modes import Modes
from codedla.torch.training.passes import Order, Passes, Recipe
from codedla.torch.training.tally import Tally


class Snapshot(NamedTuple):
    """All that has changed since set-up, so a worker that missed some steps needs no others."""

    serial: int
    sent: list[int]  # the tensors in `values`
    values: Array
    trained: list[bool]  # by parameter
    settings: dict[tuple[int, str], Any]
    modes: Modes


class Pooled:
    """The root's side. Frozen parameters, buffers and settings stay behind until they change."""

    def __init__(self, roots: list[Any], recipe: Recipe, device: torch.device | None) -> None:
        self._inventory = inventory = Inventory(roots)
        if device is None and {tensor.device for tensor in inventory.tensors} == {inventory.device}:
            device = torch.device(inventory.device.type)
        self._shipped, self._device = (roots, recipe), device
        self._serial = 0
        self._hooks = inventory.hooks()
        self._resting_settings = inventory.settings()
        self._resting = {
            index: tensor.detach().clone()
            for index, tensor in enumerate(inventory.tensors)
            if not tensor.requires_grad
        }

    def function(self) -> Any:
        packed, inventory = shipping.pack(self._shipped), self._inventory
        return Parcel(packed, len(inventory.tensors), self._device, inventory.device)

    def begin(self, inventory: Inventory) -> None:
        self._inventory = inventory
        tensors, settings = inventory.tensors, inventory.settings()
        self._serial += 1
        self._resting = {
            index: first
            for index, first in self._resting.items()
            if flat.same(first, tensors[index].to(first.device))
        }
        self._resting_settings = dict(self._resting_settings.items() & settings.items())
        sent = [index for index in range(len(tensors)) if index not in self._resting]
        self._snapshot = Snapshot(
            self._serial,
            sent,
            flat.to_bytes([tensors[index] for index in sent]),
            [parameter.requires_grad for parameter in inventory.parameters],
            {key: value for key, value in settings.items() if key not in self._resting_settings},
            Modes.now(),
        )

    def request(self, order: Order) -> Any:
        return self._snapshot, order

    def doubts(self, order: Order, tally: Tally) -> list[str]:
        found = [
            f"workers cannot follow {name}, since PyTorch does not report it after an "
            "fp32_precision flag has been set. Set that flag inside loss"
            for name in self._snapshot.modes.unreadable
        ]
        if self._inventory.hooks() != self._hooks:
            found.append(
                "a module's hooks have changed since the workers got their copies of the model, "
                "which still have the old ones. Make a new CodedBackward if they affect the loss"
            )
        return found


class Parcel:
    """Unpickles as a `Replica` with these arguments, so that set-up shows what cannot be loaded."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __call__(self, *arguments: Any) -> None:
        raise TypeError("a parcel must be unpickled first")

    def __reduce__(self) -> Any:
        return Replica, self._arguments


class Replica:
    """A worker's copy of the model."""

    def __init__(
        self, packed: bytes, tensors: int, device: torch.device | None, callers: torch.device
    ) -> None:
        if device is not None:
            device = devices.own(device, hosts.host_rank())
        roots, recipe = shipping.unpack(packed, device)
        if device is not None:
            devices.move(roots, device)
        self._inventory, self._callers = Inventory(roots), callers
        if len(self._inventory.tensors) != tensors:
            raise ValueError(
                "a scripted module shares tensors with code outside it, which its copy on a "
                "worker cannot. Script the whole model, or use a codedla.Team"
            )
        for tensor in self._inventory.tensors:
            if not tensor.numel():  # a loaded one cannot grow, which would hide our own error
                tensor.data = tensor.data.clone()
        self._passes = Passes(recipe)
        self._serial = 0

    def __call__(self, request: tuple[Snapshot, Order], part: Part) -> tuple[Array, ...]:
        snapshot, order = request
        if snapshot.serial != self._serial:
            self._take(snapshot)
        with snapshot.modes.applied(self._inventory.device, self._callers):
            return self._passes(order, part)

    def _take(self, snapshot: Snapshot) -> None:
        inventory = self._inventory
        flat.from_bytes(snapshot.values, [inventory.tensors[index] for index in snapshot.sent])
        for parameter, trained in zip(inventory.parameters, snapshot.trained, strict=True):
            parameter.requires_grad_(trained)
        for (place, name), value in snapshot.settings.items():
            setattr(inventory.modules[place], name, value)
        self._passes.begin(inventory)
        self._serial = snapshot.serial
