"""`code_linear_layers`: a model's own results, whoever answers."""

import contextlib
import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import frozen, silent, worker_pids

torch = pytest.importorskip("torch", reason="needs the torch extra")
from torch import nn  # noqa: E402

from codedla import CodedMap, LocalPool  # noqa: E402
from codedla.torch import code_linear_layers  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rounds(pool, call, *arguments):
    before = pool.report().to_dict()["rounds"]
    call(*arguments)
    return pool.report().to_dict()["rounds"] - before


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(6, 9), nn.Linear(6, 9, bias=False), nn.Linear(6, 9)
        self.out = nn.Linear(9, 6)

    def forward(self, x, between=lambda x: x):
        return self.out(self.a(x) * self.b(between(x)).relu_() + self.c(x))


@pytest.mark.parametrize("shape", [(6,), (1, 6), (2, 3, 6), (0, 6)])
def test_any_batch_whoever_is_silent(pool, shape):
    model, x = Branches(), torch.randn(shape)
    coded = code_linear_layers(pool, model, stragglers=2, min_size=0)
    for lost in ([], [0, 6], [2, 3]):
        with silent(pool, lost):
            assert_same(coded(x), model(x))
    assert (model.training, coded.training) == (True, False)
    assert ("coded" in str(model), "coded" in str(coded)) == (False, True)
    model(x).sum().backward()


def test_decoding_adds_no_rounding():
    layer, x = nn.Linear(500, 300, bias=False), torch.randn(8, 500)
    true = x.double() @ layer.weight.double().T
    with LocalPool(4) as pool, torch.no_grad():
        for lost in range(3):  # the last holds only parity
            coded = code_linear_layers(pool, layer)
            with silent(pool, [lost]):
                error = (coded(x) - true).norm()
            assert error <= 1.01 * (true.float() - true).norm()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_layers_with_one_input_share_a_round_but_never_a_stale_product(pool, mode):
    model = Branches()
    with mode():
        coded, x = code_linear_layers(pool, model, min_size=0), torch.randn(2, 6)
        assert [rounds(pool, coded, x) for _ in range(3)] == [4, 2, 2]
        for between in (torch.neg, torch.Tensor.neg_):
            assert_same(coded(x.clone(), between), model(x.clone(), between))


def test_threads_get_their_own_products(pool):
    model, xs = Branches(), torch.randn(40, 2, 6)
    coded = code_linear_layers(pool, model, min_size=0)
    with ThreadPoolExecutor(4) as threads:
        assert_same(torch.stack(list(threads.map(coded, xs))), model(xs))


def test_tied_layers_share_a_matrix_and_odd_ones_stay_in_the_caller(pool):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), Doubled(8, 8), normed, nn.Linear(8, 2))
    model[1].weight = model[0].weight
    model[0].register_forward_hook(lambda layer, x, y: y + 1)
    before, x = len(pool._runtime._residents), torch.randn(3, 8)
    coded = code_linear_layers(pool, model, min_size=17)
    assert (len(pool._runtime._residents) - before, rounds(pool, coded, x)) == (1, 2)
    assert_same(coded(x), model(x))


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float64, 1e-10), (torch.bfloat16, 0.02)])
def test_precisions(pool, dtype, bound):
    model, x = nn.Linear(6, 9, dtype=dtype), torch.randn(4, 6, dtype=dtype)
    with silent(pool, [1]):
        found = code_linear_layers(pool, model, min_size=0)(x)
    torch.testing.assert_close(found, model(x), atol=bound, rtol=0)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_own_transformer_with_padding(pool):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    coded, x = code_linear_layers(pool, model, min_size=0), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        assert rounds(pool, coded, x) == 2
        assert_same(coded(x, None, padding), model(x, None, padding))


def test_what_would_be_wrong_is_refused(pool):
    model, x = nn.Sequential(nn.Linear(6, 9)), torch.randn(6)
    coded = code_linear_layers(pool, model, min_size=0)
    with pytest.raises(RuntimeError, match="for inference, and has no gradients"):
        coded(x).relu_().sum().backward()
    with pytest.raises(RuntimeError, match="takes 6 features"):
        coded(torch.ones(2, 3))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(coded)
    with pytest.raises(ValueError, match="coded already"):
        code_linear_layers(pool, coded)
    with pytest.raises(ValueError, match="largest has 54 weights"):
        code_linear_layers(pool, model)
    for change in (nn.Module.double, lambda coded: coded.load_state_dict(model.state_dict())):
        change(coded := code_linear_layers(pool, model, min_size=0))
        with pytest.raises(RuntimeError, match="weights of 0 have been changed"):
            coded(x)
    model[0].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"weights of 0 .* NaN"):
        code_linear_layers(pool, model, min_size=0)


def test_dropping_the_model_frees_the_workers(pool):
    coded = code_linear_layers(pool, Branches(), min_size=0)
    coded(torch.ones(6))
    products = weakref.ref(coded.a.forward._multiply.func.__self__)
    del coded
    assert products() is None


def gpt2():
    transformers = pytest.importorskip("transformers")
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "vocab_size": 101, "initializer_range": 0.3}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.real
def test_a_map_serves_a_hugging_face_model():
    model, tokens = gpt2(), torch.randint(101, (5, 4))
    batch = {"input_ids": tokens, "attention_mask": (tokens > 20).long()}
    with LocalPool(1) as pool:  # each worker takes seconds to import transformers
        found = CodedMap(pool, model, code="uncoded")(batch | {"output_hidden_states": True})
    expected = model(**batch, output_hidden_states=True)
    assert type(found) is type(expected)
    assert_same(torch.tensor(found.logits), expected.logits)
    assert_same(torch.tensor(found.hidden_states[2]), expected.hidden_states[2])


@pytest.mark.real
def test_gpt2_generates_the_same_when_a_worker_freezes_in_mid_sentence(pool):
    model, prompt = gpt2(), torch.tensor([[5, 6, 7]])
    coded = code_linear_layers(pool, model, min_size=1000)
    assert rounds(pool, coded, prompt) == 2 * 4 + 1
    options = {"max_new_tokens": 12, "output_logits": True, "return_dict_in_generate": True}
    expected, victim = model.generate(prompt, **options), worker_pids(pool)[3]
    with contextlib.ExitStack() as stack:

        def freeze(tokens, scores):
            if tokens.shape[1] == 8:
                stack.enter_context(frozen([victim]))
            return scores

        found = coded.generate(prompt, logits_processor=[freeze], **options)
    assert found.sequences.tolist() == expected.sequences.tolist()
    assert_same(found.logits, expected.logits)
