"""A team's sum beside MPI's Allreduce: calm, with a slow or stopped rank, and simulated."""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import at_least, at_most, header, is_rank, launch, mpi_name, overruns, row, stopping

import codedla
from codedla.stragglers import teams

SMALL, LARGE = 1000, 16_000_000  # bytes
RANKS = 2, 4, 8, 16
CALIBRATED_ON = 3
SHARE, SLOWDOWN, PARTS = 0.02, 10, 8


def in_turns(comm: Any, calls: list[Callable[[], object]], turns: int, repeat: int) -> list[float]:
    """Return each call's median seconds on this rank. The ranks meet only between the turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(turns + 1):
        for call, seen in zip(calls, times, strict=True):
            comm.Barrier()
            start = time.perf_counter()
            for _ in range(repeat):
                call()
            seen.append((time.perf_counter() - start) / repeat)
    return [statistics.median(seen[1:]) for seen in times]


def calm(comm: Any) -> dict[str, Any]:
    return {
        SMALL: sums(comm, SMALL, 1, turns=7, repeat=400 // comm.size),
        LARGE: sums(comm, LARGE, 1, turns=5, repeat=2),
        "in parts": sums(comm, LARGE, PARTS, turns=3, repeat=1),
    }


def sums(comm: Any, nbytes: int, count: int, turns: int, repeat: int) -> list[float]:
    """Return Allreduce's seconds, the team's, and the most that a rank sends over the sum's size.

    Each of a rank's parts is the least work that there can be: one multiplication for each entry.
    """
    x, parts = np.linspace(0, 1, nbytes // 8), range(comm.rank, comm.rank + count)
    term, piece, total = np.empty_like(x), np.empty_like(x), np.empty_like(x)

    def plain() -> None:
        np.multiply(x, parts[0], out=piece)
        for part in parts[1:]:
            np.add(piece, scale(x, part), out=piece)
        comm.Allreduce(piece, total)

    def scale(x: np.ndarray, part: int) -> np.ndarray:
        return np.multiply(x, part, out=term)

    with codedla.Team(comm) as team:
        f = codedla.CodedSum.from_local(team, scale, parts, stragglers=int(comm.size > 2))
        seconds, sent = in_turns(comm, [plain, lambda: f(x)], turns, repeat), []
        for _ in range(3):
            before = team.report().to_dict()["bytes_sent"]
            assert np.allclose(f(x)[::97], total[::97])
            comm.Barrier()
            sent.append(max(comm.allgather(team.report().to_dict()["bytes_sent"] - before)))
    return [*seconds, statistics.median(sent) / nbytes]


def slow(comm: Any) -> dict[str, Any]:
    paces = np.full(comm.size, SHARE)
    paces[-1] *= SLOWDOWN
    x, total = np.ones(SMALL // 8), np.empty(SMALL // 8)

    def plain() -> None:
        time.sleep(paces[comm.rank])
        comm.Allreduce(PARTS * x, total)

    with codedla.Team(comm, emulate=paces) as team:
        f = codedla.CodedSum.from_local(team, lambda x, part: x, range(PARTS))
        seconds = in_turns(comm, [plain, lambda: f(x)], 3, 8)
    return {"seconds": seconds, "overruns": overruns(team) if comm.rank == 0 else None}


def stopped(comm: Any) -> dict[str, Any]:
    """A least-squares gradient on each rank's rows, with no pacing."""
    blocks = list(np.random.default_rng(comm.rank).standard_normal((PARTS, 250, 1000)))
    x, total = np.ones(1000), np.empty(1000)

    def gradient(x: np.ndarray, X: np.ndarray) -> np.ndarray:
        return X.T @ (X @ x)

    found, victim = {}, comm.bcast(os.getpid(), comm.size - 1)
    with codedla.Team(comm) as team:
        f = codedla.CodedSum.from_local(team, gradient, blocks)
        calls = [lambda: comm.Allreduce(sum(gradient(x, X) for X in blocks), total), lambda: f(x)]
        for name in ("calm", "stopped"):
            stops = name == "stopped" and comm.rank == 0
            with stopping(victim) if stops else contextlib.nullcontext():
                found[name] = in_turns(comm, calls, 3, 150)
        assert np.allclose(f(x), total)
    return found


