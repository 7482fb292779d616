import copy
import difflib
import os
import random
import re

import numpy as np
import pytest
from launching import NO_SHARED_MEMORY, mpiexec, program, unlaunched
from support import ROOT, Calls, bytes_sent, silent

import codedla
from codedla.pools import hosts
from codedla.stragglers import read_trace

torch = pytest.importorskip("torch", reason="needs the torch extra")
pytest.register_assert_rewrite("training_cases")

from serial_training import serial_backward  # noqa: E402
from training_cases import CASES  # noqa: E402

from codedla.torch import Batches, CodedBackward, Loss  # noqa: E402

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


@pytest.mark.parametrize("case", CASES)
def test_as_in_one_process(two, case):
    case(two)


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
        return bytes_sent(two, lambda: assert_agrees(coded, model, loss, range(3), step))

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


def test_wrong_losses_and_options_are_named(two):
    model, one = nn.Linear(3, 3), torch.ones(())
    for text, call in {
        "DataLoader": lambda: Batches(torch.utils.data.DataLoader(range(4)), 2),
        "drop_last": lambda: Batches(range(3), 4, drop_last=True),
        "parts": lambda: Batches(range(9), 4, parts=5),
        "at least 0": lambda: Loss(one, -1),
        "detach": lambda: Loss(one, model.bias.sum()),
        "scalar": lambda: Loss(model.bias, 1),
        "no load": lambda: CodedBackward(two, model, min, Batches(range(4), 2), load=min),
        "bfloat16 or None": lambda: CodedBackward(two, model, min, [0], gradient_dtype=torch.half),
        "coarse": lambda: CodedBackward(
            two, model, min, [0], gradient_dtype=torch.bfloat16, code="cyclic"
        ),
    }.items():
        with pytest.raises((TypeError, ValueError), match=text):
            call()

    def loss(model, step, part):
        total = model.bias.sum()
        mixed = Loss(total, 1) if part else total
        return [mixed, Loss(total, 1, {"ab"[part]: 1}), Loss(total * 0, 0)][step]

    with CodedBackward(two, model, loss, range(2)) as coded:
        with pytest.raises(TypeError, match="for all parts"):
            coded.backward(0)
        with pytest.raises(ValueError, match="differ in their names"):
            coded.backward(1)
        with pytest.warns(RuntimeWarning, match="add up to 0"):
            assert np.isnan(coded.backward(2))
        assert not model.bias.grad.any()
        model.register_forward_hook(lambda *_: None)
        with pytest.warns(RuntimeWarning, match="hooks have changed"):
            coded.backward(2)


@pytest.mark.parametrize(("samples", "size", "workers"), [(7, 3, 2), (33, 16, 4), (5, 9, 8)])
def test_an_epoch_has_each_sample_once(samples, size, workers):
    batches = Batches(range(samples), size, shuffle=True)
    count, epochs = batches._part_count(workers), []
    for first in (len(batches), 0, len(batches)):
        steps = range(first, first + len(batches))
        parts = [batches._part(step, part, count) for step in steps for part in range(count)]
        epochs.append(np.concatenate(parts).tolist())
        assert epochs[-1] == [index for step in steps for index in batches.indices(step)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(samples))
    assert epochs[0] == epochs[2] != epochs[1]
    assert len(Batches(range(33), 16, drop_last=True)) == 2


def test_augmentation_is_the_same_whoever_prepares_a_part(two):
    class Noisy:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return index + torch.rand(()) + np.random.rand() + random.random()

    def collate(samples):
        return torch.stack(samples), os.getpid()

    def loss(model, step, batch):
        return Loss(model.bias.sum() * batch[0].sum(), 1, {"ahead": batch[1] != os.getpid()})

    def run(lost, **options):
        batches = Batches(Noisy(), 8, collate_fn=collate, **options)
        with CodedBackward(two, model, loss, batches) as coded, silent(two, lost):
            return [coded.backward(step) for step in range(5)], coded.metrics["ahead"]

    model = nn.Linear(1, 1)
    means, ahead = run([0])
    assert (len(set(means)), ahead) == (5, 0)
    assert run([1], num_workers=1) == (means, 4)


def test_gpus_are_shared_out_by_rank_on_the_host(two):
    assert Calls(two, lambda worker, request: hosts.host_rank())() == {0: 0, 1: 1}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host with no GPU")
def test_a_missing_gpu_is_named(two):
    with pytest.raises(codedla.WorkerError, match='pass device="cpu"'):
        CodedBackward(two, nn.Linear(3, 3), squares(), range(2), device="cuda").backward(0)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("home", "device"), [("cuda", None), ("cuda", "cpu"), ("cpu", "cuda")])
def test_on_a_gpu(two, home, device):
    def loss(model, step, batch):
        assert batch.device.type == (device or home)
        return model(batch).square().mean()

    dataset, twin = (
        torch.randn(16, 3),
        nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)),
    )
    model = copy.deepcopy(twin).to(home)
    with CodedBackward(two, model, loss, Batches(dataset, 16), device=device) as coded:
        coded.backward(0)
    serial_backward(twin, lambda m, _, x: m(x).square().mean(), dataset.split(4), 0)
    found, expected = ([*(p.grad for p in m.parameters()), *m.buffers()] for m in (model, twin))
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-4)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['torch'] = None; import codedla.torch"
    assert "'torch' extra" in unlaunched("-c", script, status=1).stderr


def test_the_guide_shows_the_jobs_as_they_are():
    def changed(name):
        scripts = (ROOT / f"jobs/{name}_{kind}.py" for kind in ("ddp", "team"))
        old, new = (path.read_text().split("parse_args()\n")[1].splitlines() for path in scripts)
        return "\n".join(line.rstrip() for line in difflib.unified_diff(old, new, n=100))

    guide = (ROOT / "docs/guides/pytorch.md").read_text()
    cifar, gpt2 = re.findall(r"```diff\n(.*?)\n```", guide, re.S)
    for name, shown in (("cifar", cifar), ("gpt2", gpt2)):
        assert changed(name).endswith(shown)
        assert changed(name).count("\n-") == f"\n{shown}".count("\n-")
    assert max(f"\n{cifar}".count(f"\n{sign}") for sign in "+-") <= 8


def write_images(folder):
    records = np.random.default_rng(0).integers(0, 10, (24, 3073), np.uint8)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records.tofile(folder / name)


def write_language_model(folder):
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0, "a": 1, "b": 2}, "end"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(
        folder
    )
    sizes = {"vocab_size": 3, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


@pytest.mark.launches
@pytest.mark.real
def test_frozen_ranks_the_cases_on_a_team_and_the_jobs(tmp_path):
    write_images(tmp_path)
    write_language_model(tmp_path / "tiny")
    (tmp_path / "text.txt").write_text("\n\n".join("a b " * (1 + i % 5) for i in range(13)))
    env = {**NO_SHARED_MEMORY, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    printed = program("team_training", 5, cwd=tmp_path, env=env, seconds=280).stdout
    assert printed.split().count("done") == 1
    assert printed.count("test accuracy") == 2
    assert (tmp_path / "tuned" / "model.safetensors").exists()


@pytest.mark.launches
@pytest.mark.real
def test_the_resnet_job(tmp_path):
    write_images(tmp_path)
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
