"""A learned code as one module: the encoder, the parity models and the decoder, on tensors.

A *group* is k inputs, which share parity. *Features* are the outputs as the linear code sees them:
probabilities for a classifier, and otherwise standardised values. *Scores* are what the networks
predict: logits, or those same values.
"""

import copy

import torch
from torch import Tensor, nn

from codedla.torch import architectures
from codedla.torch.architectures import Design
from codedla.torch.output_code import OutputCode

_DECODER_WIDTH = 64
_SHARPNESS = 8.0  # turns a noisy probability into a logit


class Networks(nn.Module):
    def __init__(self, design: Design, model: nn.Module | None) -> None:
        super().__init__()
        self.design, self.classifies = design, design.outputs != "values"
        self.code = OutputCode(design.k, design.parity, design.width)
        self.encoder, body = architectures.build(design, model)
        self.register_buffer("mean", torch.zeros(design.width))
        self.register_buffer("spread", torch.ones(design.width))
        even = 2 * self.code.pairs
        if design.method == "sum":  # a whole model for each parity, and a plain subtraction
            self.bodies = nn.ModuleList(
                nn.Sequential(copy.deepcopy(body), nn.Linear(design.width, even))
                for _ in range(design.parity)
            )
            for each in self.bodies:
                each[1].weight.data = torch.eye(even, design.width) / _SHARPNESS**self.classifies
        else:
            self.bodies = nn.ModuleList([body])
        self.decoder = None
        if design.method != "sum" and not design.distil:
            self.decoder = nn.Sequential(
                nn.Linear(even + self.code.pairs, _DECODER_WIDTH),
                nn.ReLU(),
                nn.Linear(_DECODER_WIDTH, design.width),
            )

    def distilled(self) -> "Networks":
        """Return the same encoder and parity model, without the erasure code."""
        twin = copy.deepcopy(self)
        twin.design = self.design._replace(distil=True)
        twin.decoder = None
        return twin

    def features(self, outputs: Tensor) -> Tensor:
        """Take the model's outputs, flattened."""
        if self.design.outputs == "logits":
            return outputs.softmax(-1)
        return (outputs - self.mean) / self.spread

    def outputs(self, scores: Tensor) -> Tensor:
        if self.design.outputs == "values":
            return scores * self.spread + self.mean
        return scores.log_softmax(-1) if self.design.outputs == "logits" else scores.softmax(-1)

    def encode(self, groups: Tensor) -> Tensor:
        """Return the parity workers' query, given inputs of shape (batch, k, ...)."""
        if self.design.method == "sum":
            return groups.sum(1)
        return self.encoder(groups.flatten(0, 1)).unflatten(0, groups.shape[:2])

    def guesses(self, query: Tensor) -> Tensor:
        """Return scores for each input, from its sketch alone."""
        found = self.bodies[0](query.flatten(0, 1)).unflatten(0, query.shape[:2])
        if self.design.method != "shrink" or self.design.outputs == "logits":
            return found
        return found.clamp(min=1e-12).log() if self.classifies else self.features(found)

    def mix(self, guesses: Tensor) -> Tensor:
        """Return all parities' answers, shape (batch, parity, ...)."""
        if self.design.distil:
            return guesses[:, None].expand(-1, self.design.parity, -1, -1)
        return self.code.encode(guesses.softmax(-1) if self.classifies else guesses)

    def answer(self, query: Tensor, parity: int) -> Tensor:
        if self.design.method == "sum":
            return self.bodies[parity](query)
        return self.mix(self.guesses(query))[:, parity]

    def decode(
        self, answers: Tensor, heard: list[int], features: Tensor, missing: list[int]
    ) -> Tensor:
        """Return scores for the missing inputs, shape (batch, len(missing), width)."""
        if self.design.distil:
            return answers[:, 0, missing]
        solved, noise = self.code.solve(answers, heard, features, missing)
        scores = solved[..., : self.design.width] * _SHARPNESS**self.classifies
        if self.decoder is None:
            return scores
        return scores + self.decoder(torch.cat([solved, noise.expand(len(solved), -1, -1)], -1))

    def costs(self) -> tuple[int, int]:
        """Return the multiply-adds for a group at the root, and at all parity workers."""
        design = self.design
        encoder, body = architectures.costs(design, self.encoder, self.bodies[0])
        mixing = 0 if design.distil else 4 * self.code.pairs * design.k * design.parity
        decoder = sum(p.numel() for p in self.decoder.parameters()) if self.decoder else 0
        each = body if design.method == "sum" else design.k * body + mixing
        return design.k * encoder + mixing + design.parity * decoder, design.parity * each
