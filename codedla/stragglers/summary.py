"""What a trace says at a glance."""

import numpy as np

from codedla._checks import Array
from codedla.stragglers.traces import Trace

_SLOW = 1.2
_LISTED = 12


def quantile(values: Array, share: float) -> float:
    """Return one of the values, so that infinities do no harm."""
    return float(np.quantile(values, share, method="inverted_cdf"))


def describe(trace: Trace) -> str:
    times = trace.times
    rounds, workers = times.shape
    with np.errstate(invalid="ignore", divide="ignore"):
        relative = np.nan_to_num(
            times / np.median(times, axis=1, keepdims=True), nan=1, posinf=np.inf
        )
    lines = [
        f"{rounds} {'round' if rounds == 1 else 'rounds'} of {workers} workers: median "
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
