"""The image classifiers that learned codes are tried on, with their data."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from harness import DATA
from torch import Tensor, nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "jobs"))
import resnet20

IMAGES = DATA / "images"


class Task(NamedTuple):
    model: nn.Module
    inputs: Tensor  # to learn a code from
    held_out: Tensor  # to choose and calibrate it on
    images: np.ndarray  # to test on
    classes: np.ndarray


def mnist() -> Task:
    """Train a network of 1.87 million multiply-adds, for one epoch."""
    with np.load(IMAGES / "mnist_train60k_test3k.npz") as data:
        x, test = (
            torch.tensor(data[name]).reshape(-1, 1, 28, 28) / 255 for name in ("x_train", "x_test")
        )
        y, classes = torch.tensor(data["y_train"]).long(), data["y_test"]
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * 49, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    batches = torch.randperm(len(x)).split(64)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return Task(model.eval(), x[2000:], x[:2000], test.numpy(), classes)


def cifar10() -> Task:
    """Take the pretrained ResNet-20, and six shifted or mirrored views of each of 2,000 images.

    All views of 300 of the images are held out.
    """
    torch.manual_seed(0)
    padded = functional.pad(resnet20.scaled(resnet20.read(IMAGES, "train")[0]), (4, 4, 4, 4))
    views = [
        image[:, top : top + 32, left : left + 32].flip([2] * (view % 2))
        for image in padded
        for view, (top, left) in enumerate(torch.randint(9, (6, 2)).tolist())
    ]
    images, classes = resnet20.read(IMAGES, "test")
    model = resnet20.pretrained(IMAGES / "cifar10_resnet20.npz")
    held_out, inputs = torch.stack(views).tensor_split([6 * 300])
    return Task(model, inputs, held_out, resnet20.scaled(images).numpy(), classes.numpy())


class Counter(nn.Module):
    """Counts the images that pass through any of its copies in this process."""

    images = 0

    def forward(self, x: Tensor) -> Tensor:
        Counter.images += len(x)
        return x


def counted_resnet20() -> nn.Module:
    return nn.Sequential(Counter(), resnet20.pretrained(IMAGES / "cifar10_resnet20.npz")).eval()
