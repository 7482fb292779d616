"""Train ResNet-20 on CIFAR-10 on a team. cifar_ddp.py is the same job with plain DDP.

    mpiexec -n 4 python jobs/cifar_team.py FOLDER

FOLDER holds CIFAR-10, as for resnet20.py.
"""

import argparse
from pathlib import Path

import resnet20
import torch
from torch import Tensor, nn

import codedla
from codedla.torch import Batches, CodedBackward

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--batch", type=int, default=32, help="images for each rank")
options = parser.parse_args()


def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
    images, classes = batch
    return nn.functional.cross_entropy(model(images), classes)


team = codedla.Team()
rank = team.rank
dataset, model = resnet20.Augmented(options.folder), resnet20.resnet20()
batches = Batches(dataset, options.batch * team.size, shuffle=True)
parallel = CodedBackward(team, model, lambda m, step, batch: loss(m, batch), batches)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

for step in team.steps(options.steps, state=[model, optimizer, schedule]):
    optimizer.zero_grad()
    parallel.backward(step)
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    schedule.step()

team.close()
if rank == 0:
    torch.save(model.state_dict(), "resnet20.pt")
    print(f"test accuracy {resnet20.accuracy(model, options.folder):.1%}")
