"""`CodedBackward`: the gradient of a model's loss, from a coded sum."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from codedla import _checks
from codedla.drivers.sum.driver import CodedSum
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.wire.digest import digest
from codedla.torch.training import audit, changes, gradients, reach, seeds
from codedla.torch.training.batches import Batches
from codedla.torch.training.feeds import BatchFeed, Feed, Part, load_part
from codedla.torch.training.inventory import Inventory
from codedla.torch.training.loss import Loss
from codedla.torch.training.passes import Order, Recipe
from codedla.torch.training.pooled import Pooled
from codedla.torch.training.tally import Doubt, Tally
from codedla.torch.training.teamed import Teamed


class CodedBackward:
    """Takes the place of the forward and backward passes in a training loop.

    On a team, every rank has its own model and optimizer, as in DDP. The models start from rank
    0's weights, only gradients travel, and every rank gets the same bits. On a pool, the model and
    the optimizer stay on the root, and each step sends the newest weights to the workers.

    Parameters
    ----------
    pool : team or pool
        A `codedla.Team`, or a pool from `codedla.run`, or a `codedla.LocalPool`.
    model : torch.nn.Module
    loss : callable
        ``loss(model, step, part)`` returns the mean loss of one part as a scalar tensor, or a
        `Loss`. Any rank may run it for any part, so it must keep no state of its own.
    parts : Batches or iterable
        With several for each worker, more of the others can share a straggler's load.
    load : callable, optional
        ``load(part)`` runs once on each worker that holds the part, and ``loss`` gets its result.
        It is not for `Batches`.
    stragglers, slow_nodes, code
        As for `codedla.CodedSum`.
    seed : int
        Before each loss, the global generators of PyTorch, NumPy and Python are seeded with
        ``first + step * parts + i`` for part number i. ``first`` is 0 for seed 0, and otherwise a
        hash of the seed.
    seeding : {"independent", "consecutive"}
        With ``"consecutive"``, ``first`` is the seed itself, so that near seeds share streams.
    device : str or torch.device, optional
        Where to compute. With ``"cuda"``, each rank takes a GPU by its rank on the host. A team
        moves its models there. The default is the model's own on a team, and its type on a pool.
    gradient_dtype : torch.dtype, optional
        With ``torch.bfloat16``, gradients are sent and added in that, which halves the traffic and
        leaves two or three digits.

    Attributes
    ----------
    metrics : dict
        The sums of the last step's metrics, from `Loss`.

    Examples
    --------
    >>> import codedla
    >>> model = torch.nn.Linear(1, 1, bias=False)
    >>> with codedla.LocalPool(2) as pool:
    ...     coded = CodedBackward(pool, model, lambda m, step, x: m.weight.sum() * x, [1, 2, 6])
    ...     mean = coded.backward(0)
    >>> model.weight.grad
    tensor([[3.]])
    """

    def __init__(
        self,
        pool: Pool,
        model: nn.Module,
        loss: Callable[[Any, int, Any], Tensor | Loss],
        parts: Batches | Iterable[Any],
        *,
        load: Callable[[Any], Any] | None = None,
        stragglers: int = 1,
        slow_nodes: int = 0,
        code: str = "auto",
        seed: int = 0,
        seeding: str = "independent",
        device: Any = None,
        gradient_dtype: torch.dtype | None = None,
    ) -> None:
        workers = runtime.of(pool)
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        _checks.function("loss", loss)
        _checks.choice("seeding", seeding, seeds.SEEDINGS)
        _check_gradient_dtype(gradient_dtype, code)
        self._feed, listed = _feed(parts, load, len(workers.places()))
        if fault := Inventory([model]).fault():
            raise ValueError(fault)
        beside = [each for each in reach.trainable(loss) if not Inventory([each]).fault()]
        self._roots = [model, *beside]
        inventory = Inventory(self._roots)
        self._outline = inventory.outline()
        first_seed = seeds.first(_checks.integer("seed", seed, 0), seeding)
        peers = workers.peers
        recipe = Recipe(loss, self._feed, first_seed, gradient_dtype, compares=peers is not None)
        device = None if device is None else torch.device(device)
        self._side = (
            Pooled(self._roots, recipe, device)
            if peers is None
            else Teamed(peers, self._roots, recipe, device)
        )
        self._sum = CodedSum(
            pool,
            self._side.function(),
            listed,
            load=None if load is None else partial(load_part, load),
            stragglers=stragglers,
            slow_nodes=slow_nodes,
            code=code,
        )
        self.metrics: dict[str, float] = {}
        self._schedule = audit.Schedule()
        self._said: set[str] = set()
        self._warn(_doubts_at_first(inventory, loss))

    def backward(self, step: int, *, scaler: Any = None) -> float:
        """Set each ``.grad`` to the gradient of the step's mean loss, and return that mean.

        It replaces what was there. Frozen and unused parameters get None. What the forward pass
        changes, such as BatchNorm's statistics, is changed here too. Autocast around the call
        applies to the forward pass.

        Parameters
        ----------
        step : int
        scaler : torch.amp.GradScaler, optional
            The gradients are scaled by it, ready for its ``unscale_``, ``step`` and ``update``.
        """
        inventory = Inventory(self._roots)
        if inventory.outline() != self._outline:
            raise ValueError(
                "the model's modules, shapes or dtypes have changed; make a new CodedBackward"
            )
        step = _checks.integer("step", step, 0)
        order = Order(step, _scale(scaler, inventory.device), self._schedule.is_due(step))
        for parameter in inventory.parameters:
            parameter.grad = None
        self._side.begin(inventory)
        gradient, numbers = self._sum(self._side.request(order))
        tally = Tally(inventory, numbers)
        doubts = [doubt.value for doubt in tally.doubts()] + self._side.doubts(order, tally)
        weight = _weight(tally)
        self.metrics = tally.metrics()
        if asked := tuple(np.flatnonzero(tally["changed"] > 0.5).tolist()):
            doubts += self._merge_changes(order._replace(asked=asked), inventory)
        changes.move_statistics(inventory, tally["statistics"])
        gradients.deliver(gradient, tally["kinds"], inventory.trained(), weight or math.inf)
        if not weight:
            doubts.append("a step's weights add up to 0, so its loss is NaN and its gradient zero")
        self._warn(doubts)
        return float(tally["total"]) / weight if weight else math.nan

    def _merge_changes(self, order: Order, inventory: Inventory) -> list[str]:
        sums = self._sum(self._side.request(order))
        return [
            f"the forward pass sets {name} to different values in different parts. One process "
            "would see the whole batch, whereas here it gets the mean of those values"
            for name in changes.merge([inventory.entries[index] for index in order.asked], sums)
        ]

    def _warn(self, doubts: list[str]) -> None:
        for text in doubts:
            if text not in self._said:
                self._said.add(text)
                warnings.warn(text, RuntimeWarning, stacklevel=3)

    def close(self) -> None:
        """Free the workers' memory."""
        self._sum.close()
        self._feed.close()

    def __enter__(self) -> "CodedBackward":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _feed(parts: Any, load: Any, workers: int) -> tuple[Feed, list[Part]]:
    if load is not None:
        _checks.function("load", load)
    if isinstance(parts, Batches):
        if load is not None:
            raise ValueError("Batches read their own dataset, so they take no load")
        feed = BatchFeed(parts, workers)
        return feed, [Part(number) for number in range(feed.count)]
    listed = enumerate(_checks.listed("parts", parts))
    found = [Part(number, data, load is None and reach.has_state(data)) for number, data in listed]
    return Feed(len(found), digest([part.data for part in found[:1]])), found


