"""Train He and others' ResNet-20 on CIFAR-10, without waiting for the slowest worker.

    mpiexec -n 9 python jobs/resnet20.py FOLDER --steps 2000

FOLDER holds CIFAR-10's binary version (data_batch_*.bin and test_batch.bin), or cifar10_train*.npz
and cifar10_test*.npz with `x` (n, 32, 32, 3) and `y`. Every rank must see it. The job writes the
weights, and a trace of each worker's gradient times for `codedla plan --job sum`.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import codedla
from codedla.torch import CodedBackward

MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


class Block(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, width, 3, width // before, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if more := (y.shape[1] - x.shape[1]) // 2:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, more, more))
        return (x + y).relu()


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def pretrained(path: Path) -> nn.Module:
    """Load Idelbayev's weights from a .npz file, by the names of his layers."""
    names = ["conv1", "bn1", "", *(f"layer{i}.{j}" for i in "123" for j in "012"), "", "", "linear"]
    model = resnet20()
    with np.load(path) as weights:
        for name, layer in zip(names, model, strict=True):
            for key, tensor in layer.state_dict().items():
                if "num_batches" not in key:
                    tensor.copy_(torch.tensor(weights[f"{name}.{key}"]))
    return model.eval()


def read(folder: Path, split: str, rows: slice = slice(None)) -> tuple[Tensor, Tensor]:
    """Return some images as bytes, shape (n, 3, 32, 32), and their classes."""
    if paths := sorted(folder.glob("data_batch_*.bin" if split == "train" else "test_batch.bin")):
        records = np.concatenate([np.memmap(p, mode="r").reshape(-1, 3073)[rows] for p in paths])
        x, y = records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]
    elif paths := sorted(folder.glob(f"cifar10_{split}*.npz")):
        with np.load(paths[0]) as archive:
            x, y = archive["x"][rows].transpose(0, 3, 1, 2), archive["y"][rows]
    else:
        raise FileNotFoundError(f"{folder} has no CIFAR-10 {split} files")
    return torch.tensor(x), torch.tensor(y).long()


def scaled(images: Tensor) -> Tensor:
    return (images / 255 - MEAN) / SPREAD


class Augmented(torch.utils.data.Dataset):
    """The training set, with each image shifted and mirrored at random."""

    def __init__(self, folder: Path) -> None:
        self.images, self.classes = read(folder, "train")

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        top, left, mirrored = (torch.rand(3) * torch.tensor([9, 9, 2])).int().tolist()
        x = functional.pad(scaled(self.images[index]), (4, 4, 4, 4))
        x = x[:, top : top + 32, left : left + 32]
        return x.flip(2) if mirrored else x, self.classes[index]


def accuracy(model: nn.Module, folder: Path) -> float:
    images, classes = read(folder, "test")
    with torch.no_grad():
        guesses = torch.cat([model.eval()(scaled(x)).argmax(1) for x in images.split(250)])
    return (guesses == classes).float().mean().item()


def loss(model: nn.Module, step: int, part: tuple[Tensor, Tensor], batch: int) -> Tensor:
    """CodedBackward seeds the draws, so all copies of a part see the same batch."""
    chosen = torch.randperm(len(part[1]))[:batch]
    top, left = torch.randint(9, (2,)).tolist()
    x = functional.pad(scaled(part[0][chosen]), (4, 4, 4, 4))[..., top : top + 32, left : left + 32]
    x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x)
    return functional.cross_entropy(model(x), part[1][chosen])


def train(pool: Any, options: argparse.Namespace) -> None:
    read(options.folder, "test", slice(1))  # so that a missing file shows before the work
    torch.manual_seed(0)
    model, count = resnet20(), options.parts * pool.workers
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    coded = CodedBackward(
        pool,
        model,
        partial(loss, batch=options.batch),
        [slice(first, None, count) for first in range(count)],
        load=partial(read, options.folder, "train"),
        stragglers=options.stragglers,
    )
    for step in range(options.steps):
        mean = coded.backward(step)
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        schedule.step()
        if step % 20 == 0:
            print(f"step {step}: loss {mean:.3f}", flush=True)
    torch.save(model.state_dict(), options.output)
    print(f"test accuracy {accuracy(model, options.folder):.1%}")
    print(pool.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--parts", type=int, default=4, help="for each worker")
    parser.add_argument("--batch", type=int, default=16, help="images in each part")
    parser.add_argument("--stragglers", type=int, default=1)
    parser.add_argument("--output", default="resnet20.pt")
    parser.add_argument("--trace", default="resnet20-trace.csv")
    given = parser.parse_args()
    codedla.run(partial(train, options=given), timeout=600, trace=given.trace)
