"""Learned codes: training, files and serving."""

import itertools

import numpy as np
import pytest
from launching import program
from support import ROOT

torch = pytest.importorskip("torch", reason="needs the torch extra")
from torch import nn  # noqa: E402

from codedla import CodedMap  # noqa: E402
from codedla.io.stored import archives  # noqa: E402
from codedla.torch import LearnedCode, learn_code  # noqa: E402
from codedla.torch.output_code import OutputCode  # noqa: E402

SAMPLE = ROOT / "tests" / "samples" / "learned-code-1.npz"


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


def reconstruct(code, model, x, missing):
    queries = code._map_code().encode(x.numpy().reshape(code.k, -1, *x.shape[1:]))
    func = lambda query: model.eval()(torch.tensor(query)).detach().numpy()  # noqa: E731
    answers = {q: code._map_code().function(q, func)(query) for q, query in enumerate(queries)}
    left = {q: answer for q, answer in answers.items() if q not in missing}
    wanted = [q for q in missing if q < code.k]
    return code._map_code().decode(left, wanted), np.stack([answers[q] for q in wanted])


@pytest.fixture(scope="module")
def learned():
    return learn_code(*task(), k=3, parity=2, steps=250)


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
    about, arrays = archives.load(SAMPLE, "learned-code", 1)
    about["design"][field] = value
    archives.save(path := tmp_path / "code.npz", "learned-code", 1, about, arrays)
    with pytest.raises(ValueError, match=f"code.npz: .*{field}"):
        LearnedCode.load(path)


def test_values_are_reconstructed_in_their_own_units():
    model, x = task(outputs=1)
    model[2].bias.data += 1000
    code = learn_code(model, x.double().numpy(), k=2, steps=200)
    found, true = reconstruct(code, model, x, [1])
    assert code.agreement > 0.9
    assert np.std(found - true) + abs(np.mean(found - true)) < 0.35 * np.std(true)


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"distil": True}, {"method": "shrink"}, {"method": "sum", "parity": 2}], ids=str
)
def test_each_method_is_saved_whole_and_leaves_the_model_alone(tmp_path, options, softmax):
    (model, x), seen = images(), []
    model = nn.Sequential(model, *[nn.Softmax(1)] * softmax)
    before, state = [t.clone() for t in model.state_dict().values()], torch.get_rng_state()
    with torch.no_grad():
        code = learn_code(model, x, k=3, steps=4, progress=seen.append, **options)
    assert (seen, model.training) == ([0.25, 0.5, 0.75, 1], True)
    assert all(
        map(torch.equal, [*before, state], [*model.state_dict().values(), torch.get_rng_state()])
    )
    code.save(path := tmp_path / "code")
    if "method" in options:
        with pytest.raises(ValueError, match="needs model="):
            LearnedCode.load(path)
        with pytest.raises(ValueError, match="another model"):
            LearnedCode.load(path, nn.Linear(1, 1))
    again = LearnedCode.load(path, model if "method" in options else None)
    assert repr(again) == repr(code)
    found = reconstruct(again, model, x, [1])[0]
    assert (found == reconstruct(code, model, x, [1])[0]).all()
    np.testing.assert_allclose((found if softmax else np.exp(found)).sum(-1), 1, rtol=1e-5)


def test_a_stored_code_of_version_1_still_works(tmp_path):
    model, x = task()
    found, true = reconstruct(LearnedCode.load(SAMPLE), model, x[:600], [0, 2])
    assert np.mean(found.argmax(-1) == true.argmax(-1)) > 0.8
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:3000])
    for path in (tmp_path / "cut", SAMPLE.with_name("model-1.npz")):
        with pytest.raises(ValueError, match="cannot read"):
            LearnedCode.load(path)


def test_a_map_refuses_what_the_code_cannot_do(pool, learned):
    with pytest.raises(ValueError, match="parity=2"):
        CodedMap(pool, np.sin, code=learned, stragglers=3)
    with pytest.raises(ValueError, match="learned on inputs of shape"):
        learned._map_code().encode(np.ones((3, 1, 5)))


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
        ({"parity": 0}, ValueError, "at least 1"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        learn_code(**dict(zip(("model", "inputs"), task(), strict=True)) | {"k": 2} | change)