def _check_gradient_dtype(dtype: Any, code: str) -> None:
    if dtype is None:
        return
    if dtype is not torch.bfloat16:
        raise ValueError(f"gradient_dtype must be torch.bfloat16 or None, not {dtype!r}")
    if code not in ("auto", "repetition", "fractional", "uncoded"):
        raise ValueError(f"code={code!r} weights its pieces, which bfloat16 is too coarse for")
    gradients.bfloat16()


def _doubts_at_first(inventory: Inventory, loss: Any) -> list[str]:
    doubts = [Doubt.STATEFUL.value] if reach.has_state(loss) else []
    if any(isinstance(module, nn.SyncBatchNorm) for module in inventory.modules):
        doubts.append(
            "SyncBatchNorm would wait for every rank, so it normalises within each part here. "
            "Use BatchNorm with larger parts, or GroupNorm"
        )
    return doubts


def _scale(scaler: Any, device: torch.device) -> float:
    if scaler is None:
        return 1.0
    if not isinstance(scaler, torch.amp.GradScaler):
        raise TypeError(f"scaler must be a torch.amp.GradScaler, not {type(scaler).__name__}")
    return float(scaler.scale(torch.ones((), device=device)))


def _weight(tally: Tally) -> float:
    """Return what the sums are to be divided by. Plain losses were weighted by their shares."""
    if tally["weighted"] < 0.5:
        return 1.0
    if tally["parts"] - tally["weighted"] > 0.5:
        raise TypeError("loss must return a Loss for all parts of a step, or for none")
    return float(tally["weight"])
