"""A step of CodedBackward beside one of stock DDP over gloo, on the same ranks and in the same run.

    python benchmarks/ddp.py            real arithmetic on 3 ranks, and then 8 emulated ones
    python benchmarks/ddp.py real|emulated|gpu

It needs the torch extra.
"""

import contextlib
import copy
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from harness import (
    DATA,
    at_least,
    at_most,
    header,
    is_rank,
    launch,
    require_data,
    row,
    stopping,
)
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler

import codedla
from codedla.torch import Batches, CodedBackward

sys.path.insert(0, str(Path(__file__).parents[1] / "jobs"))
import resnet20

RANKS = {"real": 3, "emulated": 8, "gpu": 4}
SHARE = 0.5  # seconds, when emulated
KEPT: list[Any] = []  # tearing DDP down with a Python hook can deadlock, so it is never done

Trainer = Callable[[int], None]  # takes so many steps


def normed(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class Bottleneck(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        width, stride = after // 4, 2 if after == 2 * before else 1
        self.layers = nn.Sequential(
            *(normed(before, width, 1), nn.ReLU(inplace=True)),
            *(normed(width, width, 3, stride), nn.ReLU(inplace=True)),
            normed(width, after, 1),
        )
        self.shortcut = nn.Identity() if before == after else normed(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.layers(x) + self.shortcut(x)).relu_()


def resnet50() -> nn.Module:
    """With 1,000 classes, on images that are scaled up to 224 x 224."""
    widths = [64] + [256] * 3 + [512] * 4 + [1024] * 6 + [2048] * 3
    return nn.Sequential(
        *(nn.Upsample(224), normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *map(Bottleneck, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)),
    )


def perceptron() -> nn.Module:
    """As many weights as ResNet-50, with a small part of its arithmetic."""
    layers = nn.Linear(3072, 3072), nn.ReLU(), nn.Linear(3072, 5120), nn.ReLU(), nn.Linear(5120, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def loss(model: nn.Module, step: int, batch: list[Tensor]) -> Tensor:
    return functional.cross_entropy(model(batch[0]), batch[1])


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)


def with_ddp(model: nn.Module, dataset: Any, size: int, pace: float = 0) -> Trainer:
    def paced(state: None, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
        if bucket.is_last():
            time.sleep(max(0, start + pace - time.perf_counter()))
        return allreduce_hook(None, bucket)

    def train(steps: int) -> None:
        nonlocal start
        for step in range(steps):
            start = time.perf_counter()
            optimizer.zero_grad()
            loss(ddp, step, [each.to(device) for each in next(batches)]).backward()
            optimizer.step()

    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(model), gradient_as_bucket_view=True)
    if pace:
        ddp.register_comm_hook(None, paced)
        KEPT.append(ddp)
    loader = DataLoader(dataset, size, sampler=DistributedSampler(dataset), drop_last=True)
    batches = (batch for _ in range(10**6) for batch in loader)
    optimizer, start, device = optimizer_for(ddp), 0.0, next(model.parameters()).device
    return train


def with_team(team: Any, model: nn.Module, dataset: Any, size: int, parts: int) -> Trainer:
    def train(steps: int) -> None:
        nonlocal done
        for step in team.steps(done + steps, state=[model, optimizer], start=done):
            if not coded.backward(step) < 100:
                raise SystemExit("training has diverged")
            optimizer.step()
        done += steps

    model, done = copy.deepcopy(model), 0
    batches = Batches(
        dataset, size * team.size, shuffle=True, drop_last=True, parts=parts * team.size
    )
    coded, optimizer = CodedBackward(team, model, loss, batches), optimizer_for(model)
    return train


def meet(comm: Any) -> None:
    """Wait for all ranks without spinning."""
    request = comm.Ibarrier()
    while not any(request.Test() for _ in range(16)):
        time.sleep(0.002)


def timed(comm: Any, trainers: list[Trainer], turns: int, steps: int, warm: int = 2) -> list[float]:
    """Return each trainer's ms a step on rank 0, as the median of turns that they take in turn."""
    times: list[list[float]] = [[] for _ in trainers]
    for train in trainers:
        train(warm)
        meet(comm)
    for _ in range(turns):
        for train, seen in zip(trainers, times, strict=True):
            start = time.perf_counter()
            train(steps)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seen.append(1e3 * (time.perf_counter() - start) / steps)
            meet(comm)
    return [statistics.median(seen) for seen in times]


def real(comm: Any, dataset: Any) -> None:
    def compare(
        name: str, model: nn.Module, size: int, turns: int, steps: int, slow: bool = False
    ) -> None:
        with codedla.Team() as team:
            ours = [with_team(team, model, dataset, size, parts) for parts in (1, 2)]
            trainers = [with_ddp(model, dataset, size), *ours]
            with stopping(os.getpid()) if slow and comm.rank == 2 else contextlib.nullcontext():
                ddp, one, two = timed(comm, trainers, turns, steps)
        if comm.rank == 0:
            faster = f"DDP / team = {ddp / one:.2f} and {at_least(ddp / two, 2.5)}"
            slower = f"team / DDP = {at_most(one / ddp, 1.1)} and {at_most(two / ddp, 1.1)}"
            row(name, size, *map(round, (ddp, one, two)), faster if slow else slower)

    if comm.rank == 0:
        header("3 ranks", "images a rank", "DDP, ms", "1 part a rank, ms", "2 parts, ms", "ratios")
    compare("ResNet-20, calm", resnet20.resnet20(), 32, 7, 4)
    compare("ResNet-20, one rank stopped", resnet20.resnet20(), 32, 1, 12, slow=True)
    compare("ResNet-50, calm", resnet50(), 4, 4, 1)
    compare("perceptron, calm", perceptron(), 32, 3, 2)


def emulated(comm: Any, dataset: Any) -> None:
    if comm.rank == 0:
        header("8 ranks", "DDP, ms", "team, ms", "ratio", "overruns")
    for name, factor, steps in (("calm", 1, 8), ("one rank 8 times slower", 8, 3)):
        model, paces = resnet20.resnet20(), [SHARE] * (comm.size - 1) + [factor * SHARE]
        (ddp,) = timed(comm, [with_ddp(model, dataset, 6, paces[comm.rank])], 1, steps, 1)
        with codedla.Team(emulate=paces) as team:
            (ours,) = timed(comm, [with_team(team, model, dataset, 6, 3)], 1, 12, 1)
            report = team.report().to_dict()
        meet(comm)
        late = comm.allreduce(report["overruns"]) / comm.allreduce(report["pieces"])
        if comm.rank == 0:
            ratio = f"DDP / team = {at_least(ddp / ours, 5)}"
            row(
                name,
                round(ddp),
                round(ours),
                ratio if factor > 1 else f"team / DDP = {ours / ddp:.2f}",
                f"{late:.1%}{': VOID' * (late > 0.05)}",
            )


def gpu(comm: Any, dataset: Any) -> None:
    model = resnet50().cuda()
    with codedla.Team() as team:
        trainers = [with_ddp(model, dataset, 32), with_team(team, model, dataset, 32, 2)]
        ddp, ours = timed(comm, trainers, 5, 5)
    if comm.rank == 0:
        print(f"ResNet-50: DDP {ddp:.0f} ms, team {ours:.0f} ms, {at_most(ours / ddp, 1.1)}")


def main(names: list[str]) -> None:
    require_data()
    if not is_rank():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        for name in names or ["real", "emulated"]:
            launch(RANKS[name], [name])
        return
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    with tempfile.TemporaryDirectory() as mine:
        store = f"file://{comm.bcast(mine)}/store"
        distributed.init_process_group("gloo", store, world_size=comm.size, rank=comm.rank)
        {"real": real, "emulated": emulated, "gpu": gpu}[names[0]](
            comm, resnet20.Augmented(DATA / "images")
        )
        meet(comm)
    MPI.Finalize()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
