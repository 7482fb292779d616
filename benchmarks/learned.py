"""How often a reconstructed prediction is right, by method. It trains every code, on one thread."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import at_least, at_most, header, require_data, row

from codedla.codes.nonlinear.code import MapCode, map_code
from codedla.codes.nonlinear.interpolation import CURVES, Interpolation

require_data("torch")
import classifiers  # noqa: E402
import torch  # noqa: E402

from codedla.torch import learn_code  # noqa: E402

SKETCH, SHRINK = {"method": "sketch"}, {"method": "shrink"}
PARM, DISTIL = {"method": "sum"}, {"distil": True}
# By data: the sizes (k, parity), and each method's arguments.
TRIALS: dict[str, tuple[list[tuple[int, int]], dict[str, dict[str, Any]]]] = {
    "MNIST": (
        [(10, 1), (4, 1), (2, 1), (10, 2)],
        {
            "sketch": SKETCH | {"steps": 1500},
            "sketch, distilled": SKETCH | DISTIL | {"steps": 1500},
            "ParM": PARM | {"steps": 600},
        },
    ),
    "CIFAR-10": (
        [(10, 1), (4, 1), (2, 1), (10, 2)],
        {
            "shrink": SHRINK | {"steps": 300},
            "shrink, distilled": SHRINK | DISTIL | {"steps": 300},
            "sketch": SKETCH | {"steps": 300},
            "ParM": PARM | {"steps": 150},
        },
    ),
}


def accuracies(code: MapCode, task: classifiers.Task, lost: int) -> tuple[float, float]:
    """Reconstruct every test image; then again with the other outputs blanked to even logits."""

    def model(x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return task.model(torch.tensor(x)).numpy()

    code = map_code(code)
    order = np.random.default_rng(0).permutation(len(task.images)).reshape(code.k, -1)
    queries = code.encode(task.images[order])
    answers = {q: code.function(q, model)(query) for q, query in enumerate(queries)}
    right = np.zeros(2)
    for first in range(code.k):
        wanted = [(first + step) % code.k for step in range(lost)]
        left = {q: a for q, a in answers.items() if q not in [code.plain[i] for i in wanted]}
        blank = {q: a * (q not in code.plain) for q, a in left.items()}
        for place, given in enumerate((left, blank)):
            guesses = code.decode(given, wanted).argmax(-1)
            right[place] += np.mean(guesses == task.classes[order[wanted]]) / code.k
    return 100 * right[0], 100 * right[1]


def rows(name: str, task: classifiers.Task) -> Iterator[list[object]]:
    sizes, methods = TRIALS[name]
    for k, parity in sizes:
        for method, options in methods.items():
            if name == "CIFAR-10" and method == "sketch" and (k, parity) != (10, 1):
                continue
            start = time.process_time()
            code = learn_code(task.model, task.inputs, k=k, parity=parity, **options)
            seconds = time.process_time() - start
            right, alone = accuracies(code, task, parity)
            figures = [right, 100 * code.root_cost, 100 * code.extra_cost, seconds]
            cells = [*(f"{figure:.1f}" for figure in figures[:3]), f"{seconds:.0f}"]
            if (name, k, parity, method) == ("MNIST", 10, 1, "sketch"):
                cells = [at_least(right, 90), *map(at_most, figures[1:], (5, 15, 600))]
            yield [k, parity, method, cells[0], f"{alone:.1f}", *cells[1:]]
        for method, curve in CURVES.items():
            found = accuracies(Interpolation(curve, k + parity, k, parity), task, parity)
            yield [
                k,
                parity,
                method,
                *(f"{each:.1f}" for each in found),
                "",
                f"{100 * parity / k:.1f}",
                "",
            ]


def main() -> None:
    torch.set_num_threads(1)
    for name, task in (("MNIST", classifiers.mnist()), ("CIFAR-10", classifiers.cifar10())):
        header(
            f"{name}: k",
            "parities",
            "method",
            "right, %",
            "others withheld",
            "root's work, %",
            "all extra work, %",
            "training, CPU s",
        )
        with torch.no_grad():
            guesses = task.model(torch.tensor(task.images)).argmax(1).numpy()
        row(
            "",
            "",
            "replication",
            *[f"{100 * np.mean(guesses == task.classes):.1f}"] * 2,
            0,
            100,
            "",
        )
        for cells in rows(name, task):
            row(*cells)


if __name__ == "__main__":
    main()
