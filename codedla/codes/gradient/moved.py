"""Streamed copies on other workers, or in other shares, with the order of the additions kept.

A worker still adds up the first chunks of one share. The rest of that share, and the shares that
have no worker, are dealt out chunk by chunk. So the sum keeps its bits.
"""

import numpy as np

from codedla._checks import Array
from codedla.codes.gradient.copies import Copies
from codedla.codes.layout import Demand


def moved(code: Copies, demand: Demand) -> Copies:
    sizes = list(map(len, code.chunks))
    shares = np.array(demand.shares or [1.0] * demand.workers)
    aims = shares * sum(sizes) / demand.workers
    kept = [list(group) for group in code.groups[: demand.workers]]
    kept += [[] for _ in range(demand.workers - len(kept))]
    loose = [chunk for group in code.groups[demand.workers :] for chunk in group]
    loads = np.array([sum(sizes[chunk] for chunk in chunks) for chunks in kept])
    for worker, chunks in enumerate(kept):
        while chunks and loads[worker] - sizes[chunks[-1]] / 2 > aims[worker]:
            loose.append(chunks.pop())
            loads[worker] -= sizes[loose[-1]]
    adopted: list[list[int]] = [[] for _ in kept]
    for chunk in sorted(loose, key=sizes.__getitem__, reverse=True):
        worker = int(np.argmin((loads + sizes[chunk]) / shares))
        adopted[worker].append(chunk)
        loads[worker] += sizes[chunk]
    owned = [first + rest for first, rest in zip(kept, adopted, strict=True)]
    copied = _copies(owned, sizes, demand)
    return Copies(code.chunks, kept, copied, groups=code.groups, adopted=adopted)


def slowest(code: Copies, shares: tuple[float, ...]) -> float:
    """Return a calm round's length, if workers' speeds are in proportion to ``shares``."""
    costs = [sum(map(code.cost, duties.own.values())) for duties in code.duties]
    return float(np.max(np.divide(costs, shares)))


def _copies(owned: list[list[int]], sizes: list[int], demand: Demand) -> list[list[int]]:
    """Spread each worker's chunks over the others, so that many can help it."""
    copied: list[list[int]] = [[] for _ in owned]
    hosts, stored = np.array(demand.hosts), np.zeros(len(owned))
    for owner, chunks in enumerate(owned):
        helping = np.zeros(len(owned))
        for chunk in reversed(chunks):
            holders = [owner]
            while demand.tolerates(holders):
                worker = _next_holder(holders, hosts, demand, helping * sum(sizes) + stored)
                holders.append(worker)
                copied[worker].append(chunk)
                helping[worker] += sizes[chunk]
                stored[worker] += sizes[chunk]
    return copied


def _next_holder(holders: list[int], hosts: Array, demand: Demand, burdens: Array) -> int:
    barred = np.isin(hosts, hosts[holders]) & (len(holders) <= demand.slow_nodes)
    barred[holders] = True
    return int(np.argmin(np.where(barred, np.inf, burdens)))
