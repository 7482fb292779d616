"""`map_reduce`: the bytes that coding saves, a sort past frozen workers, and jobs over slow links.

The last part needs root and iproute2, and uses the tests' private network.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import at_most, header, is_rank, launch, row, side_by_side

import codedla
from codedla.drivers.mapreduce import trial

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from grouping import STAGES, facts, struck
from support import worker_pids

WORKERS, PARTS, RANGES, RECORDS = 8, 56, 64, 10**7
LINKS = {  # the rates from and to each worker, and of the root's link
    "workers send at 20 Mbit/s": ("20mbit", None, None),
    "workers send at 100 Mbit/s": ("100mbit", None, None),
    "workers send and receive at 100 Mbit/s": ("100mbit", "100mbit", None),
    "a switch: all links at 200 Mbit/s": ("200mbit", "200mbit", "200mbit"),
    "no limit": (None, None, None),
}


def records(part: int, parts: int = PARTS) -> np.ndarray:
    return np.random.default_rng(part).random(len(range(part, RECORDS, parts)))


def split(part: int, parts: int = PARTS) -> Iterator[tuple[int, np.ndarray]]:
    keys = np.sort(records(part, parts))
    return enumerate(np.split(keys, np.searchsorted(keys, np.arange(1, RANGES) / RANGES)))


def merge(key: int, runs: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(runs))


def median(key: int, runs: list[np.ndarray]) -> float:
    """The sorted range stays on the worker, as it would go to its disk."""
    merged = merge(key, runs)
    return merged[len(merged) // 2]


def words(part: int) -> Iterator[tuple[str, int]]:
    return ((f"w{number}", 1) for number in np.random.default_rng(part).zipf(1.2, 5000).tolist())


def add(word: str, counts: list[int]) -> int:
    return sum(counts)


def bytes_sent(pool: Any) -> None:
    header("job", "parts", "copies", "sent, of the intermediate bytes", "(1/r)(1 - r/8)", "ratio")
    jobs = [("sort", n, partial(split, parts=n), median, None) for n in (56, 64, 200)]
    for name, parts, mapper, reducer, combiner in [*jobs, ("word count", 200, words, add, add)]:
        for r in (2, 3):
            options = {"copies": r, "code": "xor", "combiner": combiner}
            codedla.map_reduce(pool, mapper, reducer, range(parts), **options)
            told = facts(pool)
            load = (told["packet_bytes"] + told["plain_bytes"]) / told["intermediate_bytes"]
            bound = (1 - r / WORKERS) / r
            row(name, parts, r, load, bound, at_most(load / bound, 1.15))


def frozen_sorts(pool: Any) -> None:
    pids = worker_pids(pool)
    expected = np.sort(np.concatenate([records(part) for part in range(PARTS)]))
    header("copies", "code", "calm, s", *(f"frozen at {stage}" for stage in STAGES))
    for copies, code in [(1, "uncoded"), (2, "uncoded"), (2, "xor"), (3, "uncoded"), (3, "xor")]:
        cells: list[object] = []
        for stage in [None, *STAGES]:
            if (stage and copies == 1) or (stage, code) == ("encode", "uncoded"):
                cells.append("")
                continue
            with struck([(stage, pid) for pid in pids[1:copies] if stage], hurried=False):
                start = time.perf_counter()
                runs = codedla.map_reduce(
                    pool, split, merge, range(PARTS), copies=copies, code=code
                )
                cells.append(time.perf_counter() - start)
            if not np.array_equal(np.concatenate([runs[k] for k in range(RANGES)]), expected):
                raise SystemExit("a sort is wrong")
            worker_pids(pool)
        row(copies, code, *cells)


def shape(namespace: str, device: str, rate: str | None) -> None:
    shaper = f"tbf rate {rate} burst 16kb limit 4mb" if rate else "pfifo limit 10000"
    command = f"nsenter --net=/run/netns/{namespace} tc qdisc replace dev {device} root {shaper}"
    subprocess.run(command.split(), check=True)


def carried(switch: str) -> np.ndarray:
    """Return the bytes that the switch has had from the workers, and from the root."""
    command = f"nsenter --net=/run/netns/{switch} ip -s -j link"
    links = json.loads(subprocess.check_output(command.split()))
    got = {link["ifname"]: link["stats64"]["rx"]["bytes"] for link in links}
    return np.array([sum(got[f"port{w + 1}"] for w in range(WORKERS)), got["port0"]])


def over_links(switch: str, hosts: list[str], pool: Any) -> None:
    expected = codedla.map_reduce(pool, split, median, range(PARTS), copies=1)
    chosen = []

    def job(copies: int, code: str, first: bool = False) -> None:
        if first:  # the pool forgets its verdicts
            trial._verdicts.clear()  # noqa: SLF001
        result = codedla.map_reduce(pool, split, median, range(PARTS), copies=copies, code=code)
        if result != expected:
            raise SystemExit("a result is wrong")
        if code == "auto":
            chosen.append(facts(pool)["code"])

    header("copies", "code", "MB from the workers", "MB from the root", "MB in the report")
    for copies, code in [(1, "uncoded"), (2, "uncoded"), (2, "xor"), (3, "uncoded"), (3, "xor")]:
        before = carried(switch)
        job(copies, code)
        row(copies, code, *(carried(switch) - before) / 1e6, facts(pool)["network_bytes"] / 1e6)

    names = ["auto chose", "a first job with auto, over the better", "a later one", "one copy, s"]
    header("links", "copies", "uncoded, s", "xor", *names)
    for name, (up, down, roots) in LINKS.items():
        for number, host in enumerate(hosts):
            shape(host, "eth0", up if number else roots)
            shape(switch, f"port{number}", down if number else roots)
        (single,) = side_by_side([partial(job, 1, "uncoded")], 1 if up else 3)
        for copies in (2, 3):
            chosen.clear()
            ways = [("uncoded",), ("xor",), ("auto", True), ("auto",)]
            calls = [partial(job, copies, *way) for way in ways]
            plain, coded, *autos = side_by_side(calls, 3 if up else 7)
            ratios = [at_most(auto / min(plain, coded), 1.1) for auto in autos]
            row(name, copies, plain, coded, " or ".join(sorted(set(chosen))), *ratios, single)


def across_hosts() -> None:
    if os.geteuid():
        return print("skipped the slow links: network namespaces need root")
    from namespaces import cluster

    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(Path(folder), [1] * (WORKERS + 1)) as (switch, hosts, start),
    ):
        names = " ".join(each.name for each in (switch, *hosts))
        print(start(f"{Path(__file__).resolve()} {names}", seconds=600).stdout, end="")


def on_one_host(pool: Any) -> None:
    bytes_sent(pool)
    frozen_sorts(pool)


if __name__ == "__main__":
    if not is_rank():
        launch(WORKERS + 1, [])
        across_hosts()
    elif sys.argv[1:]:
        codedla.run(partial(over_links, sys.argv[1], sys.argv[2:]))
    else:
        codedla.run(on_one_host)
