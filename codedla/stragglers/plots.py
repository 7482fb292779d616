"""A trace and its plan, as one figure."""

from pathlib import Path
from typing import Any

import numpy as np

from codedla import _lazy
from codedla._checks import Array
from codedla.io import atomic
from codedla.stragglers import theory
from codedla.stragglers.planner import Plan

_FORMATS = ("png", "pdf", "svg")
_POLAR_INPUTS = 64
_MOST_POINTS = 2000


def check(path: Path) -> None:
    if path.suffix.lower()[1:] not in _FORMATS:
        raise ValueError(f"cannot write {path}: its name must end in .{', .'.join(_FORMATS)}")
    _lazy.optional("matplotlib", "plot", "plotting")


def draw(path: Path, times: Array, plan: Plan) -> None:
    check(path)
    from matplotlib.figure import Figure

    finite = times[np.isfinite(times) & (times > 0)]
    if not finite.size:
        raise ValueError("there is no finite time above zero to plot")
    figure = Figure(figsize=(11, 8), layout="constrained")
    (top_left, top_right), (bottom_left, bottom_right) = figure.subplots(2, 2)
    _tail(top_left, np.sort(finite))
    _heat(top_right, times, finite)
    _redundancy(bottom_left, plan)
    _polarization(bottom_right, finite)
    with atomic.replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=90)


def _tail(axes: Any, ranked: Array) -> None:
    from_top = np.unique(np.geomspace(1, len(ranked), _MOST_POINTS).round().astype(int))
    axes.step(ranked[-from_top], from_top / len(ranked), where="post", label="the trace")
    mu, shift = theory.fit_shifted_exponential(ranked[:, None])
    if mu < np.inf:
        grid = np.linspace(ranked[0], ranked[-1], 200)
        axes.plot(
            grid, np.exp(-mu * (grid / shift - 1)), "--", label=f"shifted exponential, μ = {mu:.2g}"
        )
    axes.set(yscale="log", ylim=(0.5 / len(ranked), 1.3), title="Run times")
    axes.set(xlabel="seconds for a share", ylabel="share of times at least so long")
    axes.legend()


def _heat(axes: Any, times: Array, finite: Array) -> None:
    low, high = np.quantile(finite, [0.01, 0.995])
    image = axes.imshow(
        np.minimum(times, 2 * high).T,
        aspect="auto",
        cmap="magma_r",
        vmin=low,
        vmax=high,
        interpolation="nearest",
    )
    axes.figure.colorbar(image, ax=axes, label="seconds", extend="max")
    axes.set(xlabel="round", ylabel="worker", title="Who is slow, and when")
    axes.locator_params(integer=True, min_n_ticks=1)


def _redundancy(axes: Any, plan: Plan) -> None:
    marks = {
        "classic MDS": "s",
        "streamed MDS": "o",
        "streamed repetition": "^",
        "sum: repetition": "v",
    }
    for scheme, marker in marks.items():
        best: dict[float, float] = {}
        for row in plan._tried:
            if row.scheme == scheme:
                memory = round(row.memory, 2)
                best[memory] = min(row.mean, best.get(memory, np.inf))
        if best:
            axes.plot(
                *zip(*sorted(best.items()), strict=True), marker=marker, markersize=4, label=scheme
            )
    for row, style in ((plan._rows[0], "--"), (plan._rows[-1], ":")):  # no code, and the ideal
        if row.mean < np.inf:
            axes.axhline(row.mean, color="black", linestyle=style, label=row.scheme)
    named = [row for row in plan._rows if row.arguments == plan.arguments]
    chosen = min(named, key=lambda row: abs(row.mean * plan.speedup - plan._rows[0].mean))
    axes.plot(
        chosen.memory, chosen.mean, "k*", markersize=15, fillstyle="none", label="recommended"
    )
    axes.set(xlabel="memory, over the data's", ylabel="mean seconds a round (simulated)")
    axes.set(title="What redundancy buys", ylim=(0, None))
    axes.legend(fontsize="small", ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.15))


def _polarization(axes: Any, finite: Array) -> None:
    grid, chances = theory.polarize(finite, _POLAR_INPUTS)
    frozen = theory.frozen_set(finite, _POLAR_INPUTS, _POLAR_INPUTS * 3 // 4)
    data = np.delete(chances, frozen, axis=0)
    for rows, colour, label in (
        (data, "C0", "data inputs"),
        (chances[frozen], "C3", "frozen inputs"),
    ):
        lines = axes.plot(grid, rows.T, color=colour, linewidth=0.7, drawstyle="steps-post")
        lines[0].set_label(label)
    axes.plot(grid, theory.polarize(finite, 1)[1][0], "k", linewidth=2, label="one worker")
    if (high := np.quantile(finite, 0.995)) > grid[0]:
        axes.set_xlim(grid[0], high)
    axes.set(xlabel="seconds", ylabel="probability of being ready")
    axes.set_title(f"Polarization at n = {_POLAR_INPUTS}, rate 3/4")
    axes.legend(loc="lower right")
