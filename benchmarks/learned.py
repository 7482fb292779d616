"""What `learn_code` chooses, how often its candidates are right, and what a threshold lets through.

It trains every candidate, on one thread.
"""

import time
from typing import Any
from unittest import mock

import numpy as np
from harness import at_least, at_most, header, require_data, row

from codedla.codes.nonlinear.code import MapCode
from codedla.codes.nonlinear.interpolation import CURVES, Interpolation

require_data("torch")
import classifiers  # noqa: E402
import torch  # noqa: E402

from codedla.torch import LearnedCode, learn_code, learning  # noqa: E402

STEPS = {"MNIST": 1000, "CIFAR-10": 300}
SIZES, THRESHOLD, ODD_SHARE = (10, 4, 2), 0.95, 0.2
Trained = tuple[list[LearnedCode], float]


def train(name: str, task: classifiers.Task, k: int) -> Trained:
    """Return all candidates, from the chosen one down, and the CPU seconds."""
    start = time.process_time()
    with mock.patch.object(learning, "crowned", wraps=learning.crowned) as spy:
        learn_code(task.model, task.inputs, held_out=task.held_out, k=k, steps=STEPS[name])
    return spy.call_args.args[0], time.process_time() - start


def infer(model: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([model(batch) for batch in torch.tensor(x).split(100)]).numpy()


def reconstruct(code: MapCode, model: Any, x: np.ndarray, true: np.ndarray) -> list[np.ndarray]:
    """Return the class and the confidence of each input, when its own output is missing."""
    blocks = x.reshape(code.k, -1, *x.shape[1:])
    answers = dict(zip(code.plain, true.reshape(code.k, -1, true.shape[1]), strict=True))
    for number, query in enumerate(code.encode(blocks)):
        if number not in answers:
            answers[number] = code.function(number, lambda xs: infer(model, xs))(query)
    found = []
    for block, lost in enumerate(code.plain):
        left = {number: answer for number, answer in answers.items() if number != lost}
        ys, confidence = code.reconstruct(left, [block], blocks)
        found.append((ys[0].argmax(1), confidence[0]))
    return [np.concatenate(each) for each in zip(*found, strict=True)]


def with_odd_ones(x: np.ndarray) -> np.ndarray:
    dice = np.random.default_rng(0)
    low, high = x.min(), x.max()
    kinds = [
        lambda image: dice.uniform(low, high, image.shape),
        lambda image: low + high - image,
        lambda image: 10 * image,
        lambda image: np.full_like(image, low),
        lambda image: dice.permutation(image.ravel()).reshape(image.shape),
        lambda image: image[:, ::-1],
    ]
    mixed = x.copy()
    for count, index in enumerate(dice.choice(len(x), round(ODD_SHARE * len(x)), replace=False)):
        mixed[index] = kinds[count % len(kinds)](x[index])
    return mixed


def label(code: LearnedCode) -> str:
    design = code._networks.design  # noqa: SLF001
    name = "ParM" if design.method == "sum" else design.method
    return f"{name}, distilled" if design.distil else name


def map_code(code: LearnedCode) -> MapCode:
    return code._map_code()  # noqa: SLF001


def accuracy(name: str, task: classifiers.Task, trained: dict[int, Trained]) -> None:
    def right(code: MapCode) -> float:
        return 100 * np.mean(reconstruct(code, task.model, task.images, true)[0] == task.classes)

    true = infer(task.model, task.images)
    columns = "held-out agreement, %", "right, %", "behind the best", "root's work, %"
    header(f"{name}: k", "method", *columns, "all extra work, %", "training, CPU s")
    row("", "copies", 100, f"{100 * np.mean(true.argmax(1) == task.classes):.1f}", "", 0, 100, "")
    for k, (codes, seconds) in trained.items():
        rights = [right(map_code(code)) for code in codes]
        for code, found in zip(codes, rights, strict=True):
            costs = 100 * code.root_cost, 100 * code.extra_cost
            figures = 100 * code.agreement, found, max(rights) - found, *costs
            cells = [f"{figure:.1f}" for figure in figures]
            if code is not codes[0]:
                row(k, label(code), *cells, "")
                continue
            cells[2] = at_most(max(rights) - found, 1)
            cpu = f"{seconds:.0f}"
            if (name, k) == ("MNIST", 10):
                cells[1] = at_least(found, 90)
                cells[3:] = map(at_most, costs, (5, 15))
                cpu = at_most(round(seconds), 600)
            row(k, f"**{label(code)}**", *cells, cpu)
        for method, curve in CURVES.items():
            found = right(Interpolation(curve, k + 1, k, 1))
            row(k, method, "", f"{found:.1f}", f"{max(rights) - found:.1f}", "", 100 / k, "")


def thresholds(name: str, task: classifiers.Task, trained: dict[int, Trained]) -> None:
    """Try the chosen candidate, and the best of those whose neighbours can spoil them."""
    requests = [(x, infer(task.model, x)) for x in (task.images, with_odd_ones(task.images))]
    for k, (codes, _) in trained.items():
        erasure = next(code for code in codes if "distilled" not in label(code))
        for code in dict.fromkeys([codes[0], erasure]):
            cells = []
            for x, true in requests:
                classes, confidence = reconstruct(map_code(code), task.model, x, true)
                agrees, served = 100 * (classes == true.argmax(1)), confidence >= THRESHOLD
                kept = at_least(agrees[served].mean(), 93) if served.any() else ""
                cells += [f"{agrees.mean():.1f}", f"{100 * served.mean():.1f}", kept]
            row(name, k, label(code), *cells)


def main() -> None:
    torch.set_num_threads(1)
    tasks = {"MNIST": classifiers.mnist(), "CIFAR-10": classifiers.cifar10()}
    trained = {name: {k: train(name, task, k) for k in SIZES} for name, task in tasks.items()}
    for name, task in tasks.items():
        accuracy(name, task, trained[name])
    columns = "all agree, %", "served, %", "served agree, %"
    header("data", "k", "method", *columns, *(f"odd: {column}" for column in columns))
    for name, task in tasks.items():
        thresholds(name, task, trained[name])


if __name__ == "__main__":
    main()
