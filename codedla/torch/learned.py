"""`LearnedCode`: trained networks as users hold them, tied to their model, and as a file."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from codedla._checks import Array
from codedla.codes.nonlinear.code import Function, MapCode, UsersCode
from codedla.io.sources import Source
from codedla.io.stored import archives
from codedla.torch.architectures import Design
from codedla.torch.candidates import Candidate
from codedla.torch.confidence import Confidence, Novelty
from codedla.torch.fingerprint import Fingerprint
from codedla.torch.networks import Networks
from codedla.torch.networks_code import NetworksCode

_KIND, _FORMAT_VERSION = "learned-code", 2
_UNCHECKED = (
    "this learned code is from the first release and has no fingerprint, so it cannot be checked "
    "against the model. With another model its outputs are wrong; learn it again to be safe"
)


class _Unbuilt(NamedTuple):
    """The weights of networks that have the model's architecture, until the model is given."""

    design: Design
    weights: dict[str, Tensor]

    def state_dict(self) -> dict[str, Tensor]:
        return self.weights

    def built(self, model: nn.Module | None) -> Networks:
        try:
            with torch.random.fork_rng([]):
                networks = Networks(self.design, model).cpu().float()
            networks.load_state_dict(self.weights)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"the code is damaged, or is for another model: {error}") from error
        return networks.eval().requires_grad_(False)


