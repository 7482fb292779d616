"""What one process would do, CodedBackward does, or it says that it cannot.

Each case takes a pool or a team.
"""

import copy
import warnings
from functools import partial

import pytest
import torch
from serial_training import batch_backward, serial_backward
from support import column, moved
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from codedla import WorkerError
from codedla.torch import Batches, CodedBackward, Loss

CASES = []
PARTS = range(6)


def case(function):
    CASES.append(function)
    return function


def squares(model, step, part):
    return model(torch.randn(5, 3)).float().square().mean()


def small(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Linear(4, 2))


def assert_same_gradients(model, twin, **tolerances):
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, **tolerances)


def assert_follows(pool, make, loss=squares, steps=3):
    """Train a model and its twin in one process, and return the model."""
    model, twin = make(), make()
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, twin)]
    with CodedBackward(pool, model, loss, PARTS) as coded:
        for step in range(steps):
            mean = serial_backward(twin, loss, PARTS, step)
            assert coded.backward(step) == pytest.approx(mean, rel=1e-5)
            assert_same_gradients(model, twin)
            for optimizer in optimizers:
                optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    return model


@case
def hooks_run_once_on_the_whole_gradient(pool):
    calls = []

    def make():
        model = small()
        model[0].weight.register_hook(lambda g: g * 0)
        model[1].weight.register_hook(lambda g: g.clamp(-0.05, 0.05))
        model[1].bias.register_post_accumulate_grad_hook(calls.append)
        model[0].register_forward_hook(lambda module, x, y: y * 2)
        return model

    assert not assert_follows(pool, make)[0].weight.grad.any()
    assert len(calls) == 2 * 3


@case
def parameters_outside_the_model(pool):
    model, head, temperature = small(), nn.Linear(2, 1), nn.Parameter(torch.tensor(2.0))

    def loss(model, step, part):
        return head(model(torch.randn(5, 3)) / temperature).square().mean()

    everything = [*model.parameters(), *head.parameters(), temperature]
    with CodedBackward(pool, model, loss, PARTS) as coded:
        for step in range(2):
            head.zero_grad()
            temperature.grad = None
            serial_backward(model, loss, PARTS, step)
            expected = [each.grad for each in everything]
            coded.backward(step)
            torch.testing.assert_close([each.grad for each in everything], expected)
            temperature.data += 1


@case
def a_parameter_that_cannot_be_found(pool):
    hidden = [[[[[nn.Parameter(torch.tensor(2.0))]]]]]

    def loss(model, step, part):
        return squares(model, step, part) * hidden[0][0][0][0][0]

    with (
        CodedBackward(pool, small(), loss, PARTS) as coded,
        pytest.warns(RuntimeWarning, match="not in the model"),
    ):
        coded.backward(0)


