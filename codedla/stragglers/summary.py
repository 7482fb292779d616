"""What a trace says at a glance."""

import numpy as np

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.stragglers.tabular import Trace

_SLOW = 1.2
_LISTED = 12
_FEWEST_ROUNDS = 5  # to tell a usual round from an odd one
_WARM_UP = 2  # times the later rounds
_AGREEMENT = 0.05


def quantile(values: Array, share: float) -> float:
    """Return one of the values, so that infinities do no harm."""
    return float(np.quantile(values, share, method="inverted_cdf"))


def warm_up(times: Array) -> int:
    """Return how many of the first rounds are far longer than the later ones, up to a fifth."""
    most = len(times) // _FEWEST_ROUNDS
    medians, slowest = np.median(times, axis=1), times.max(axis=1)
    all_slow = medians[:most] > _WARM_UP * quantile(medians[most:], 0.9)
    one_slow = slowest[:most] > _WARM_UP * slowest[most:].max()
    long = (all_slow | one_slow) & np.isfinite(slowest[:most])
    return int(np.cumprod(long).sum())


def doubt(times: Array) -> str | None:
    """Say so if the times seem to be those of whole synchronous steps, which hide stragglers."""
    if len(times) < _FEWEST_ROUNDS or times.shape[1] < 2 or not np.isfinite(times).all():
        return None
    medians, spreads = np.median(times, axis=1), np.ptp(times, axis=1)
    agree = np.mean(spreads <= _AGREEMENT * medians) >= 0.9
    vary = medians.std() > max(3 * spreads.mean(), 1e-3 * medians.mean())
    if not (agree and vary):
        return None
    return (
        "Cannot tell: all workers agree in every round although rounds vary, so these times seem "
        "to include the wait for the slowest. Log each worker's own compute time instead, from "
        "the start of its step to just before the all-reduce or barrier, as "
        "`codedla.torch.record_ddp` does, or run `codedla profile`. "
        "If the times are that already, all workers share the delays, and no code helps."
    )


def describe(trace: Trace) -> str:
    times = trace.times
    rounds, workers = times.shape
    with np.errstate(invalid="ignore", divide="ignore"):
        relative = np.nan_to_num(
            times / np.median(times, axis=1, keepdims=True), nan=1, posinf=np.inf
        )
    lines = [
        f"{counted(rounds, 'round')} of {counted(workers, 'worker')}: median "
        f"{quantile(times, 0.5):.3g} s, 99th percentile {quantile(times, 0.99):.3g} s",
        f"a round's slowest over its median: {quantile(relative.max(axis=1), 0.5):.2f}",
    ]
    if rounds > 1:
        lines[-1] += f" usually, and {relative.max():.2f} at worst"
    if rounds > 2:
        usual = np.median(relative, axis=0)
        lines.append(_slow("workers", dict(zip(trace.workers, usual, strict=True))))
        if trace.hosts:
            hosts = np.array(trace.hosts)
            lines.append(
                _slow("hosts", {h: np.median(usual[hosts == h]) for h in set(trace.hosts)})
            )
    return "\n".join(lines)


def _slow(what: str, usual: dict[str, float]) -> str:
    slow = sorted((name for name in usual if usual[name] >= _SLOW), key=lambda n: (-usual[n], n))
    listed = ", ".join(f"{name} ({usual[name]:.2f} times)" for name in slow[:_LISTED])
    more = f" and {len(slow) - _LISTED} more" if len(slow) > _LISTED else ""
    return f"persistently slow {what}: {listed or 'none'}{more}"
