"""Training each candidate that fits the budget, and trying them all on the same inputs."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn
from tqdm import tqdm

from codedla.torch import fitting
from codedla.torch.architectures import METHODS, Design
from codedla.torch.candidates import Candidate, Sizes
from codedla.torch.confidence import Novelty
from codedla.torch.fitting import Examples
from codedla.torch.learned import LearnedCode
from codedla.torch.networks import Networks


class _Entry(NamedTuple):
    """One training, which may give two candidates: a code, and the same networks distilled."""

    designs: list[Design]  # the first is trained
    steps: int


class Contest:
    """``design`` may have the method "auto". ``distil`` is None if either will do."""

    def __init__(
        self,
        model: nn.Module,
        design: Design,
        distil: bool | None,
        budget: float | None,
        steps: int,
    ) -> None:
        self._model = model
        self._sizes = Sizes(model, design, budget)
        self.left_out: list[Candidate] = []
        sized = self._sized(design, distil)
        costs = {
            (each.method, each.distil): self._sizes.costs(each)[1]
            for designs in sized
            for each in designs
        }
        limit = self._sizes.limit
        if (least := min(costs.values())) > limit:
            if budget is not None:
                raise ValueError(
                    f"no candidate fits budget={budget}: the cheapest costs {least:.3g}. Raise "
                    "the budget or k, or serve plain copies with CodedMap's default code"
                )
            limit = math.inf
        sketches = [cost for (method, _), cost in costs.items() if method == "sketch"]
        if budget is None and sketches:  # a saved code must be able to serve without its model
            limit = max(limit, min(sketches))
        self._entries = []
        for designs in sized:
            if fit := [each for each in designs if costs[each.method, each.distil] <= limit]:
                # A step of "sum" runs the whole model, which is k times the others' arithmetic.
                shared = design.method == "auto" and fit[0].method == "sum"
                self._entries.append(_Entry(fit, -(-steps // design.k) if shared else steps))
        for each, cost in costs.items():
            if cost > limit:
                self.left_out.append(Candidate(*each, None, cost, "over the budget"))

    def _sized(self, design: Design, distil: bool | None) -> list[list[Design]]:
        if design.method != "auto":
            return [[self._sizes.widest(design._replace(distil=bool(distil)))]]
        found = []
        for method in METHODS:
            kinds = [False] if method == "sum" else [False, True]
            if kinds := [kind for kind in kinds if distil in (None, kind)]:
                try:
                    found.append(self._variants(design._replace(method=method), kinds))
                except ValueError as error:
                    note = str(error).split(":")[0].removeprefix(f"method={method!r} ")
                    self.left_out.append(Candidate(method, kinds[-1], None, None, note))
        return found

    def _variants(self, design: Design, kinds: list[bool]) -> list[Design]:
        """They share their widths: those of the costliest that can fit."""
        for kind in kinds:
            widest = self._sizes.widest(design._replace(distil=kind))
            if self._sizes.costs(widest)[1] <= self._sizes.limit:
                break
        return [widest._replace(distil=kind) for kind in kinds]

    def codes(
        self,
        examples: Examples,
        held: Examples,
        tolerance: float,
        seed: int,
        progress: Callable[[float], object] | None,
    ) -> Iterator[LearnedCode]:
        novelty = Novelty(list(examples.x.shape[1:])).fit(examples.x)
        total = sum(entry.steps for entry in self._entries)
        steps = iter(range(1, total + 1))
        with tqdm(total=total, desc="learning a code", disable=True if progress else None) as bar:
            stepped = bar.update if progress is None else lambda: progress(next(steps) / total)
            for designs, count in self._entries:
                torch.manual_seed(seed)
                trained = Networks(designs[0], self._model)
                if not trained.classifies:
                    trained.mean = examples.y.mean(0)
                    trained.spread = examples.y.std(0).clamp(min=1e-12)
                fitting.train(trained, examples, count, len(designs) == 1, stepped)
                for design in designs:
                    networks = trained.distilled() if design.distil else trained
                    agreement, confidence = fitting.try_out(networks, held, novelty, tolerance)
                    yield LearnedCode(networks, agreement, *self._sizes.costs(design), confidence)
