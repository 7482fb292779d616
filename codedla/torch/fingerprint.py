"""What ties a learned code to its model: a digest of the weights, and the outputs for probes.

The digest shows any change to a module's weights. The probes show other layers around the same
weights, and are all that can be checked of a plain function.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from codedla._checks import Array
from codedla.codes.nonlinear.code import Function

_PROBES = 8
_SLACK = 0.05  # of the outputs' spread, which leaves room for another device's rounding
_LEAST_PROBABILITY = 1e-6


class Fingerprint(NamedTuple):
    digest: str
    logarithmic: bool  # probabilities are compared as logarithms, since most are near 0
    slack: float  # the most root mean square difference
    probes: Array
    outputs: Array

    @classmethod
    def take(
        cls, model: nn.Module, call: Function, x: Tensor, y: Tensor, logarithmic: bool
    ) -> "Fingerprint":
        """Each entry of a probe is from another input, so the file holds none of them."""
        probes = x.gather(0, torch.randint(len(x), (_PROBES, *x.shape[1:]))).numpy()
        taken = cls(_digest(model), logarithmic, 0.0, probes, call(probes))
        spread = np.sqrt(taken._scaled(y.numpy()).var(0).mean())
        rounding = 1e-5 * np.abs(taken._scaled(y.numpy())).max()
        chance = 3 * taken._distance(call(probes))  # some models draw random numbers
        return taken._replace(slack=float(max(_SLACK * spread, rounding, chance)))

    def check_weights(self, model: nn.Module) -> None:
        if _digest(model) != self.digest:
            raise _mismatch("its weights differ")

    def check_outputs(self, call: Function) -> None:
        try:
            found = call(self.probes)
        except Exception as error:
            raise _mismatch(f"it fails on inputs of shape {self.probes.shape}: {error}") from error
        if found.shape != self.outputs.shape:
            raise _mismatch(f"an output has shape {found.shape[1:]}, not {self.outputs.shape[1:]}")
        if not self._distance(found) <= self.slack:
            raise _mismatch("its outputs differ")

    def _scaled(self, outputs: Array) -> Array:
        values = outputs.astype(float)
        return np.log(values.clip(_LEAST_PROBABILITY)) if self.logarithmic else values

    def _distance(self, found: Array) -> float:
        usable = np.isfinite(self.outputs)  # a probe may be outside the model's domain
        differences = self._scaled(found[usable]) - self._scaled(self.outputs[usable])
        return float(np.sqrt(np.square(differences).sum() / max(1, usable.sum())))


def _digest(model: nn.Module) -> str:
    """It leaves out the weights' names, which wrappers change, and is of single precision."""
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        if isinstance(value, Tensor) and value.is_floating_point():
            digest.update(repr(tuple(value.shape)).encode())
            digest.update(value.to_dense().float().numpy(force=True).astype("<f4").tobytes())
    return digest.hexdigest()


def _mismatch(cause: str) -> ValueError:
    return ValueError(f"the code was learned for another model than this one, since {cause}")
