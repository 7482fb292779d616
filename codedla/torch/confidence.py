"""The chance that a reconstruction agrees with the model, calibrated on held-out inputs.

It is a logistic regression on a few *signs*: how decided the guess is, how novel its input is and,
for an erasure code, how novel the others in its group are and how badly their errors show in it.
Held-out inputs say nothing of far more novel ones, so there the confidence is 0.
"""

import torch
from scipy.special import betaincinv
from torch import Tensor, nn
from torch.nn import functional

from codedla.torch.networks import Networks

_TRAITS, _SIGNS = 4, 6
_FAMILIAR = 0.998  # the share of training inputs that are not too novel
_RISK = 0.01  # of a lower bound on the agreement. It is small, since the best of many is taken
_MOST_INPUTS = 10_000
_TINY = 1e-6


class Novelty(nn.Module):
    """How far an input's level, size, roughness and peak are from the usual: 1 is the limit."""

    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))
        self.register_buffer("centre", torch.zeros(_TRAITS))
        self.register_buffer("whitening", torch.eye(_TRAITS))

    def fit(self, x: Tensor) -> "Novelty":
        x = x[torch.randperm(len(x))[:_MOST_INPUTS]]
        variance = x.var(0)
        floor = variance[variance > 0].median().nan_to_num(1.0)  # for entries that hardly vary
        self.mean = x.mean(0)
        self.spread = (variance + 0.1 * floor).sqrt()
        traits = self._traits(x)
        self.centre = traits.mean(0)
        values, vectors = torch.linalg.eigh(traits.T.cov())
        self.whitening = vectors / values.clamp(min=_TINY).sqrt()
        self.whitening = self.whitening / self(x).quantile(_FAMILIAR).clamp(min=_TINY)
        return self

    def forward(self, x: Tensor) -> Tensor:
        return ((self._traits(x) - self.centre) @ self.whitening).norm(dim=1).nan_to_num(torch.inf)

    def _traits(self, x: Tensor) -> Tensor:
        z = ((x - self.mean) / self.spread).flatten(1)
        sizes = z.square().mean(1), (z - z.roll(1, 1)).abs().mean(1), z.abs().amax(1)
        return torch.stack([z.mean(1), *((size + 0.01).log() for size in sizes)], 1)


def decode_with_signs(
    networks: Networks,
    answers: Tensor,
    heard: list[int],
    features: Tensor,
    missing: list[int],
    novelty: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return `Networks.decode`'s scores, and their signs. ``novelty`` has shape (batch, k)."""
    scores = networks.decode(answers, heard, features, missing)
    signs = torch.zeros(*scores.shape[:2], _SIGNS)
    signs[..., 0] = novelty[:, missing]
    if networks.classifies:
        logs = scores.log_softmax(-1).sort(descending=True).values
        signs[..., 2] = logs[..., 0] - logs[..., 1:].logsumexp(-1)
        signs[..., 3] = (logs[..., 0] - logs[..., 1]).sqrt()
    else:
        signs[..., 2] = scores.square().mean(-1).log1p()
    if not networks.design.distil:
        signs[..., 1] = novelty.amax(1, keepdim=True)
    if not networks.design.distil and networks.classifies:
        # The others' errors add to the solved vector, which is then no set of probabilities.
        solved = networks.code.solve(answers, heard, features, missing)[0]
        misfit = (solved[..., : scores.shape[-1]] - scores.softmax(-1)).norm(dim=-1)
        signs[..., 4] = misfit
        signs[..., 5] = (misfit + 0.01).log()
    return scores, signs


class Confidence(nn.Module):
    def __init__(self, novelty: Novelty) -> None:
        super().__init__()
        self.novelty = novelty
        self.register_buffer("weights", torch.zeros(_SIGNS))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("most", torch.zeros(()))

    def fit(self, signs: Tensor, agrees: Tensor, inputs: int) -> "Confidence":
        """The reconstructions are of so many inputs, each of which may be there several times."""
        weight = inputs / len(signs)
        familiar = _familiar(signs)
        signs = signs[familiar].double()
        agrees = agrees[familiar].double()
        if len(signs) < 2:
            return self
        centre = signs.mean(0)
        spread = signs.std(0).clamp(min=_TINY)
        columns = functional.pad((signs - centre) / spread, (0, 1), value=1.0)
        fitted = _logistic_regression(columns, agrees, 1 / inputs)
        self.weights = (fitted[:-1] / spread).float()
        self.bias = (fitted[-1] - fitted[:-1] @ (centre / spread)).float()
        self.most = _best_shown(agrees[(columns @ fitted).argsort(descending=True)], weight)
        return self

    def forward(self, signs: Tensor) -> Tensor:
        chance = (signs @ self.weights + self.bias).sigmoid().minimum(self.most)
        return torch.where(_familiar(signs), chance, 0.0)


def _familiar(signs: Tensor) -> Tensor:
    return (signs[..., :2] <= 1).all(-1) & signs.isfinite().all(-1)


def _best_shown(ranked: Tensor, weight: float) -> Tensor:
    """Return the highest agreement that the most confident ones prove, by Clopper and Pearson.

    A regression reaches any confidence if the signs are strong enough, but a weak guesser does not.
    """
    hits, misses = (weight * each.cumsum(0).numpy() for each in (ranked, 1 - ranked))
    return torch.tensor(betaincinv(hits + _TINY, misses + 1, _RISK).max()).float()


def _logistic_regression(columns: Tensor, targets: Tensor, penalty: float) -> Tensor:
    weights = torch.zeros(columns.shape[1], dtype=columns.dtype, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = functional.binary_cross_entropy_with_logits(columns @ weights, targets)
        value = value + 0.1 * penalty * weights.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()
