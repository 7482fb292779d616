"""Learned codes: training, files and serving."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
from launching import program
from support import ROOT, silent

torch = pytest.importorskip("torch", reason="needs the torch extra")
from torch import nn  # noqa: E402

from codedla import CodedMap  # noqa: E402
from codedla.drivers.map.worker import Batched  # noqa: E402
from codedla.io.stored import archives  # noqa: E402
from codedla.pools.wire import payloads  # noqa: E402
from codedla.torch import LearnedCode, learn_code  # noqa: E402
from codedla.torch.confidence import Confidence, Novelty  # noqa: E402
from codedla.torch.output_code import OutputCode  # noqa: E402

SAMPLE = ROOT / "tests" / "samples" / "learned-code-2.npz"
FIRST_SAMPLE = SAMPLE.with_name("learned-code-1.npz")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def task(outputs=3):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 400), nn.Tanh(), nn.Linear(400, outputs))
    model[2].weight.data *= 20
    return model, torch.randn(1000, 4)


def images():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers), torch.randn(60, 2, 9, 12)


def infer(model, xs):
    return model.eval()(torch.as_tensor(xs)).detach().numpy()


def in_numpy():
    """Return the task's model as a function, so that only parity workers import PyTorch."""
    W, b, V, c = (weight.detach().numpy() for weight in task()[0].parameters())
    return lambda xs: np.tanh(xs @ W.T + b) @ V.T + c


def reconstruct(code, model, x, missing):
    queries = code._map_code().encode(x.numpy().reshape(code.k, -1, *x.shape[1:]))
    func = partial(infer, model)
    answers = {q: code._map_code().function(q, func)(query) for q, query in enumerate(queries)}
    left = {q: answer for q, answer in answers.items() if q not in missing}
    wanted = [q for q in missing if q < code.k]
    return code._map_code().decode(left, wanted), np.stack([answers[q] for q in wanted])


@pytest.fixture(scope="module")
def learned():
    model, x = task()
    return learn_code(model, x, k=3, parity=2, method="sketch", held_out=-x, steps=250)


@pytest.mark.parametrize(("k", "parity", "width"), [(1, 1, 1), (4, 3, 5), (6, 2, 10), (2, 4, 3)])
def test_the_output_code_solves_any_missing_answers(k, parity, width):
    code, outputs = OutputCode(k, parity, width), torch.randn(2, k, width)
    for lost in itertools.combinations(range(k + parity), parity):
        heard = [j for j in range(parity) if k + j not in lost]
        if missing := [i for i in lost if i < k]:
            erased = outputs.index_fill(1, torch.tensor(missing), torch.nan)
            found, _ = code.solve(code.encode(outputs)[:, heard], heard, erased, missing)
            torch.testing.assert_close(found[..., :width], outputs[:, missing], atol=1e-4, rtol=0)


def test_any_two_are_recovered_as_well_as_reported(learned):
    model, x = task()[0], torch.randn(900, 4)
    assert learned.agreement > 0.8
    for missing in itertools.combinations(range(5), 2):
        if missing[0] < 3:
            found, true = reconstruct(learned, model, x, missing)
            assert np.mean(found.argmax(-1) == true.argmax(-1)) > learned.agreement - 0.1


@pytest.mark.parametrize(("field", "value"), [("k", 0), ("body", 10**6), ("outputs", "votes")])
def test_a_file_with_an_impossible_design_is_refused(tmp_path, field, value):
    about, arrays = archives.load(SAMPLE, "learned-code", 2)
    about["design"][field] = value
    archives.save(path := tmp_path / "code.npz", "learned-code", 2, about, arrays)
    with pytest.raises(ValueError, match=f"code.npz: .*{field}"):
        LearnedCode.load(path)


def test_values_are_reconstructed_in_their_own_units():
    model, x = task(outputs=1)
    model[2].bias.data += 1000
    code = learn_code(model, x.double().numpy(), k=2, method="sketch", steps=200)
    found, true = reconstruct(code, model, x, [1])
    assert code.agreement > 0.9
    assert np.std(found - true) + abs(np.mean(found - true)) < 0.35 * np.std(true)


