"""GPT-2 generating text on 4 workers, beside the same split of its layers in plain mpi4py.

The two take turns in one job. It also checks the tokens and logits with a frozen worker.
"""

import contextlib
import copy
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import at_most, header, is_rank, launch, require_data, row, stopping

import codedla

MODELS = ["distilbert/distilgpt2", "openai-community/gpt2"]
PROMPT = [464, 1109, 318, 326]  # "The fact is that"
WORKERS, TOKENS, TURNS, WARM_UP = 4, 50, 3, 5
Times = dict[str, list[float]]


def generate(model: Any, tokens: int, each: Callable[[int], object] = int) -> tuple[Any, list]:
    """Return the output, and the ms of each token after the first. It calls ``each(count)``."""
    import torch

    stamps = []

    def note(ids: Any, scores: Any) -> Any:
        each(len(stamps))
        stamps.append(time.perf_counter())
        return scores

    prompt = torch.tensor([PROMPT])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=tokens,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
        logits_processor=[note],
    )
    return output, (1e3 * np.diff(stamps)).tolist()


def logit_error(found: Any, expected: Any) -> float:
    if found.sequences.tolist() != expected.sequences.tolist():
        raise RuntimeError("the tokens differ from the plain model's")
    pairs = zip(found.logits, expected.logits, strict=True)
    return max(float((a - b).abs().max()) for a, b in pairs)


def time_tokens(model: Any, expected: Any, victim: int, times: Times) -> None:
    generate(model, WARM_UP)
    for name, context in (("calm", contextlib.nullcontext()), ("stopped", stopping(victim))):
        with context:
            output, ms = generate(model, TOKENS)
        if (error := logit_error(output, expected)) > 1e-3:
            raise RuntimeError(f"the logits are off by {error}")
        times[name] += ms


def wait(request: Any) -> None:
    """A blocking call would spin, and starve the ranks that share its core."""
    while not request.Test():
        os.sched_yield()


class Split:
    """Each worker holds a quarter of each layer's rows, and knows the order of the layers."""

    def __init__(self, comm: Any, model: Any) -> None:
        self.comm, self.blocks, weights = comm, [], []
        if comm.rank == 0:
            self.model = copy.deepcopy(model)
            for layer in self.model.modules():
                if (kind := type(layer).__name__) in ("Conv1D", "Linear"):
                    weights.append((layer.weight.T if kind == "Conv1D" else layer.weight).detach())
                    edges = np.cumsum([0, *map(len, np.array_split(weights[-1], WORKERS))])
                    layer.forward = partial(self.forward, layer.bias, edges.tolist())
        for index in range(comm.bcast(len(weights))):
            pieces = [None, *np.array_split(weights[index].numpy(), WORKERS)] if weights else None
            self.blocks.append(np.ascontiguousarray(comm.scatter(pieces)))

    def forward(self, bias: Any, edges: list[int], x: Any) -> Any:
        import torch

        vectors = np.ascontiguousarray(x[0].numpy().T)
        y = np.empty((edges[-1], vectors.shape[1]), np.float32)
        wait(self.comm.Ibcast(vectors))
        sizes = [0, *((b - a) * y.shape[1] for a, b in itertools.pairwise(edges))]
        wait(self.comm.Igatherv(y[:0], [y, sizes]))
        found = torch.from_numpy(y.T[None]).contiguous()
        return found if bias is None else found + bias

    def serve(self, tokens: int) -> None:
        for token in range(tokens):
            for block in self.blocks:
                count = 1 if token or block is self.blocks[-1] else len(PROMPT)
                vectors = np.empty((block.shape[1], count), np.float32)
                wait(self.comm.Ibcast(vectors))
                y = block @ vectors
                wait(self.comm.Igatherv(y, None))


def frozen_error(model: Any, expected: Any, victim: int, token: int) -> float:
    """Freeze a worker for good after so many tokens, or before the call if that is negative."""

    def freeze(count: int) -> None:
        if count == token:
            os.kill(victim, signal.SIGSTOP)

    try:
        freeze(-1)
        return logit_error(generate(model, TOKENS, freeze)[0], expected)
    finally:
        os.kill(victim, signal.SIGCONT)


def coded(pool: Any, model: Any, expected: Any, victim: int, times: Times) -> None:
    from codedla.torch import code_linear_layers

    model = code_linear_layers(pool, model)
    time_tokens(model, expected, victim, times)
    if not times["errors"]:
        times["errors"] = [frozen_error(model, expected, victim, at) for at in (-1, TOKENS // 2)]


def measure(name: str) -> None:
    from mpi4py import MPI

    comm, model, expected = MPI.COMM_WORLD, None, None
    sys.excepthook = lambda *error: (sys.__excepthook__(*error), comm.Abort(1))
    if comm.rank == 0:
        del sys.path[0]  # transformers would take kernels.py for a package that it can use
        from transformers import AutoModelForCausalLM, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model = AutoModelForCausalLM.from_pretrained(name)
        expected = generate(model, TOKENS)[0]
    loaded = comm.Ibarrier()
    while not loaded.Test():
        time.sleep(0.05)
    pids, split = comm.allgather(os.getpid()), Split(comm, model)
    theirs, ours = ({"calm": [], "stopped": [], "errors": []} for _ in range(2))
    for victim in pids[1 : 1 + TURNS]:
        if comm.rank == 0:
            time_tokens(split.model, expected, victim, theirs)
        else:
            for tokens in (WARM_UP, TOKENS, TOKENS):
                split.serve(tokens)
        codedla.run(partial(coded, model=model, expected=expected, victim=victim, times=ours))
    if comm.rank == 0:
        show(name.split("/")[1], theirs, ours)


def show(name: str, theirs: Times, ours: Times) -> None:
    cases = [("calm", 0.5, 1.2), ("calm", 0.99, None), ("stopped", 0.5, None)]
    for case, level, target in [*cases, ("stopped", 0.99, 0.333)]:
        plain, mine = (float(np.quantile(times[case], level)) for times in (theirs, ours))
        ratio = at_most(mine / plain, target) if target else f"{mine / plain:.2f}"
        row(name, case, "median" if level == 0.5 else "99th percentile", plain, mine, ratio)
    if max(ours["errors"]) > 1e-3:
        raise RuntimeError(f"with a frozen worker, logits are off by {ours['errors']}")
    print(f"{name}: with a frozen worker, logits are off by {ours['errors']}", file=sys.stderr)


if __name__ == "__main__":
    if is_rank():
        measure(sys.argv[1])
    else:
        require_data("torch", "transformers")
        header("model", "workers", "token", "plain mpi4py, ms", "codedla, ms", "ratio")
        for each in sys.argv[1:] or MODELS:
            launch(WORKERS + 1, [each])
