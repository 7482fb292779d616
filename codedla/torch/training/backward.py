"""`CodedBackward`: the gradient of a model's loss, from a coded sum."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from codedla import _checks
from codedla.drivers.sum.driver import CodedSum
from codedla.pools.pool import Pool
from codedla.torch.training import flat
from codedla.torch.training.replica import Replica, Result, Snapshot, load_numbered


class CodedBackward:
    """Takes the place of the forward and backward passes in a training loop.

    The model and the optimizer stay on the root. Each step sends the newest weights to the workers,
    so one that was late has nothing to catch up on.

    Parameters
    ----------
    pool : pool
        From `codedla.run`, or a `codedla.LocalPool`.
    model : torch.nn.Module
    loss : callable
        ``loss(model, step, part)`` runs on a worker, and returns a scalar tensor for that part's
        batch at that step. It must keep no state of its own.
    parts : iterable
        With several for each worker, more of the others can share a straggler's load.
    load : callable, optional
        ``load(part)`` runs once on each worker that holds the part, and ``loss`` gets its result.
    stragglers, slow_nodes, code
        As for `codedla.CodedSum`.
    seed : int
        Before each loss, the global generators of PyTorch, NumPy and Python are seeded with
        ``seed + step * len(parts) + i`` for part number i.
    device : str or torch.device, optional
        Where the workers compute. The default is where the model is on the root.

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
        loss: Callable[[Any, int, Any], Tensor],
        parts: Iterable[Any],
        *,
        load: Callable[[Any], Any] | None = None,
        stragglers: int = 1,
        slow_nodes: int = 0,
        code: str = "auto",
        seed: int = 0,
        device: Any = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise ValueError(f"{name} has no values yet; run the model once, or load them")
            if tensor.layout != torch.strided or tensor.is_quantized:
                raise ValueError(f"{name} is sparse or quantised; keep it in a plain attribute")
        _checks.function("loss", loss)
        if load is not None:
            _checks.function("load", load)
        numbered = list(enumerate(_checks.listed("parts", parts)))
        self._model, self._count = model, len(numbered)
        self._seed = _checks.integer("seed", seed, 0)
        self._outline = _outline(model)
        # Frozen weights need not travel for as long as they equal these.
        self._resting = {
            index: parameter.detach().clone()
            for index, parameter in enumerate(model.parameters())
            if not parameter.requires_grad
        }
        self._sum = CodedSum(
            pool,
            Replica(model, loss, None if device is None else torch.device(device)),
            numbered,
            load=None if load is None else partial(load_numbered, load),
            stragglers=stragglers,
            slow_nodes=slow_nodes,
            code=code,
        )

    def backward(self, step: int) -> float:
        """Set each ``.grad`` to the gradient of the mean loss over the parts, and return that mean.

        It replaces what was there. Frozen and unused parameters get None. Buffers, such as
        BatchNorm's statistics, move by the mean of their changes in the parts.
        """
        snapshot = self._snapshot(_checks.integer("step", step, 0))
        total = Result(*self._sum(snapshot))
        with torch.no_grad():
            self._fill_gradients(total)
            self._move_buffers(total)
        return float(total.loss) / self._count

    def _snapshot(self, step: int) -> Snapshot:
        model, parameters = self._model, list(self._model.parameters())
        if _outline(model) != self._outline:
            raise ValueError(
                "the model's modules, shapes or dtypes have changed; make a new CodedBackward"
            )
        self._resting = {
            index: first
            for index, first in self._resting.items()
            if torch.equal(first, parameters[index].to(first.device))
        }
        sent = [index for index in range(len(parameters)) if index not in self._resting]
        return Snapshot(
            step,
            (self._seed + step * self._count) % 2**63,
            sent,
            flat.to_bytes([parameters[index] for index in sent]),
            flat.to_bytes(list(model.buffers())),
            [parameter.requires_grad for parameter in parameters],
            [module.training for module in model.modules()],
        )

    def _fill_gradients(self, total: Result) -> None:
        for parameter in self._model.parameters():
            parameter.grad = None
        trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        slots = flat.slots(total.gradient / self._count, trained)
        for parameter, slot, (dense, sparse) in zip(trained, slots, total.kinds > 0.5, strict=True):
            if dense or sparse:
                gradient = torch.empty_like(parameter)
                flat.as_real(gradient).copy_(slot)
                parameter.grad = gradient if dense else gradient.to_sparse(1)

    def _move_buffers(self, total: Result) -> None:
        buffers = list(self._model.buffers())
        for buffer, drift in zip(
            buffers, flat.slots(total.drift / self._count, buffers), strict=True
        ):
            real = flat.as_real(buffer)
            if real.is_floating_point():
                real.copy_(real.cpu().double() + drift)
            else:
                real.copy_(real.cpu().long() + drift.round().long())

    def close(self) -> None:
        """Free the workers' memory."""
        self._sum.close()

    def __enter__(self) -> "CodedBackward":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _outline(model: nn.Module) -> list[Any]:
    tensors = (*model.parameters(), *model.buffers())
    return [*map(type, model.modules()), *((tensor.shape, tensor.dtype) for tensor in tensors)]
