"""`LearnedCode`: trained networks as a code for `CodedMap`, and as a file."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from codedla._checks import Array
from codedla.codes.nonlinear.code import Function, MapCode, UsersCode
from codedla.io.sources import Source
from codedla.io.stored import archives
from codedla.torch.architectures import Design
from codedla.torch.networks import Networks

_KIND, _FORMAT_VERSION = "learned-code", 1


class LearnedCode(UsersCode):
    """An approximate code for one model. Get one from `learn_code` or `load`.

    Attributes
    ----------
    k, parity : int
        Of k + parity workers, any ``parity`` may be missing.
    agreement : float
        On held-out inputs, with ``parity`` outputs missing: how often a reconstructed class is the
        model's. For outputs that are plain values, it is the share of their variance explained.
    root_cost, extra_cost : float
        The multiply-adds of encoding and decoding, and of those and the parity models together,
        as shares of the model's for k inputs.
    """

    def __init__(
        self, networks: Networks, agreement: float, root_cost: float, extra_cost: float
    ) -> None:
        self._networks = networks.eval().requires_grad_(False)
        self.k, self.parity = networks.design.k, networks.design.parity
        self.agreement, self.root_cost, self.extra_cost = agreement, root_cost, extra_cost

    def __repr__(self) -> str:
        return (
            f"<LearnedCode: {self._networks.design.method}, k={self.k}, parity={self.parity}, "
            f"agreement {self.agreement:.1%}, extra arithmetic {self.extra_cost:.1%}>"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a .npz file of plain arrays."""
        about = {
            "design": self._networks.design._asdict(),
            "figures": [self.agreement, self.root_cost, self.extra_cost],
        }
        arrays = {name: value.numpy() for name, value in self._networks.state_dict().items()}
        archives.save(Path(path), _KIND, _FORMAT_VERSION, about, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: nn.Module | None = None) -> "LearnedCode":
        """Read a saved code. Nothing is unpickled.

        The methods ``"shrink"`` and ``"sum"`` use the model's architecture, so they need ``model``.
        """
        about, arrays = archives.load(Path(path), _KIND, _FORMAT_VERSION)
        with Source(os.fspath(path)).reading():
            try:
                design = Design(**about["design"]).checked()
                if design.method != "sketch" and model is None:
                    raise ValueError(f"its method is {design.method!r}, which needs model=")
                with torch.random.fork_rng([]):
                    networks = Networks(design, model).cpu().float()
                networks.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
                return cls(networks, *about["figures"])
            except (RuntimeError, TypeError) as error:
                raise ValueError(f"it is damaged, or is for another model: {error}") from error

    def _map_code(self) -> MapCode:
        return _NetworksCode(self._networks)


class _NetworksCode(MapCode):
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self.k, self.parity = networks.design.k, networks.design.parity
        self.n, self.plain = self.k + self.parity, list(range(self.k))

    def encode(self, blocks: Array) -> list[Array]:
        shape = tuple(self._networks.design.input_shape)
        if blocks.shape[2:] != shape:
            raise ValueError(
                f"the code was learned on inputs of shape {shape}, not {blocks.shape[2:]}"
            )
        query = self._networks.encode(_tensor(blocks.swapaxes(0, 1))).numpy()
        return [*blocks, *[query] * self.parity]

    def function(self, query: int, func: Function) -> Function:
        return func if query < self.k else partial(_answer, self._networks, query - self.k)

    def decodes(self, known: Collection[int]) -> bool:
        if self._networks.design.distil and max(known, default=0) >= self.k:
            return True
        return len(known) >= self.k

    def decode(self, answers: Mapping[int, Array], wanted: list[int]) -> Array:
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
        scores = networks.decode(parities, heard, networks.features(outputs), missing)
        found = networks.outputs(scores[:, [missing.index(index) for index in wanted]])
        return found.numpy().swapaxes(0, 1).reshape(len(wanted), -1, *shape)


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))


def _answer(networks: Networks, parity: int, query: Array) -> Array:
    return networks.answer(_tensor(query), parity).numpy()
