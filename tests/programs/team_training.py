"""Training on a team: each rank frozen in turn, the cases that pools also run, and the jobs.

They share one launch with a pool's fifty steps, since importing PyTorch takes the most time.
"""

import os
import runpy
import signal
import sys
import warnings
from functools import partial
from unittest import mock

import psutil
import pytest
import torch
from mpi4py import MPI
from serial_training import batch_backward
from support import ROOT, until
from torch import nn
from training_cases import CASES, PARTS, sentences, small, squares, token_loss

import codedla
from codedla.torch import Batches, CodedBackward

comm = MPI.COMM_WORLD
pids = comm.allgather(os.getpid())
STEPS = 50


def trainee(seed):
    torch.manual_seed(seed)
    layers = nn.Embedding(11, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3)
    model = nn.Sequential(*layers, nn.Linear(8, 11))
    optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.9)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 20)


def update(model, optimizer, schedule):
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    schedule.step()


def in_one_process(dataset, batches):
    state = trainee(0)
    for step in range(STEPS):
        used = 2 if step % 3 == 2 else 5
        batch_backward(state[0], token_loss, dataset, batches.indices(step), step, used, 5)
        update(*state)
    return state[0].state_dict()


def with_a_frozen_rank(victim, batches, **options):
    """It sleeps from the start of training to the last step. Return the weights, and steps run."""
    state, steps = trainee(comm.rank), 0
    with codedla.Team(**options) as team:
        coded = CodedBackward(team, state[0], token_loss, batches)
        comm.Barrier()
        if comm.rank == victim:
            os.kill(os.getpid(), signal.SIGSTOP)
        waker = comm.rank == (victim + 1) % comm.size
        if waker:
            until(lambda: psutil.Process(pids[victim]).status() == psutil.STATUS_STOPPED)
        for step in team.steps(STEPS, state=state):
            coded.backward(step)
            update(*state)
            steps += 1
            if waker and step == STEPS - 1:
                os.kill(pids[victim], signal.SIGCONT)
    return state[0].state_dict(), steps


def each_rank_frozen():
    dataset = sentences(47)
    batches = Batches(dataset, 20, shuffle=True, parts=5)
    expected = comm.bcast(in_one_process(dataset, batches) if comm.rank == 0 else None)
    for victim in range(comm.size):
        jumps = victim % 2 == 0
        found, steps = with_a_frozen_rank(victim, batches, **{"history": 50_000} if jumps else {})
        assert (steps < STEPS) == (jumps and comm.rank == victim), (victim, steps)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(found, comm.bcast(found), rtol=0, atol=0)


def ranks_that_differ(team):
    odd = comm.rank == 1
    with pytest.raises(ValueError, match="ranks 0 and 1 differ in the model's layers"):
        CodedBackward(team, small(*[nn.Tanh()] * odd), squares, PARTS)
    model = small()
    batches = Batches(torch.ones(20, 3) + odd, 10)
    with CodedBackward(team, model, lambda model, step, x: model(x).mean(), batches) as coded:
        with pytest.warns(RuntimeWarning, match="different samples"):
            coded.backward(1)
        model[0].bias.data += odd
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            coded.backward(17)
        assert not odd or any("no longer the same" in str(each.message) for each in said)


def job(name, *arguments):
    sys.argv = [name, *arguments]
    store = {"init_method": f"file://{os.getcwd()}/{name}.store", "world_size": comm.size}
    start = partial(torch.distributed.init_process_group, **store, rank=comm.rank)
    with mock.patch("torch.distributed.init_process_group", start):  # torchrun's part
        weights = list(runpy.run_path(str(ROOT / "jobs" / name))["model"].parameters())
    torch.testing.assert_close(weights, comm.bcast(weights), rtol=0, atol=0)


runpy.run_path(str(ROOT / "tests/programs/training.py"))
with warnings.catch_warnings():
    warnings.simplefilter("error", RuntimeWarning)
    each_rank_frozen()
    with codedla.Team() as team:
        for case in CASES:
            case(team)
        ranks_that_differ(team)
sys.path.insert(0, str(ROOT / "jobs"))
for kind in ("ddp", "team"):
    job(f"cifar_{kind}.py", ".", "--steps", "2", "--batch", "4")
    job(f"gpt2_{kind}.py", "text.txt", "--model", "tiny", "--epochs", "1", "--batch", "2")
