"""50 steps with dropout and BatchNorm, two workers frozen, against the same steps done serially."""

import copy

import codedla


def main(pool):
    import torch
    from serial_training import serial_backward
    from support import frozen, worker_pids
    from torch import nn

    from codedla.torch import CodedBackward

    def load(part):
        return torch.randn(40, 6), torch.arange(40) % 3

    def loss(model, step, part):
        chosen = torch.randperm(40)[:16]
        return nn.functional.cross_entropy(model(part[0][chosen]), part[1][chosen])

    pids, parts = worker_pids(pool), []
    for number in range(8):
        torch.manual_seed(number)
        parts.append(load(number))
    optimizers = [
        lambda p: torch.optim.SGD(p, 0.1, momentum=0.9),
        lambda p: torch.optim.Adam(p, 0.01),
    ]
    for make, code in zip(optimizers, ("auto", "cyclic"), strict=True):
        layers = nn.Linear(6, 16, False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.3)
        model = nn.Sequential(*layers, nn.Linear(16, 3))
        twin, first = copy.deepcopy(model), copy.deepcopy(model.state_dict())
        coded = CodedBackward(pool, model, loss, range(8), load=load, stragglers=2, code=code)
        steppers = [make(each.parameters()) for each in (model, twin)]
        schedules = [torch.optim.lr_scheduler.StepLR(each, 20) for each in steppers]
        for start, victims in ((0, pids[:2]), (25, pids[2:])):  # the first two wake up far behind
            with frozen(victims):
                for step in range(start, start + 25):
                    means = coded.backward(step), serial_backward(twin, loss, parts, step)
                    torch.testing.assert_close(*means, rtol=1e-5, atol=0)
                    for each, stepper, schedule in zip(
                        (model, twin), steppers, schedules, strict=True
                    ):
                        nn.utils.clip_grad_norm_(each.parameters(), 0.5)
                        stepper.step()
                        schedule.step()
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
        assert not any(torch.equal(first[name], value) for name, value in twin.state_dict().items())
        assert model[1].num_batches_tracked == 50
    print("done")


codedla.run(main)
