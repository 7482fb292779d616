"""The function that is summed: one part's forward and backward pass, which leaves no trace."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from codedla._checks import Array
from codedla.torch.training import audit, changes, gradients, seeds
from codedla.torch.training.changes import Change, Watch
from codedla.torch.training.feeds import Feed, Part
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.loss import Loss, check_scalar, number
from codedla.torch.training.tally import Doubt, Tally


class Order(NamedTuple):
    step: int
    scale: float  # a GradScaler's
    thorough: bool  # whether to make the checks that cost too much for every step
    asked: tuple[int, ...] = ()  # in a second round: the tensors whose changes are wanted


class Recipe(NamedTuple):
    loss: Callable[[Any, int, Any], Tensor | Loss]
    feed: Feed
    first_seed: int
    gradient_dtype: torch.dtype | None
    compares: bool  # whether the ranks keep their own weights, which must be the same


class Passes:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._identity: list[Any] | None = None

    def begin(self, inventory: Inventory) -> None:
        """Start a step, with the model as it is now."""
        identity = [(id(each), each.requires_grad, each.device) for each in inventory.tensors]
        if identity != self._identity:
            self._collector = gradients.Collector(inventory.trained(), self._recipe.gradient_dtype)
            self._watch = Watch(inventory)
        self._inventory, self._identity = inventory, identity
        self._watch.remember()
        self._changes: dict[int, dict[int, Change]] = {}  # by part
        self._checksum: int | None = None

    def __call__(self, order: Order, part: Part) -> tuple[Array, ...]:
        """Return the gradient and the tally, or else the changes that are asked for."""
        if not order.asked:
            return self._run(order, part)
        if part.number not in self._changes:
            self._run(order, part)
        found, tensors = self._changes[part.number], self._inventory.tensors
        again: dict[int, Change] = {}
        # Integers go apart, or one that is rounded from a moving average could seem to count.
        for floating in {change.new.is_floating_point() for change in found.values()}:
            alike = {i: c for i, c in found.items() if c.new.is_floating_point() == floating}
            again.update(self._repeated(order, part, alike))
        return tuple(
            changes.describe(tensors[index], found.get(index), again.get(index))
            for index in order.asked
        )

    def _run(self, order: Order, part: Part) -> tuple[Array, Array]:
        tally, found = Tally(self._inventory), {}
        share = self._recipe.feed.share(order.step, part)
        with self._collector.collecting(tally["kinds"]):
            if share:
                tally["parts"] = 1
                self._inspect(order, part, tally)
                with self._undoing() as found:
                    self._pass(order, part, share, tally)
                    tally["statistics"] = share * self._watch.drift()
                    found.update(self._watch.changes())
        tally["changed"][list(found)] = 1
        self._changes[part.number] = found
        return self._collector.numbers, tally.numbers

    def _inspect(self, order: Order, part: Part, tally: Tally) -> None:
        if part.stateful:
            tally.doubt(Doubt.STATEFUL)
        if self._recipe.compares and order.thorough:
            tally["checksum"] = self.checksum()

    def checksum(self) -> int:
        """Return that of the parameters and buffers, as they were when the step began."""
        if self._checksum is None:
            self._checksum = self._inventory.checksum()
        return self._checksum

    @contextlib.contextmanager
    def _undoing(self) -> Iterator[dict[int, Change]]:
        found: dict[int, Change] = {}
        try:
            yield found
        except BaseException:
            self._watch.undo(None)
            raise
        self._watch.undo(found)

    def _pass(self, order: Order, part: Part, share: float, tally: Tally) -> None:
        thorough = order.thorough
        with (
            audit.noting_writes(self._inventory, self._watch.unwatched, tally, thorough),
            self._forward(order, part) as value,
        ):
            if isinstance(value, Loss):
                total, weight = value.total, number("weight", value.weight)
                # Backward from the part's mean, so that half precision sees its usual magnitudes.
                factor = weight / share if weight and self._has_halves() else 1.0
                self._backward(total, order.scale / factor, factor, thorough, tally)
                tally["weighted"], tally["weight"] = 1, weight
                tally["total"] = total.item()
                tally.set_metrics(value.metrics or {})
            else:
                check_scalar("loss must return", value)
                self._backward(value, order.scale * share, 1.0, thorough, tally)
                tally["total"] = value.item() * share

    def _has_halves(self) -> bool:
        kind = self._inventory.device.type
        if torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16:
            return True
        return any(each.dtype == torch.float16 for each in self._inventory.parameters)

    @contextlib.contextmanager
    def _forward(self, order: Order, part: Part) -> Iterator[Any]:
        """Yield the loss. The backward pass may draw random numbers too, so it belongs within."""
        loss, feed, first_seed, *_ = self._recipe
        device = self._inventory.device
        with torch.autocast(device.type, enabled=False):
            data = feed.fetch(order.step, part, device)
        seed = first_seed + order.step * feed.count + part.number
        with seeds.seeded(seed, device), torch.enable_grad():
            try:
                yield loss(self._inventory.model, order.step, data)
            finally:
                torch.clear_autocast_cache()  # its copies of the weights would outlive the step

    def _backward(
        self, total: Tensor, scale: float, factor: float, thorough: bool, tally: Tally
    ) -> None:
        if not total.requires_grad:
            return
        if thorough and audit.has_stray_parameter(self._inventory, total):
            tally.doubt(Doubt.STRAY)
        self._collector.factor = factor
        with torch.autocast(self._inventory.device.type, enabled=False):
            (total.to(torch.promote_types(total.dtype, torch.float32)) * scale).backward()

    def _repeated(self, order: Order, part: Part, once: dict[int, Change]) -> dict[int, Change]:
        """Run the forward pass again after those changes, to tell a counter from the rest.

        What it shows is not kept for later steps, since ranks that ran other parts would differ.
        """
        tensors = self._inventory.tensors
        try:
            for index, change in once.items():
                tensors[index].detach().copy_(change.new)
            with self._forward(order, part):
                return {i: change for i, change in self._watch.changes().items() if i in once}
        finally:
            self._watch.undo(None)
