"""What a forward pass changes in the model: noticing it, undoing it, and merging the parts'.

Every part starts from the same model, and leaves it as it was. The changes travel in sums, so a
rank that ran no part makes them too. The statistics of layers such as BatchNorm go with the
gradient. Any other change takes a second round, so that constant tensors cost nothing.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from codedla._checks import Array
from codedla.torch.training import flat
from codedla.torch.training.inventory import Entry, Inventory

_SMALL_MODEL = 2**24  # bytes of parameters, up to which all of them are watched


class Habit(enum.IntEnum):
    """What a pass does to a tensor, as seen from running it twice."""

    SETS = 0
    AVERAGES = 1  # it moves the same entries again, by another amount
    COUNTS = 2  # it adds the same again


class Change(NamedTuple):
    old: Tensor
    new: Tensor


class Watch:
    """Keeps a copy of each tensor that a pass may change."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._buffer_count = inventory.buffer_count()
        entries = list(enumerate(inventory.entries))
        watched = _watched_parameters(inventory)
        self.unwatched = [each for each in inventory.parameters if id(each) not in watched]
        self._statistics = [entry for _, entry in entries if entry.is_statistic]
        self._others = {
            index: entry
            for index, entry in entries
            if not entry.is_statistic and (entry.owner is not None or id(entry.tensor) in watched)
        }
        self._copies = [torch.empty_like(entry.tensor) for entry in self._others.values()]
        tensors = inventory.statistics
        self._reals = list(map(flat.as_real, tensors))
        device = inventory.device if inventory.device.type == "cuda" else None
        self._flats = torch.zeros(2, flat.real_size(tensors), dtype=torch.float64, device=device)
        self._slots = [flat.slots(numbers, tensors) for numbers in self._flats]

    def remember(self) -> None:
        flat.copy_each(self._copies, [entry.tensor for entry in self._others.values()])
        flat.copy_each(self._slots[0], self._reals)

    def drift(self) -> Array:
        """Return how the statistics have moved."""
        moved = [flat.as_real(_now(each, each.tensor)) for each in self._statistics]
        flat.copy_each(self._slots[1], moved)
        old, new = self._flats
        return torch.where(new == old, 0, new - old).cpu().numpy()

    def changes(self) -> dict[int, Change]:
        """Return the other tensors that differ, by their place in the inventory."""
        if self._inventory.buffer_count() != self._buffer_count:
            raise ValueError(
                "the forward pass adds or removes a buffer; run the model once beforehand"
            )
        return {
            index: Change(old, _now(entry, old).detach().clone())
            for (index, entry), old in zip(self._others.items(), self._copies, strict=True)
            if not flat.same(old, _now(entry, old))
        }

    def undo(self, changes: dict[int, Change] | None) -> None:
        """Put back the statistics and these changes, or else everything."""
        for entry in (*self._statistics, *self._others.values()):
            if entry.owner is not None and entry.owner._buffers[entry.key] is not entry.tensor:
                entry.owner._buffers[entry.key] = entry.tensor
        flat.copy_each(self._reals, self._slots[0])
        for (index, entry), old in zip(self._others.items(), self._copies, strict=True):
            if (changes is None or index in changes) and entry.tensor.shape == old.shape:
                entry.tensor.detach().copy_(old)


def _watched_parameters(inventory: Inventory) -> set[int]:
    if sum(parameter.nbytes for parameter in inventory.parameters) <= _SMALL_MODEL:
        return set(map(id, inventory.parameters))
    tables = (
        each for each in inventory.modules if isinstance(each, nn.Embedding | nn.EmbeddingBag)
    )
    return {id(table.weight) for table in tables if table.max_norm is not None}


def _now(entry: Entry, before: Tensor) -> Tensor:
    tensor = entry.tensor if entry.owner is None else entry.owner._buffers[entry.key]
    if tensor is before:
        return tensor
    if tensor is None or tensor.shape != before.shape or tensor.dtype != before.dtype:
        raise ValueError(
            f"{entry.name} must keep its shape and dtype in a forward pass. If only the first pass "
            "changes them, run the model once beforehand"
        )
    return tensor


def move_statistics(inventory: Inventory, drift: Array) -> None:
    if not drift.any():
        return
    reals = list(map(flat.as_real, inventory.statistics))
    numbers = torch.empty(len(drift), dtype=torch.float64)
    slots = flat.slots(numbers, reals)
    flat.copy_each(slots, reals)
    numbers += torch.from_numpy(drift)
    slots = [s if r.is_floating_point() else s.round() for s, r in zip(slots, reals, strict=True)]
    flat.copy_each(reals, slots)


def _habit(first: Change, second: Change | None) -> Habit:
    """Judge from one pass, and from two in a row."""
    if second is None or first.old.dtype == torch.bool:
        return Habit.SETS
    old, once, twice = (_wide(tensor) for tensor in (first.old, first.new, second.new))
    moved, moved_again = _differing(old, once), _differing(once, twice)
    if not moved_again.any() or (moved_again & ~moved).any():
        return Habit.SETS
    real = flat.as_real(first.old)
    rounding = 4 * torch.finfo(real.dtype).eps * twice.abs() if real.is_floating_point() else 0
    if (((twice - once) - (once - old)).abs() <= rounding)[moved].all():
        return Habit.COUNTS
    return Habit.AVERAGES if real.is_floating_point() else Habit.SETS


def describe(tensor: Tensor, change: Change | None, again: Change | None) -> Array:
    """Return a part's vote for the habit, and by entry: if it moved, how far, and that squared."""
    numbers = torch.zeros(
        len(Habit) + 3 * flat.real_size([tensor]), dtype=flat.real_dtype([tensor])
    )
    if change is not None:
        numbers[_habit(change, again)] = 1
        counts, steps, squares = numbers[len(Habit) :].view(3, -1)
        old, new = _wide(change.old), _wide(change.new)
        moved = _differing(old, new)
        counts.copy_(moved)
        steps.copy_(torch.where(moved, new - _base(old), 0))
        squares.copy_(steps.square().clamp(max=1e30))
    return numbers.numpy()


def merge(entries: Sequence[Entry], sums: Sequence[Array]) -> list[str]:
    """Make the parts' changes, and return the names of tensors that they set to different values.

    Counters add up. Any other entry gets the mean of the parts that changed it.
    """
    disputed = []
    for entry, numbers in zip(entries, sums, strict=True):
        habit = Habit(int(np.argmax(numbers[: len(Habit)])))
        counts, steps, squares = torch.from_numpy(numbers[len(Habit) :]).double().view(3, -1)
        scatter = counts * squares - steps.square()
        if habit == Habit.SETS and (scatter > 1e-4 * counts * squares + 1e-12).any():
            disputed.append(entry.name)
        real, old = flat.as_real(entry.tensor.detach()), _wide(entry.tensor)
        voters = float(numbers[: len(Habit)].sum())
        divisor = {Habit.SETS: counts, Habit.AVERAGES: voters, Habit.COUNTS: 1}[habit]
        new = _base(old) + steps / divisor
        new = (new if real.is_floating_point() else new.round()).view(real.shape).to(real)
        real.copy_(torch.where((counts > 0.5).view(real.shape).to(real.device), new, real))
    return disputed


def _wide(tensor: Tensor) -> Tensor:
    return flat.as_real(tensor.detach()).cpu().double().reshape(-1)


def _base(old: Tensor) -> Tensor:
    """Return what steps are measured from. A bound may start at infinity."""
    return torch.where(old.isfinite(), old, 0)


def _differing(old: Tensor, new: Tensor) -> Tensor:
    return (old != new) & ~(old.isnan() & new.isnan())
