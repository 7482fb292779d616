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
    """The work is the least that makes a piece: one multiplication for each entry."""
    found = {}
    for nbytes, turns, repeat in ((SMALL, 7, 400 // comm.size), (LARGE, 5, 2)):
        x = np.linspace(0, 1, nbytes // 8)
        piece, total = np.empty_like(x), np.empty_like(x)

        def scale(x: np.ndarray, part: int, piece: np.ndarray = piece) -> np.ndarray:
            return np.multiply(x, part, out=piece)

        with codedla.Team(comm) as team:
            f = codedla.CodedSum.from_local(team, scale, [comm.rank], stragglers=int(comm.size > 2))
            calls = [lambda: comm.Allreduce(scale(x, comm.rank), total), lambda: f(x)]  # noqa: B023
            seconds = in_turns(comm, calls, turns, repeat)
            sent = []
            for _ in range(5):
                before = team.report().to_dict()["bytes_sent"]
                assert np.allclose(f(x), total)
                comm.Barrier()
                sent.append(max(comm.allgather(team.report().to_dict()["bytes_sent"] - before)))
        found[nbytes] = [*seconds, statistics.median(sent) / nbytes]
    return found


def slow(comm: Any) -> dict[str, Any]:
    paces = np.full(comm.size, SHARE)
    paces[-1] *= SLOWDOWN
    x, total = np.ones(SMALL // 8), np.empty(SMALL // 8)

    def plain() -> None:
        time.sleep(paces[comm.rank])
        comm.Allreduce(PARTS * x, total)

    with codedla.Team(comm, emulate=paces) as team:
        f = codedla.CodedSum.from_local(team, lambda x, part: x, range(PARTS))
        return {"seconds": in_turns(comm, [plain, lambda: f(x)], 3, 8), "overruns": overruns(team)}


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
        "1 kB: Allreduce, µs",
        "the team's further µs",
    )
    for ranks, sizes in found.items():
        (plain, coded, _), (plain_large, coded_large, sent) = sizes[str(SMALL)], sizes[str(LARGE)]
        ratio, further = coded_large / plain_large, round(1e6 * (coded - plain))
        row(
            ranks,
            at_most(sent, 2.2),
            at_most(ratio, 1.2),
            round(1e6 * plain),
            at_most(further, 150),
        )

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
    if name == "Open MPI":  # whose ranks yield a shared core, as the model's do
        simulate(found)


if is_rank():
    from mpi4py import MPI

    figures = globals()[sys.argv[1]](MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        Path(sys.argv[2]).write_text(json.dumps(figures))
elif __name__ == "__main__":
    main()
