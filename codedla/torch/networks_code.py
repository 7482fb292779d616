"""A learned code as `CodedMap` uses it, on arrays."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from codedla._checks import Array
from codedla.codes.nonlinear.code import Function, Inaccurate, MapCode
from codedla.torch.confidence import Confidence, decode_with_signs
from codedla.torch.networks import Networks


class NetworksCode(MapCode):
    def __init__(self, networks: Networks, confidence: Confidence | None) -> None:
        self._networks = networks
        self._confidence = confidence
        self.calibrated = confidence is not None
        self.k, self.parity = networks.design.k, networks.design.parity
        self.n, self.plain = self.k + self.parity, list(range(self.k))

    def check(self, shape: tuple[int, ...]) -> None:
        if shape != (learned := tuple(self._networks.design.input_shape)):
            raise ValueError(f"the code was learned on inputs of shape {learned}, not {shape}")

    def encode(self, blocks: Array) -> list[Array]:
        self.check(blocks.shape[2:])
        query = self._networks.encode(_tensor(blocks.swapaxes(0, 1))).numpy()
        return [*blocks, *[query] * self.parity]

    def function(self, query: int, func: Function) -> Function:
        return func if query < self.k else partial(_answer, self._networks, query - self.k)

    def decodes(self, known: Collection[int]) -> bool:
        if self._networks.design.distil and max(known, default=0) >= self.k:
            return True
        return len(known) >= self.k

    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
        parities, heard, features, missing = self._arranged(answers)
        scores = self._networks.decode(parities, heard, features, missing)
        return self._outputs(scores[:, [missing.index(index) for index in wanted]])

    def reconstruct(
        self, answers: Mapping[int, Array], wanted: list[int], blocks: Array
    ) -> tuple[Array, Array]:
        if self._confidence is None:
            return super().reconstruct(answers, wanted, blocks)
        parities, heard, features, missing = self._arranged(answers)
        novelty = self._confidence.novelty(_tensor(blocks).flatten(0, 1)).view(self.k, -1).T
        scores, signs = decode_with_signs(
            self._networks, parities, heard, features, missing, novelty
        )
        places = [missing.index(index) for index in wanted]
        return self._outputs(scores[:, places]), self._confidence(signs[:, places]).numpy().T

    def _outputs(self, scores: Tensor) -> Array:
        found = self._networks.outputs(scores).numpy().swapaxes(0, 1)
        if not np.isfinite(found).all():
            raise Inaccurate
        return found.reshape(*found.shape[:2], *self._networks.design.output_shape)

    def _arranged(
        self, answers: Mapping[int, Array]
    ) -> tuple[Tensor, list[int], Tensor, list[int]]:
        """Return the arguments of `Networks.decode`."""
        networks, shape = self._networks, tuple(self._networks.design.output_shape)
        heard = [j for j in range(self.parity) if self.k + j in answers]
        parities = _tensor(np.stack([answers[self.k + j] for j in heard], 1))
        outputs = torch.zeros(len(parities), self.k, networks.design.width)
        for index in answers.keys() & range(self.k):
            if answers[index].shape[1:] != shape:
                raise ValueError(
                    f"func gives outputs of shape {answers[index].shape[1:]}, but the code was "
                    f"learned for {shape}"
                )
            outputs[:, index] = _tensor(answers[index]).reshape(len(outputs), -1)
        missing = [index for index in range(self.k) if index not in answers]
        return parities, heard, networks.features(outputs), missing


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))


def _answer(networks: Networks, parity: int, query: Array) -> Array:
    return networks.answer(_tensor(query), parity).numpy()