@pytest.mark.filterwarnings("ignore:the code's extra cost")
@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"distil": True}, {"method": "shrink"}, {"method": "sum", "parity": 2}],
    ids=str,
)
def test_each_method_is_saved_whole_and_leaves_the_model_alone(tmp_path, options, softmax):
    (model, x), seen = images(), []
    model = nn.Sequential(model, *[nn.Softmax(1)] * softmax)
    before, state = [t.clone() for t in model.state_dict().values()], torch.get_rng_state()
    with torch.no_grad():
        code = learn_code(
            model, x, k=3, steps=4, progress=seen.append, **{"method": "sketch"} | options
        )
    assert (seen, model.training) == ([0.25, 0.5, 0.75, 1], True)
    assert all(
        map(torch.equal, [*before, state], [*model.state_dict().values(), torch.get_rng_state()])
    )
    code.save(path := tmp_path / "code")
    if "method" in options:
        with pytest.raises(ValueError, match="needs model="):
            LearnedCode.load(path)._serving(abs, lambda xs: infer(model, xs))
        LearnedCode.load(path)._serving(model, lambda xs: infer(model, xs))
        LearnedCode.load(path).save(path)
    with pytest.raises(ValueError, match="another model"):
        LearnedCode.load(path, nn.Linear(1, 1))
    again = LearnedCode.load(path, model if "method" in options else None)
    assert str(again) == str(code)
    found = reconstruct(again, model, x, [1])[0]
    assert (found == reconstruct(code, model, x, [1])[0]).all()
    np.testing.assert_allclose((found if softmax else np.exp(found)).sum(-1), 1, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:the code's extra cost")
def test_the_default_code_serves_a_function_after_it_is_loaded_alone(tmp_path, monkeypatch):
    """Programs for the first release do so, whichever method wins."""
    monkeypatch.setattr(
        "codedla.torch.learning._rank", lambda code: code._networks.design.method == "sketch"
    )
    model, x = images()
    code = learn_code(model, x, k=3, steps=4)
    assert code.comparison[0].method != "sketch"
    code.save(path := tmp_path / "code")
    LearnedCode.load(path).save(path)
    with pytest.warns(UserWarning, match="sketch.* serves in its place"):
        served = LearnedCode.load(path)._serving(abs, lambda xs: infer(model, xs))
    blocks = x[:6].numpy().reshape(3, 2, *x.shape[1:])
    assert np.array_equal(served.encode(blocks)[3], code._standby._map_code().encode(blocks)[3])


def test_stored_codes_of_each_version_still_work(pool, tmp_path):
    model, x = task()
    with pytest.warns(UserWarning, match="cannot be checked"):
        first = LearnedCode.load(FIRST_SAMPLE)
    for code in (first, LearnedCode.load(SAMPLE, model)):
        found, true = reconstruct(code, model, x[:600], [0, 2])
        assert np.mean(found.argmax(-1) == true.argmax(-1)) > 0.8
    with pytest.raises(ValueError, match="needs a confidence"):
        CodedMap(pool, in_numpy(), code=first, threshold=0.9)
    pickled = pickle.loads(pickle.dumps(first))
    del pickled._warned, pickled._confidence  # as in a pickle of the first release
    with pytest.warns(UserWarning, match="cannot be checked"):
        m = CodedMap(pool, in_numpy(), code=pickled, deadline=0)
    with m, silent(pool, [0, 3]):
        assert np.isnan(m.call(x[:3]).confidence[0])
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:3000])
    for path in (tmp_path / "cut", SAMPLE.with_name("model-1.npz")):
        with pytest.raises(ValueError, match="cannot read"):
            LearnedCode.load(path)


def test_a_map_refuses_what_the_code_cannot_do(pool, learned):
    with pytest.raises(ValueError, match="parity=2"):
        CodedMap(pool, in_numpy(), code=learned, stragglers=3)
    with pytest.raises(ValueError, match="at most 1"):
        CodedMap(pool, in_numpy(), code=learned, threshold=95)
    with CodedMap(pool, in_numpy(), code=learned) as m, pytest.raises(ValueError, match="of shape"):
        m(np.ones((1, 5)))


def test_a_code_is_tied_to_its_model(pool, learned):
    model, nudged, other = task()[0], task()[0], task()[0]
    nudged[0].weight.data[0, 0] += 1e-6
    other[2].reset_parameters()
    wrong = {
        "its weights differ": [nudged],
        "its outputs differ": [partial(infer, other), nn.Sequential(model, nn.Softmax(1))],
        "an output has shape": [np.sin],
        "it fails on inputs": [partial(infer, nn.Linear(1, 1))],
    }
    for cause, funcs in wrong.items():
        for func in funcs:
            with pytest.raises(ValueError, match=f"another model than this one, since {cause}"):
                CodedMap(pool, func, code=learned)
    for same in (nn.Sequential(task()[0].double()), partial(infer, model)):
        assert learned._serving(same, Batched(payloads.snapshot(same))).calibrated


@pytest.fixture(scope="module")
def chosen():
    model, x = task()
    return learn_code(model, x, k=3, budget=0.3, held_out=-x, steps=150)


def test_the_best_candidate_within_the_budget_is_kept(chosen):
    lines = {(each.method, each.distil): each for each in chosen.comparison}
    assert chosen.agreement == max(each.agreement or 0 for each in chosen.comparison)
    assert 0.25 < chosen.extra_cost <= 0.3
    assert lines["sum", False].note == "over the budget"
    assert "needs images" in lines["shrink", True].note
    assert lines["sketch", True].agreement > 0.85
    assert f"sketch, distilled {chosen.agreement:10.1%}" in str(chosen)


def test_a_distilled_candidate_is_as_good_as_when_trained_alone():
    model, x = nn.Sequential(nn.Linear(4, 3000), nn.Tanh(), nn.Linear(3000, 3)), task()[1]
    every = learn_code(model, x, k=2, steps=10).comparison
    alone = learn_code(model, x, k=2, steps=10, method="sketch", distil=True).comparison
    assert (sum(each.agreement is not None for each in every), alone[0] in every) == (3, True)