class LearnedCode(UsersCode):
    """An approximate code for one model. Get one from `learn_code` or `load`.

    `CodedMap` refuses it with any other model. Printing it shows its ``comparison`` as a table.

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
    comparison : tuple
        The candidates, from this one down. Each has the fields ``method``, ``distil``,
        ``agreement`` and ``extra_cost``. One that was not trained has no agreement, and a ``note``
        that says why.
    """

    # Pickles from the first release lack these.
    comparison: tuple[Candidate, ...] = ()
    _confidence: Confidence | None = None
    _fingerprint: Fingerprint | None = None
    _standby: "LearnedCode | None" = None  # the best that needs nothing of the model
    _warned = False

    def __init__(
        self,
        networks: Networks | _Unbuilt,
        agreement: float,
        root_cost: float,
        extra_cost: float,
        confidence: Confidence | None = None,
    ) -> None:
        self._networks = networks
        if isinstance(networks, Networks):
            networks.eval().requires_grad_(False)
        self._confidence = confidence
        self.k, self.parity = networks.design.k, networks.design.parity
        self.agreement, self.root_cost, self.extra_cost = agreement, root_cost, extra_cost

    def __repr__(self) -> str:
        design = self._networks.design
        return (
            f"<LearnedCode: {_name(design)}, k={self.k}, parity={self.parity}, "
            f"agreement {self.agreement:.1%}, extra arithmetic {self.extra_cost:.1%}>"
        )

    def __str__(self) -> str:
        lines = [repr(self)]
        if self.comparison:
            lines.append(f"{'candidate':18}{'agreement':>10}{'extra cost':>12}")
        for each in self.comparison:
            figures = f"{_percent(each.agreement):>10}{_percent(each.extra_cost):>12}"
            lines.append(f"{_name(each):18}{figures}  {each.note}".rstrip())
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a .npz file of plain arrays."""
        about, arrays = self._contents()
        version = _FORMAT_VERSION if "fingerprint" in about else 1
        archives.save(Path(path), _KIND, version, about, arrays)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        about: dict[str, Any] = {
            "design": self._networks.design._asdict(),
            "figures": [self.agreement, self.root_cost, self.extra_cost],
        }
        arrays = {name: value.numpy() for name, value in self._networks.state_dict().items()}
        if self._fingerprint is None or self._confidence is None:
            return about, arrays
        about["comparison"] = [each._asdict() for each in self.comparison]
        about["fingerprint"] = self._fingerprint._asdict()
        for name in ("probes", "outputs"):
            arrays[f"fingerprint.{name}"] = about["fingerprint"].pop(name)
        for name, value in self._confidence.state_dict().items():
            arrays[f"confidence.{name}"] = value.numpy()
        if self._standby is not None:
            about["standby"], more = self._standby._contents()
            arrays.update({f"standby.{name}": value for name, value in more.items()})
        return about, arrays

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: nn.Module | None = None) -> "LearnedCode":
        """Read a saved code, and refuse a ``model`` that is not its own. Nothing is unpickled.

        The methods ``"shrink"`` and ``"sum"`` use the model's architecture. They need ``model``
        here if the map is given a function in place of the module. Without it, a code that
        ``"auto"`` chose warns, and serves its best ``"sketch"`` instead.
        """
        if not (model is None or isinstance(model, nn.Module)):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        about, arrays = archives.load(Path(path), _KIND, _FORMAT_VERSION)
        with Source(os.fspath(path)).reading():
            try:
                code = cls._read(about, arrays)
            except (KeyError, RuntimeError, TypeError) as error:
                raise ValueError(f"it is damaged: {error!r}") from error
            if model is not None and code._fingerprint is not None:
                code._fingerprint.check_weights(model)
            if model is not None or code._networks.design.method == "sketch":
                code._build(model)
        code._warn_if_unchecked()
        return code

    @classmethod
    def _read(cls, about: dict[str, Any], arrays: dict[str, Array]) -> "LearnedCode":
        design = Design(**about["design"]).checked()
        prints = _take(arrays, "fingerprint.")
        calibration = _take(arrays, "confidence.")
        spare = _take(arrays, "standby.")
        code = cls(_Unbuilt(design, _tensors(arrays)), *about["figures"])
        if about["format_version"] > 1:
            code.comparison = tuple(Candidate(**each) for each in about["comparison"])
            code._fingerprint = Fingerprint(**about["fingerprint"], **prints)
            code._confidence = Confidence(Novelty(list(calibration["novelty.mean"].shape)))
            code._confidence.load_state_dict(_tensors(calibration))
        if "standby" in about:
            code._standby = cls._read({**about["standby"], "format_version": 2}, spare)
        return code

    def _build(self, model: nn.Module | None) -> None:
        if isinstance(self._networks, _Unbuilt):
            if model is None and (method := self._networks.design.method) != "sketch":
                raise ValueError(
                    f"the code's method is {method!r}, so it needs model= in LearnedCode.load, "
                    "or else the module itself as func"
                )
            self._networks = self._networks.built(model)

    def _warn_if_unchecked(self, stacklevel: int = 3) -> None:
        if self._fingerprint is None and not self._warned:
            warnings.warn(_UNCHECKED, stacklevel=stacklevel)
            self._warned = True

    def _serving(self, func: object, call: Function) -> MapCode:
        model = func if isinstance(func, nn.Module) else None
        if model is None and self._standby is not None and isinstance(self._networks, _Unbuilt):
            warnings.warn(
                f"{self!r} needs model= in LearnedCode.load, or else the module itself as func. "
                f"So {self._standby!r} serves in its place",
                stacklevel=4,
            )
            return self._standby._serving(func, call)
        if self._fingerprint is not None:
            if model is not None:
                self._fingerprint.check_weights(model)
            self._fingerprint.check_outputs(call)
        self._build(model)
        self._warn_if_unchecked(stacklevel=5)
        return self._map_code()

    def _map_code(self) -> MapCode:
        assert isinstance(self._networks, Networks)
        return NetworksCode(self._networks, self._confidence)


def crowned(
    ranked: list[LearnedCode], left_out: list[Candidate], fingerprint: Fingerprint
) -> LearnedCode:
    """Return the first, with the comparison and its model's fingerprint."""
    lines = []
    for code in ranked:
        design = code._networks.design
        lines.append(Candidate(design.method, design.distil, code.agreement, code.extra_cost))
    ranked[0].comparison = (*lines, *left_out)
    ranked[0]._fingerprint = fingerprint
    sketch = next((code for code in ranked if code._networks.design.method == "sketch"), None)
    if sketch is not None and sketch is not ranked[0]:
        sketch._fingerprint = fingerprint
        ranked[0]._standby = sketch
    return ranked[0]


def _name(design: Design | Candidate) -> str:
    return f"{design.method}, distilled" if design.distil else design.method


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _take(arrays: dict[str, Array], prefix: str) -> dict[str, Any]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays.pop(name) for name in names}


def _tensors(arrays: dict[str, Array]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