def measure(ranks: int, case: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        launch(ranks, [case.__name__, path := Path(folder, "found.json")], 300)
        return json.loads(path.read_text())


def calibrated(found: dict[str, Any]) -> teams.Costs:
    """Scale the model's times for messages, and then for bytes, to one size of team."""
    cores = len(os.sched_getaffinity(0))
    costs = teams.Costs(latency=0, bandwidth=np.inf)
    small = found[str(SMALL)][1] / teams.round_seconds(CALIBRATED_ON, SMALL, 1, costs, cores)
    costs = costs._replace(call=small * costs.call, message=small * costs.message)
    large = found[str(LARGE)][1] / teams.round_seconds(CALIBRATED_ON, LARGE, 1, costs, cores)
    return costs._replace(byte=large * costs.byte)


def simulate(found: dict[int, dict[str, Any]]) -> None:
    costs, cores = calibrated(measure(CALIBRATED_ON, calm)), len(os.sched_getaffinity(0))
    header("ranks, on these cores", "1 kB, simulated over measured", "16 MB, likewise")
    for ranks, sizes in found.items():
        spare = int(ranks > 2)
        seconds = {n: teams.round_seconds(ranks, n, spare, costs, cores) for n in (SMALL, LARGE)}
        row(ranks, *(seconds[n] / sizes[str(n)][1] for n in (SMALL, LARGE)))
    network = costs._replace(latency=teams.Costs().latency, bandwidth=teams.Costs().bandwidth)
    header(
        "ranks, simulated", "1 kB: team, ms", "Allreduce, ms", "16 MB: team, ms", "Allreduce, ms"
    )
    for ranks in (4, 16, 64, 256, 1024, 4096):
        pairs = [
            (teams.round_seconds(ranks, n, 1, network), teams.allreduce_seconds(ranks, n, network))
            for n in (SMALL, LARGE)
        ]
        row(ranks, *(1e3 * seconds for pair in pairs for seconds in pair))


def main() -> None:
    name, found = mpi_name(), {ranks: measure(ranks, calm) for ranks in RANKS}
    header(
        f"ranks, {name}",
        "16 MB: most sent, in sums",
        "time over Allreduce's",
        "with 8 parts a rank",
        "1 kB: Allreduce, µs",
        "the team's further µs",
    )
    for ranks, sizes in found.items():
        (plain, coded, _), (plain_large, coded_large, sent) = sizes[str(SMALL)], sizes[str(LARGE)]
        plain_parts, coded_parts, _ = sizes["in parts"]
        row(
            ranks,
            at_most(sent, 2.2),
            at_most(coded_large / plain_large, 1.2),
            at_most(coded_parts / plain_parts, 1.2),
            round(1e6 * plain),
            at_most(round(1e6 * (coded - plain)), 150),
        )

    if name != "Open MPI":  # whose ranks yield a shared core, so that an emulation keeps its pace
        return
    header(f"a team and a straggler, {name}", "Allreduce, ms", "team, ms", "times sooner")
    emulated, real = measure(8, slow), measure(4, stopped)
    plain, coded = emulated["seconds"]
    label = f"emulated: one of 8 ranks is 10 times slower ({emulated['overruns']} overran)"
    row(label, 1e3 * plain, 1e3 * coded, at_least(plain / coded, 5))
    for label, (plain, coded) in (
        ("real: 4 ranks, calm", real["calm"]),
        ("real: one of them stopped for 80 ms in every 100", real["stopped"]),
    ):
        row(label, 1e3 * plain, 1e3 * coded, plain / coded)
    simulate(found)


if is_rank():
    from mpi4py import MPI

    figures = globals()[sys.argv[1]](MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        Path(sys.argv[2]).write_text(json.dumps(figures))
elif __name__ == "__main__":
    main()
