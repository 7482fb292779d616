"""`learn_code`: the best fallback for a frozen model, from its outputs alone."""

import copy
import inspect
import logging
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from codedla import _checks
from codedla._checks import Array
from codedla.torch.architectures import METHODS, MOST_COUNT, OUTPUTS, Design, only_tensor
from codedla.torch.contest import Contest
from codedla.torch.fingerprint import Fingerprint
from codedla.torch.fitting import BATCH, Examples
from codedla.torch.learned import LearnedCode, crowned

log = logging.getLogger("codedla")

_MOST_HELD_OUT = 2000
_EXACT = "A model of tokens can be served exactly, by code_linear_layers or CodedMap's default code"


def learn_code(
    model: nn.Module,
    inputs: Any,
    *,
    k: int,
    parity: int = 1,
    budget: float | None = None,
    method: str = "auto",
    distil: bool | None = None,
    outputs: str = "auto",
    held_out: Any = None,
    tolerance: float = 0.25,
    steps: int = 3000,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
) -> LearnedCode:
    """Train fallbacks for ``model`` on the CPU, and return the best. It needs no labels.

    Printing the result shows how the candidates compare. It warns if the best costs more than a
    plain copy of every inference.

    Parameters
    ----------
    model : torch.nn.Module
        Maps a batch of inputs to one tensor, which may be in a dict, a tuple or a Hugging Face
        output. It is left as it is.
    inputs : array or tensor, shape (count, ...)
        Like those that will be served. Images have shape (count, channels, height, width).
        A dict may hold them, by the name of the model's first parameter.
    k, parity : int
        The code takes k + parity workers, of which any ``parity`` may be missing.
    budget : float, optional
        The most ``extra_cost``: 0.25 is a quarter more arithmetic than the model's own. By default
        a parity worker gets as much as any other, and the root about 5%.
    method : {"auto", "sketch", "shrink", "sum"}
        A small network on learned sketches of the inputs; a copy of the model on shrunken images;
        or ParM's baseline, a copy of the model on the inputs' sum. ``"auto"`` tries all that apply.
    distil : bool, optional
        Leave out the erasure code: a parity worker returns its guess for each of the k inputs. By
        default ``"auto"`` tries both ways, and a named method keeps the code.
    outputs : {"auto", "logits", "probabilities", "values"}
        What the model returns. ``"auto"`` takes a vector of two or more for a classifier's.
    held_out : array or tensor, optional
        Other inputs, on which the candidates are compared and the confidence is calibrated. By
        default a tenth of ``inputs`` is set aside, which flatters a code if they hold near copies.
    tolerance : float
        For values: the confidence is the chance that an output's root mean square error is within
        so many standard deviations.
    steps : int
        Of training for each method, each on about 128 inputs.
    seed : int
    progress : callable, optional
        Called with the fraction that is done. By default a terminal shows a bar.

    Examples
    --------
    >>> model = nn.Sequential(nn.Linear(3, 500), nn.ReLU(), nn.Linear(500, 2))
    >>> code = learn_code(model, torch.randn(200, 3), k=2, budget=0.4, steps=20)
    >>> code.k, code.parity, code.extra_cost <= 0.4
    (2, 1, True)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    k = _checks.integer("k", k, 1, MOST_COUNT)
    parity = _checks.integer("parity", parity, 1, MOST_COUNT)
    steps = _checks.integer("steps", steps, 1)
    seed = _checks.integer("seed", seed, 0)
    budget = None if budget is None else _checks.amount("budget", budget)
    tolerance = _checks.amount("tolerance", tolerance)
    _checks.choice("method", method, ["auto", *METHODS])
    _checks.choice("outputs", outputs, ["auto", *OUTPUTS])
    if progress is not None:
        _checks.function("progress", progress)
    if distil and method == "sum":
        raise ValueError("distil=True needs the method 'sketch' or 'shrink'")
    distil = None if distil is None else bool(distil)
    model = copy.deepcopy(model).cpu().float().eval()

    def call(probes: Array) -> Array:
        return _outputs(model, torch.tensor(probes)).numpy()

    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(seed)
        x, held = _split(model, inputs, held_out, k)
        y, expected = _outputs(model, x), _outputs(model, held)
        if not (y.isfinite().all() and expected.isfinite().all()):
            raise ValueError("the model's outputs contain NaN or infinity")
        kind = _kind(y, outputs)
        fingerprint = Fingerprint.take(model, call, x, y, kind == "probabilities")
        design = Design(method, k, parity, False, kind, [*x.shape[1:]], [*y.shape[1:]])
        contest = Contest(model, design, distil, budget, steps)
        examples = Examples(x, y.reshape(len(x), -1))
        tests = Examples(held, expected.reshape(len(held), -1))
        codes = list(contest.codes(examples, tests, tolerance, seed, progress))
    code = crowned(sorted(codes, key=_rank), contest.left_out, fingerprint)
    log.info("learned %s", code)
    if code.extra_cost > 1:
        warnings.warn(
            f"the code's extra cost is {code.extra_cost:.2f} times the model's arithmetic, which "
            "is more than a plain copy of every inference, and copies are exact. Use CodedMap's "
            "default code, or raise k, or give a budget",
            stacklevel=2,
        )
    return code


def _rank(code: LearnedCode) -> tuple[float, float]:
    return math.inf if math.isnan(code.agreement) else -code.agreement, code.extra_cost


def _split(model: nn.Module, inputs: Any, held_out: Any, k: int) -> tuple[Tensor, Tensor]:
    x = _checked("inputs", model, inputs, k)
    if held_out is None:
        order = torch.randperm(len(x))
        held = max(k, min(len(x) // 10, _MOST_HELD_OUT))
        return x[order[held:]], x[order[:held]]
    other = _checked("held_out", model, held_out, k)
    if other.shape[1:] != x.shape[1:]:
        raise ValueError(f"held_out has shape {tuple(other.shape)}, and inputs {tuple(x.shape)}")
    return x, other


def _checked(name: str, model: nn.Module, inputs: Any, k: int) -> Tensor:
    if isinstance(inputs, Mapping):
        if list(inputs) != list(inspect.signature(model.forward).parameters)[:1]:
            keys = ", ".join(map(str, inputs))
            raise ValueError(f"{name} may hold only the first argument, not {keys}. {_EXACT}")
        (inputs,) = inputs.values()
    x = inputs.detach().cpu() if isinstance(inputs, Tensor) else torch.tensor(inputs)
    if not x.is_floating_point():
        raise TypeError(f"{name} must be floating-point, not {x.dtype}. {_EXACT}")
    if x.ndim < 2 or len(x) < 10 * k:
        raise ValueError(
            f"{name} must have shape (count, ...), with at least 10 k = {10 * k} of them, "
            f"not {tuple(x.shape)}"
        )
    if not x.isfinite().all():
        raise ValueError(f"{name} contains NaN or infinity")
    return x.float()


def _outputs(model: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad():
        try:  # on copies, since a model may write to its input
            batches = [only_tensor(model(batch.clone())) for batch in x.split(BATCH)]
        except RuntimeError as error:
            raise ValueError(f"the model fails on inputs of {tuple(x.shape)}: {error}") from error
    if batches[0].shape[:1] != x[:BATCH].shape[:1]:
        raise TypeError("the model must return one tensor, with a row for each input")
    return torch.cat(batches).float()


def _kind(y: Tensor, given: str) -> str:
    vectors = y.ndim == 2 and y.shape[1] > 1
    if given == "auto" and vectors:
        normalised = (y >= 0).all() and ((y.sum(1) - 1).abs() < 1e-3).all()
        return "probabilities" if normalised else "logits"
    if given not in ("auto", "values") and not vectors:
        raise ValueError(f"outputs={given!r} needs a vector of two or more for each input")
    return "values" if given == "auto" else given