def test_parm_wins_on_a_linear_model_and_its_cost_is_announced():
    torch.manual_seed(0)
    model, x = nn.Linear(12, 12, bias=False), torch.randn(200, 12)
    with pytest.warns(UserWarning, match="more than a plain copy"):
        code = learn_code(model, x, k=1, outputs="values", steps=40)
    assert code.comparison[0].method == "sum"


@pytest.mark.parametrize("name", ["learned", "chosen"])
def test_a_threshold_serves_only_what_is_likely_right(pool, request, name):
    code, model = request.getfixturevalue(name), task()[0]
    x = torch.randn(3000, 4)
    x[::5] *= 30
    true = infer(model, x)
    with CodedMap(pool, in_numpy(), code=code, deadline=0) as m, silent(pool, [1, 4]):
        ys, guessed = outputs = m.call(x)
        assert not m.call(x[:1]).reconstructed.any()
    agrees, confidence = ys.argmax(1) == true.argmax(1), outputs.confidence
    assert (confidence[~guessed] == 1).all()
    assert confidence[::5][guessed[::5]].mean() < 0.05
    familiar = guessed & (confidence > 0)
    assert confidence[familiar].mean() == pytest.approx(agrees[familiar].mean(), abs=0.07)
    with CodedMap(pool, in_numpy(), code=code, deadline=0, threshold=0.95) as m, silent(pool, [1]):
        ys, served = outputs = m.call(x)
    assert served.sum() > 100
    assert outputs.confidence.min() >= 0.95
    assert np.mean((ys.argmax(1) == true.argmax(1))[served]) > 0.93
    np.testing.assert_allclose(ys[~served], true[~served], atol=1e-3)


def test_the_confidence_stops_at_what_was_shown():
    torch.manual_seed(0)
    signs = torch.zeros(4000, 6)
    signs[:, 2] = 4 * torch.randn(4000)
    agrees = torch.rand(4000) < 0.9 * signs[:, 2].sigmoid()
    fitted = Confidence(Novelty([1])).fit(signs, agrees, 4000)
    assert 0.85 < fitted(signs).max() < 0.92
    assert fitted.fit(signs[:9], torch.ones(9), 9)(signs).max() == pytest.approx(0.01 ** (1 / 9))


def test_an_odd_neighbour_lowers_the_confidence(learned):
    def confidence(blocks):
        code = learned._map_code()
        queries = code.encode(blocks)
        answers = {q: code.function(q, partial(infer, model))(queries[q]) for q in (1, 2, 3)}
        return code.reconstruct(answers, [0], blocks)[1].mean()

    model, x = task()
    blocks = x[:900].numpy().reshape(3, -1, 4)
    assert confidence(blocks) > 0.7
    blocks[2] += 20
    assert confidence(blocks) < 0.01


def test_a_model_with_nested_outputs(pool):
    class Named(nn.Sequential):
        def forward(self, pixels):
            return {"logits": super().forward(pixels), "loss": None}

    layers, x = task()
    options = {"held_out": x[900:], "k": 3, "distil": True, "steps": 60}
    code = learn_code(Named(*layers), {"pixels": x[:900]}, **options)
    plain = in_numpy()
    func = lambda pixels: {"logits": plain(pixels), "loss": None}  # noqa: E731
    with CodedMap(pool, func, code=code, deadline=0) as m, silent(pool, [0, 1, 2]):
        ys, reconstructed = m.call({"pixels": x})
    assert (reconstructed.all(), ys["loss"]) == (True, None)
    assert np.mean(ys["logits"].argmax(1) == infer(layers, x).argmax(1)) > 0.8


@pytest.mark.launches
@pytest.mark.real
def test_serving_under_mpi():
    assert program("serving", 6, SAMPLE).stdout == "done\n"


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": np.sin}, TypeError, "torch.nn.Module"),
        ({"inputs": torch.ones(100, 4, dtype=int)}, TypeError, "floating-point"),
        ({"inputs": torch.ones(9, 4)}, ValueError, "at least 10 k"),
        ({"inputs": torch.ones(100, 5)}, ValueError, "model fails"),
        ({"inputs": torch.full((100, 4), torch.nan)}, ValueError, "NaN"),
        ({"method": "shrink"}, ValueError, "needs images"),
        ({"method": "sum", "distil": True}, ValueError, "distil"),
        ({"budget": 0.001}, ValueError, "no candidate fits budget=0.001: the cheapest costs"),
        ({"held_out": torch.ones(100, 5)}, ValueError, "held_out has shape"),
        ({"inputs": {"input": 0, "mask": 0}}, ValueError, "only the first argument"),
        ({"model": nn.LSTM(4, 2)}, TypeError, "must return one tensor"),
        ({"parity": 0}, ValueError, "at least 1"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        learn_code(**dict(zip(("model", "inputs"), task(), strict=True)) | {"k": 2} | change)
