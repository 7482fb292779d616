"""`record_ddp`: each rank's own time in a DDP job, for `codedla plan`."""

import csv
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree


def record_ddp(model: DistributedDataParallel, folder: str | os.PathLike[str]) -> None:
    """Log how long this rank works in each step of a DDP job, without its waits for the others.

    Call it on every rank, before the loop. A time runs from the end of one all-reduce until the
    rank's gradients are ready for the next, so it includes loading the batch and the optimizer's
    step. It leaves out DDP's broadcast of buffers, and starts again after an evaluation. On a GPU,
    the recorder waits for the current stream a few times a step, which slows the job a little.

    Parameters
    ----------
    model : torch.nn.parallel.DistributedDataParallel
    folder : path
        Rank 3 writes ``rank-3.csv`` there, a line after each step, in place of any older file.
        Give all the files to ``codedla plan --job training``.
    """
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(
            f"model must be the DistributedDataParallel itself, not {type(model).__name__}"
        )
    Path(folder).mkdir(parents=True, exist_ok=True)
    recorder = _Recorder(model.device, Path(folder))
    # Between these two, DDP broadcasts buffers and rebuilds buckets, and so waits for the others.
    model.register_forward_pre_hook(torch.compiler.disable(recorder.pause))
    model.module.register_forward_pre_hook(torch.compiler.disable(recorder.resume), prepend=True)
    model.register_forward_hook(torch.compiler.disable(recorder.after_forward))


class _Recorder:
    def __init__(self, device: torch.device, folder: Path) -> None:
        self._device = device
        self._rank = distributed.get_rank()
        self._path = folder / f"rank-{self._rank}.csv"
        self._write("w", ["round", "worker", "host", "seconds"])
        self._round = 0
        self._evaluating = False
        self._in_backward = False
        self._paused: float | None = None
        self._start = self._now()

    def pause(self, model: nn.Module, inputs: Any) -> None:
        self._paused = self._now()

    def resume(self, module: nn.Module, inputs: Any) -> None:
        if self._evaluating:
            self._start = self._now()
        elif self._paused is not None:
            self._start += self._now() - self._paused
        self._paused = None
        self._evaluating = not (module.training or torch.is_grad_enabled())

    def after_forward(self, model: DistributedDataParallel, inputs: Any, outputs: Any) -> None:
        if not model.require_backward_grad_sync:  # under no_sync, the step goes on
            return
        for output in _pytree.tree_leaves(outputs):
            if isinstance(output, Tensor) and output.requires_grad:
                output.register_hook(self._backward_begins)

    def _backward_begins(self, gradient: Tensor) -> None:
        if not self._in_backward:
            self._in_backward = True
            _after_backward(self._gradients_are_ready)

    def _gradients_are_ready(self) -> None:
        """DDP's wait for the all-reduce is in the queue by now, so `_restart` comes after it."""
        seconds = self._now() - self._start
        self._write("a", [self._round, self._rank, socket.gethostname(), f"{seconds:.6f}"])
        self._round += 1
        self._in_backward = False
        _after_backward(self._restart)

    def _restart(self) -> None:
        self._start = self._now()

    def _now(self) -> float:
        if self._device.type != "cpu":
            torch.get_device_module(self._device).current_stream(self._device).synchronize()
        return time.perf_counter()

    def _write(self, mode: str, row: list[Any]) -> None:
        with self._path.open(mode, newline="") as file:
            csv.writer(file).writerow(row)


def _after_backward(call: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(call)
