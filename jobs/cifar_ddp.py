"""Train ResNet-20 on CIFAR-10 with plain DDP. cifar_team.py is the same job on a team.

    torchrun --nproc-per-node 4 jobs/cifar_ddp.py FOLDER

FOLDER holds CIFAR-10, as for resnet20.py.
"""

import argparse
import itertools
from pathlib import Path

import resnet20
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--batch", type=int, default=32, help="images for each rank")
options = parser.parse_args()


def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
    images, classes = batch
    return nn.functional.cross_entropy(model(images), classes)


distributed.init_process_group("gloo")
rank = distributed.get_rank()
dataset, model = resnet20.Augmented(options.folder), resnet20.resnet20()
samplers = (DistributedSampler(dataset, seed=epoch) for epoch in itertools.count())
batches = (b for sampler in samplers for b in DataLoader(dataset, options.batch, sampler=sampler))
parallel = DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

for _ in range(options.steps):
    optimizer.zero_grad()
    loss(parallel, next(batches)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    schedule.step()

distributed.destroy_process_group()
if rank == 0:
    torch.save(model.state_dict(), "resnet20.pt")
    print(f"test accuracy {resnet20.accuracy(model, options.folder):.1%}")
