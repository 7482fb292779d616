"""Training a learned code's networks, and trying them on held-out inputs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from codedla.torch.confidence import Confidence, Novelty, decode_with_signs
from codedla.torch.networks import Networks

BATCH = 128  # inputs of the parity model in a step
_RATES = {"sketch": 1e-2, "shrink": 2e-3, "sum": 3e-3}
_PATTERNS = 3  # of erasures in a step
_SCORED, _MOST_PASSES = 4096, 8


class Examples(NamedTuple):
    x: Tensor
    y: Tensor  # the model's outputs, flattened


def train(
    networks: Networks, examples: Examples, steps: int, joint: bool, stepped: Callable[[], object]
) -> None:
    """Unless ``joint``, the decoder learns apart, so the rest is trained just as if distilled."""
    design = networks.design
    rate = _RATES[design.method]
    features = networks.features(examples.y)
    optimizer = torch.optim.AdamW(networks.parameters(), rate)
    groups = BATCH if design.method == "sum" else max(2, BATCH // design.k)
    dice = torch.Generator().manual_seed(torch.initial_seed())
    networks.train()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min(10 * (step + 1) / steps, 1 - step / steps)
        chosen = torch.randint(len(features), (groups, design.k), generator=dice)
        optimizer.zero_grad()
        _loss(networks, examples.x[chosen], features[chosen], joint).backward()
        optimizer.step()
        stepped()
    optimizer.zero_grad()
    networks.eval()


def _loss(networks: Networks, groups: Tensor, features: Tensor, joint: bool) -> Tensor:
    def distance(scores: Tensor, truth: Tensor) -> Tensor:
        measure = functional.cross_entropy if networks.classifies else functional.mse_loss
        return measure(scores.flatten(0, 1), truth.flatten(0, 1))

    design, query = networks.design, networks.encode(groups)
    if design.method == "sum":
        answers = torch.stack([networks.answer(query, j) for j in range(design.parity)], 1)
        return functional.mse_loss(answers, networks.code.encode(features))
    # For a code the second term counts. The first gives a gradient from every input, and sooner.
    guesses = networks.guesses(query)
    loss = distance(guesses, features)
    answers = networks.mix(guesses if joint else guesses.detach())
    for _ in range(0 if design.distil else _PATTERNS):
        count = 1 + int(torch.randint(min(design.k, design.parity), ()))
        missing = torch.randperm(design.k)[:count].tolist()
        heard = torch.randperm(design.parity)[: int(torch.randint(count, design.parity + 1, ()))]
        scores = networks.decode(answers[:, heard], heard.tolist(), features, missing)
        loss = loss + distance(scores, features[:, missing]) / (design.k * _PATTERNS)
    return loss


def try_out(
    networks: Networks, held: Examples, novelty: Novelty, tolerance: float
) -> tuple[float, Confidence]:
    """Return the agreement, and a confidence that is calibrated on the same reconstructions."""
    with torch.no_grad():
        scores, signs, truth = map(torch.cat, zip(*_trials(networks, held, novelty), strict=True))
    if networks.classifies:
        agrees = scores.argmax(1) == truth.argmax(1)
        agreement = agrees.float().mean()
    else:
        errors = (scores - truth).square().mean(1)
        agrees = errors.sqrt() <= tolerance
        agreement = 1 - errors.mean()
    return float(agreement), Confidence(novelty).fit(signs, agrees, len(held.x))


def _trials(networks: Networks, held: Examples, novelty: Novelty) -> list[tuple[Tensor, ...]]:
    """Reconstruct each input among changing neighbours, with all that may be missing."""
    design, count = networks.design, len(held.x)
    passes = 1 if design.distil else min(_MOST_PASSES, -(-_SCORED // count))
    order = torch.cat([torch.randperm(count) for _ in range(passes + 1)])
    groups = -(-passes * count // design.k)
    features = networks.features(held.y)
    heard = list(range(design.parity))
    found: list[tuple[Tensor, ...]] = []
    for chosen in order[: groups * design.k].view(groups, -1).split(max(1, BATCH // design.k)):
        x = held.x[chosen]
        query = networks.encode(x)
        answers = torch.stack([networks.answer(query, j) for j in heard], 1)
        novel = novelty(x.flatten(0, 1)).view(chosen.shape)
        patterns = torch.randperm(design.k).split(design.parity)[: design.k // design.parity or 1]
        for missing in map(Tensor.tolist, patterns):
            decoded = decode_with_signs(networks, answers, heard, features[chosen], missing, novel)
            truth = features[chosen][:, missing]
            found.append(tuple(each.flatten(0, 1) for each in (*decoded, truth)))
    return found
