import copy
import random

import numpy as np
import pytest
from launching import mpiexec, program, unlaunched
from support import ROOT, silent

import codedla
from codedla.stragglers import read_trace

torch = pytest.importorskip("torch", reason="needs the torch extra")

from serial_training import serial_backward  # noqa: E402

from codedla.torch import CodedBackward  # noqa: E402

nn = torch.nn


@pytest.fixture(scope="module")
def two():
    with codedla.LocalPool(2, timeout=120) as pool:
        yield pool


def assert_agrees(coded, model, loss, parts, step=0, **tolerances):
    twin = copy.deepcopy(model)
    assert coded.backward(step) == pytest.approx(
        serial_backward(twin, loss, parts, step), rel=tolerances.get("rtol", 1e-5)
    )
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert ours.grad.layout == theirs.grad.layout
            torch.testing.assert_close(ours.grad.to_dense(), theirs.grad.to_dense(), **tolerances)
    torch.testing.assert_close(list(model.buffers()), list(twin.buffers()), **tolerances)


def squares():
    def loss(model, step, part):
        x = torch.randn(5, 3, dtype=next(model.parameters()).dtype)
        return model(x).abs().square().mean()

    return loss


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64"])
def test_dtypes(two, dtype):
    model = nn.Linear(3, 3, dtype=getattr(torch, dtype))
    tolerances = {"rtol": 0.03, "atol": 0.02} if dtype == "bfloat16" else {}
    with CodedBackward(two, model, squares(), range(3), device="cpu") as coded, silent(two, [0]):
        assert_agrees(coded, model, squares(), range(3), **tolerances)


def test_frozen_shared_unused_and_sparse_parameters(two):
    model = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("a", "tied", "rare", "unused")})
    model["tied"].weight = model["a"].weight
    model["words"], model["frozen"] = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 10**5)
    model["frozen"].requires_grad_(False)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    model.register_buffer("flags", torch.tensor([True, False]))

    def loss(model, step, part):
        x = model["tied"](model["a"](model["words"](torch.tensor([part, step]))))
        return model["frozen"](model["rare"](x) if part == step else x).square().mean()

    def sent(step):
        before = two.report().to_dict()["bytes_sent"]
        assert_agrees(coded, model, loss, range(3), step)
        return two.report().to_dict()["bytes_sent"] - before

    with CodedBackward(two, model, loss, range(3)) as coded:
        assert sent(1) < 10**5
        assert (model["unused"].weight.grad, model["frozen"].weight.grad) == (None, None)
        torch.optim.SparseAdam(model["words"].parameters()).step()
        sent(5)
        assert model["rare"].weight.grad is None
        first = copy.deepcopy(model.state_dict())
        model["frozen"].weight.data *= 2
        assert sent(2) > 10**6
        model.load_state_dict(first)
        model["frozen"].requires_grad_(True)
        model["a"].bias.requires_grad_(False)
        sent(2)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_and_modes(two, momentum):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, momentum=momentum), nn.Dropout())
    with CodedBackward(two, model, squares(), range(5)) as coded:
        for step, training in enumerate([True, True, False, True]):
            assert_agrees(coded, model.train(training), squares(), range(5), step)
    assert model[1].num_batches_tracked == 3


def test_copies_draw_the_same_numbers(two):
    def loss(model, step, part):
        return model.weight.sum() * (part + torch.rand(()) + np.random.rand() + random.random())

    def means(seed):
        options = {"load": lambda part: np.random.rand(), "seed": seed}
        with CodedBackward(two, model, loss, range(4), **options) as coded:
            for lost, step in (([0], 0), ([1], 0), ([1], 1)):
                with silent(two, lost):
                    yield coded.backward(step)

    model = nn.Linear(1, 1)
    first, again, later = means(0)
    assert first == again != later
    assert first not in list(means(1))


def test_mistakes_are_named(two):
    model = nn.Linear(3, 3)
    with pytest.raises(ValueError, match="no values yet"):
        CodedBackward(two, nn.LazyLinear(3), squares(), [0])
    with pytest.raises(TypeError, match=r"nn\.Module"):
        CodedBackward(two, squares(), model, [0])
    with CodedBackward(
        two, model, lambda model, step, part: model.bias, [0], stragglers=0
    ) as coded:
        with pytest.raises(codedla.WorkerError, match=r"scalar tensor, not shape \(3,\)"):
            coded.backward(0)
        model.double()
        with pytest.raises(ValueError, match="have changed"):
            coded.backward(0)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['torch'] = None; import codedla.torch"
    assert "'torch' extra" in unlaunched("-c", script, status=1).stderr


@pytest.mark.launches
@pytest.mark.real
def test_fifty_steps_with_frozen_workers():
    assert program("training", 5).stdout.split() == ["done"]


@pytest.mark.launches
@pytest.mark.real
def test_the_resnet_job(tmp_path):
    records = np.random.default_rng(0).integers(0, 10, (24, 3073), np.uint8)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records.tofile(tmp_path / name)
    arguments = [ROOT / "jobs/resnet20.py", ".", "--steps", 3, "--parts", 2, "--batch", 4]
    assert "test accuracy" in mpiexec(3, *arguments, cwd=tmp_path).stdout
    assert read_trace(tmp_path / "resnet20-trace.csv").shape == (3, 2)
    weights = torch.load(tmp_path / "resnet20.pt")
    assert sum(v.numel() for k, v in weights.items() if k.endswith(("weight", "bias"))) == 269_722


@pytest.mark.launches
@pytest.mark.real
def test_the_attack_job(data, tmp_path):
    arguments = [ROOT / "jobs/black_box_attack.py", data / "images", "--planes", 1, "--steps", 3]
    assert "image 3: class 9 at" in mpiexec(3, *arguments, cwd=tmp_path).stdout
    assert (tmp_path / "attack.png").read_bytes().startswith(b"\x89PNG")