@case
def bounds_that_start_at_infinity(pool):
    def loss(model, step, part):  # the parts see the same range, as large batches nearly do
        return model(torch.linspace(-1, step + 1, 15).view(5, 3)).square().mean() * (part + 1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch is retiring this module
        model, twin = (small(torch.ao.quantization.FakeQuantize()) for _ in range(2))
    with CodedBackward(pool, model, loss, [0, 0, 0]) as coded:
        for step in range(3):
            twin.zero_grad()
            loss(twin, step, 0).backward()
            coded.backward(step)
            assert_same_gradients(model, twin)
            torch.testing.assert_close(list(model.buffers()), list(twin.buffers()))
    with CodedBackward(pool, model, squares, PARTS) as coded, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the forward pass sets")
        assert all(coded.backward(step) < 10 for step in range(3))


@case
def a_buffer_that_grows(pool):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch is retiring this module
        model = small(torch.ao.quantization.PerChannelMinMaxObserver(1))
    with (
        CodedBackward(pool, model, squares, PARTS) as coded,
        pytest.raises(WorkerError, match="min_val must keep its shape"),
    ):
        coded.backward(0)


@case
def counters_add_up(pool):
    model = small()
    model.register_buffer("hits", torch.zeros(8, dtype=torch.int64))
    model.register_buffer("seen", torch.zeros(()))

    def loss(model, step, part):
        model.hits[part + step] += 1
        model.seen = model.seen + 5
        return squares(model, step, part)

    with CodedBackward(pool, model, loss, PARTS) as coded:
        coded.backward(0)
        coded.backward(1)
    assert model.hits.tolist() == [1, 2, 2, 2, 2, 2, 1, 0]
    assert model.seen == 60


@case
def a_buffer_that_parts_set_differently(pool):
    model = small()
    model.register_buffer("last", torch.zeros(()))

    def loss(model, step, part):
        model.last.fill_(part + 1)
        return squares(model, step, part)

    with (
        CodedBackward(pool, model, loss, PARTS) as coded,
        pytest.warns(RuntimeWarning, match="sets last to different values"),
    ):
        coded.backward(0)


@case
def a_forward_pass_that_changes_weights(pool):
    def make():
        torch.manual_seed(0)
        return nn.Embedding(9, 16, max_norm=1)

    def loss(model, step, part):
        return model(torch.tensor([part, step])).sum(1).square().mean()

    model, twin = make(), make()
    with CodedBackward(pool, model, loss, PARTS) as coded:
        for step in range(3):
            twin.zero_grad()
            rows = twin(torch.tensor([[part, step] for part in PARTS]))
            rows.sum(2).square().mean().backward()
            coded.backward(step)
            for each in (model, twin):
                torch.optim.SGD(each.parameters(), 0.1).step()
            torch.testing.assert_close(model.weight, twin.weight)


@case
def changes_that_cannot_be_followed(pool):
    large, counting = small(), small()
    large.unused = nn.Parameter(torch.zeros(2**22 + 1), requires_grad=False)
    counting.calls = 0

    def clamping(model, step, part):
        model[0].weight.data.clamp_(-0.1, 0.1)
        return squares(model, step, part)

    def count(model, step, part):
        model.calls += 1
        return squares(model, step, part)

    for model, loss, text in ((large, clamping, "in place"), (counting, count, "plain attribute")):
        with (
            CodedBackward(pool, model, loss, PARTS) as coded,
            warnings.catch_warnings(record=True) as said,
        ):
            warnings.simplefilter("always")
            coded.backward(0)
        assert any(text in str(each.message) for each in said)


@case
def modules_that_do_not_pickle(pool):
    def normed():
        model = small()
        nn.utils.parametrizations.weight_norm(model[0])
        nn.utils.parametrizations.spectral_norm(model[1])
        return model

    assert_follows(pool, normed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")  # PyTorch is retiring it
        assert_follows(pool, lambda: torch.jit.script(small(nn.Dropout())))


@case
def compiled_and_checkpointed(pool):
    def checkpointed(model, step, part):
        x = torch.randn(5, 3, requires_grad=True)
        outputs = [checkpoint(model, x, use_reentrant=old) for old in (True, True, False)]
        return sum(outputs).square().mean()

    assert_follows(pool, lambda: small(nn.Dropout()), checkpointed)
    assert_follows(pool, lambda: torch.compile(small(nn.Tanh()), backend="eager"))


@case
def the_callers_modes(pool):
    def loss(model, step, part):
        y = model(torch.randn(5, 3))
        modes = {"narrow": y.dtype == torch.bfloat16}
        modes["medium"] = torch.get_float32_matmul_precision() == "medium"
        return Loss(y.float().square().sum(), 5, modes)

    model, twin = small(), small()
    with CodedBackward(pool, model, loss, PARTS) as coded:
        with torch.autocast("cpu", cache_enabled=False):
            serial_backward(twin, loss, PARTS, 0)
        with torch.autocast("cpu"):
            coded.backward(0)
        assert coded.metrics == {"narrow": 6, "medium": 0}
        assert_same_gradients(model, twin, rtol=0.02, atol=0.005)
        torch.set_float32_matmul_precision("medium")
        try:
            coded.backward(1)
        finally:
            torch.set_float32_matmul_precision("highest")
        assert coded.metrics == {"narrow": 0, "medium": 6}


@case
def a_scaler_skips_steps_that_overflow(pool):
    model, twin = small(), small()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, backoff_factor=2.0**-14)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with CodedBackward(pool, model, squares, PARTS) as coded:
        for step in range(2):
            torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
            with torch.autocast("cpu", torch.float16):
                coded.backward(step, scaler=scaler)
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() == 2**10
    serial_backward(twin, squares, PARTS, 1)
    assert_same_gradients(model, twin, rtol=0.01, atol=0.001)


@case
def a_loader_with_state(pool):
    def load(part):
        return iter(DataLoader(torch.ones(50, 3), 5))

    def loss(model, step, part):
        return model(next(part)).square().mean()

    with (
        CodedBackward(pool, small(), loss, PARTS, load=load) as coded,
        pytest.warns(RuntimeWarning, match="holds an iterator"),
    ):
        coded.backward(0)


@case
def seeds_share_no_streams(pool):
    def loss(model, step, part):
        draw = torch.rand(())
        draws = {str(each): draw * (each == part) for each in PARTS}
        return Loss(squares(model, step, part), 1, draws)

    def draws(**options):
        with CodedBackward(pool, small(), loss, PARTS, **options) as coded:
            coded.backward(0)
        return list(coded.metrics.values())

    first = draws()
    assert not set(first) & set(draws(seed=1))
    assert first[1:] == draws(seed=1, seeding="consecutive")[:-1]


@case
def constant_buffers_stay_behind(pool):
    def loss(model, step, part):
        return model(model.one[part, :16] + model.other[step, :16]).square().mean()

    model = nn.Linear(16, 8, bias=False)
    for name in ("one", "other"):
        model.register_buffer(name, torch.ones(1024, 1024).tril())
    workers = len(column(pool, "worker"))  # a team's chair deals with each, as a root does
    with CodedBackward(pool, model, loss, PARTS) as coded:
        coded.backward(0)
        for step in range(1, 6):
            assert moved(pool, partial(coded.backward, step)) < 25_000 * workers
        model.one.zero_()
        model.other.zero_()
        assert coded.backward(6) == 0


@case
def gradients_in_bfloat16(pool):
    model, twin = small(), small()
    with CodedBackward(pool, model, squares, PARTS, gradient_dtype=torch.bfloat16) as coded:
        for step in range(3):
            coded.backward(step)
    serial_backward(twin, squares, PARTS, 2)
    assert_same_gradients(model, twin, rtol=0.03, atol=0.003)
    assert torch.equal(model[0].weight.grad, model[0].weight.grad.bfloat16().float())


def sentences(count):
    """Return tokens, and targets of which a random number are padding."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(11, (count, 7), generator=generator)
    padding = torch.arange(7) >= torch.randint(8, (count, 1), generator=generator)
    return TensorDataset(tokens, ((tokens + 1) % 11).masked_fill(padding, -100))


def token_loss(model, step, batch):
    scores, targets = model(batch[0].flatten()), batch[1].flatten()
    total = functional.cross_entropy(scores, targets, reduction="sum")
    return Loss(total, (targets >= 0).sum(), {"right": (scores.argmax(1) == targets).sum()})


@case
def the_mean_over_tokens_is_that_of_one_whole_batch(pool):
    torch.manual_seed(0)
    model, dataset = nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 11)), sentences(45)
    twin, batches = copy.deepcopy(model), Batches(dataset, 20, shuffle=True)
    with CodedBackward(pool, model, token_loss, batches) as coded:
        for step in (7, 2, 0):
            twin.zero_grad()
            whole = token_loss(twin, step, dataset[batches.indices(step)])
            (mean := whole.total / whole.weight).backward()
            assert coded.backward(step) == pytest.approx(mean.item())
            assert coded.metrics == whole.metrics
            assert_same_gradients(model, twin)


@case
def a_short_batch_with_batch_norm(pool):
    def loss(model, step, batch):
        return model(batch).square().mean()

    model, twin = (small(nn.BatchNorm1d(4), nn.Dropout()) for _ in range(2))
    dataset = torch.randn(31, 3)
    batches = Batches(dataset, 24, parts=6)
    with CodedBackward(pool, model, loss, batches) as coded:
        for step, used in enumerate([6, 2, 6]):
            mean = batch_backward(twin, loss, dataset, batches.indices(step), step, used, 6)
            assert coded.backward(step) == pytest.approx(mean)
            assert_same_gradients(model, twin)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
